"""Patches that arrive as shell commands."""

import re
import shlex

_ONLY_A_PATCH = re.compile(
    r"""\s* (?: cd \s+ (?P<folder> (?:[\w./@+-]|\\\ )+ | '[^']*' | "[^"$`\\]*" ) \s* && \s* )?
    apply_?patch \s* <<-? \s* \\? (?P<quote>['"]?) (?P<end>[\w-]+) (?P=quote) [ \t]* \n
    (?P<patch>.*) \n (?P=end) \s*""",
    re.VERBOSE | re.DOTALL,
)


def lone_patch(script: str) -> tuple[str, str] | None:
    """The folder and the patch, if the script is `[cd folder &&] apply_patch <<'EOF' … EOF` and no more."""
    found = _ONLY_A_PATCH.fullmatch(script)
    if not found or found["end"] in found["patch"].split("\n"):
        return None
    return "".join(shlex.split(found["folder"] or "")), found["patch"]


def with_apply_patch(script: str, program: tuple[str, str] | None) -> str:
    """The script itself extends `PATH`, which a login profile may reset. It does so on line 1, so line numbers hold."""
    if not (program and re.search("apply_?patch", script)):
        return script
    folder, python = map(shlex.quote, program)
    return f'export PATH={folder}:"$PATH" _APPSERVER_PYTHON={python}; {script}'
