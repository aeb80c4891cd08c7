"""Which names git would ignore. The user's git is not asked, since its config can run programs."""

import contextlib
import os
from pathlib import Path

from appserver.support.files import read_text
from appserver.support.ignore_rules import IgnoreRules

Rules = list[IgnoreRules]  # Outermost first.


def ignored(names: list[str], are_folders: bool, rules: Rules) -> set[str]:
    verdicts: dict[str, bool] = {}
    for each in rules if names else ():
        verdicts |= each.verdicts(names, are_folders)
    return {name for name, verdict in verdicts.items() if verdict}


def rules_in(folder: str, names: set[str], inherited: Rules) -> Rules:
    """The rules for the entries of a folder. A repository inside another has only its own."""
    rules = _read(Path(folder, ".git", "info", "exclude")) if ".git" in names else inherited
    return rules + _read(Path(folder, ".gitignore")) if ".gitignore" in names else rules


def below(rules: Rules, name: str) -> Rules:
    return [each.within(name) for each in rules]


def inherited_by(root: str) -> Rules:
    """The rules of the folders above, up to the top of the repository. Those that ignore the root itself are void."""
    path = Path(root)
    top = next((folder for folder in (path, *path.parents) if os.path.exists(folder / ".git" / "HEAD")), path)
    rules: Rules = []
    names = {".git", ".gitignore"}
    for name in path.relative_to(top).parts:
        rules = rules_in(str(top), names, rules)
        if ignored([name], True, rules):
            return []
        top, names, rules = top / name, {".gitignore"}, below(rules, name)
    return rules


def _read(path: Path) -> Rules:
    with contextlib.suppress(OSError):
        if path.is_file():  # Opening a pipe would wait for ever.
            return [IgnoreRules.parse(read_text(path))]
    return []
