"""What the user's start-up files give a shell. They are read once, and the result is kept in memory only."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import anyio

from appserver.environment.environment import Confinement, ShellSnapshot, StreamName
from appserver.environment.path_access import access, access_rules, writable_link
from appserver.environment.sandbox.launch import ThreadSandbox

TERMINAL_SECONDS = 8
PROFILE_SECONDS = 3
MAX_OUTPUT = 16 << 20
MAX_SLOTS = 16

_FILES = {
    "bash": (".bash_profile", ".bash_login", ".profile", ".bashrc"),
    "zsh": (".zshenv", ".zprofile", ".zshrc", ".zlogin"),
    "ksh": (".profile", ".kshrc"),
}
# These describe the shell that read the files, or would make each command read some of them again.
_NOT_KEPT = ("_", "PWD", "OLDPWD", "SHLVL", "PS1", "PROMPT_COMMAND", "BASH_ENV")

# The options that decide what a pattern or a word means. Those that make `*` match `.git` are left out, and so are
# those that would surprise a script, such as `noclobber`.
_OPTIONS = {
    "bash": ("extglob", "globstar", "nullglob", "nocaseglob", "nocasematch", "lastpipe"),
    "zsh": (
        "extendedglob", "kshglob", "globstarshort", "nonomatch", "nobadpattern", "nullglob", "cshnullglob",
        "nocaseglob", "nocasematch", "numericglobsort", "nobareglobqual", "noequals", "magicequalsubst", "braceccl",
        "shwordsplit", "rcexpandparam", "ksharrays", "bashrematch",
    ),
}  # fmt: skip
_LIST_OPTIONS = {"bash": "builtin shopt -s", "zsh": "builtin unsetopt kshoptionprint; builtin setopt"}

# A login bash reads .bashrc only if the profile does. So we read the profile ourselves, and watch whether it did.
_BASH_PROFILE = r"""
_appserver_before=" $(compgen -v | tr '\n' ' ') "
set -T; trap '[[ ${BASH_SOURCE-} -ef ~/.bashrc ]] && _appserver_rc=read; :' DEBUG
[ -r /etc/profile ] && . /etc/profile
for _appserver in ~/.bash_profile ~/.bash_login ~/.profile; do [ -r "$_appserver" ] && { . "$_appserver"; break; }; done
trap - DEBUG; set +T
[[ $- == *i* && -z ${_appserver_rc-} && -r ~/.bashrc ]] && . ~/.bashrc
shopt -u expand_aliases
"""
# Each prints names and definitions by turns. An alias that hides a command is left out: `rm -i` would wait for an
# answer, and a model expects `ls` and `cat` to print what they usually do. A zsh function that is not loaded yet
# says `autoload`, which brings in the folders to load it from.
_DEFINITIONS = {
    "bash": r"""
unset IFS; shopt -u nocasematch
for _appserver in $(compgen -A function); do printf '%s\0' "$_appserver"; declare -f -- "$_appserver"; printf '\0'; done
for _appserver in $(compgen -a); do
    type -- "$_appserver" >/dev/null || { printf '%s\0' "$_appserver"; alias -- "$_appserver"; printf '\0'; }
done""",
    "zsh": r"""
emulate -R zsh
printf '%s\0fpath=(%s)\n\0' autoload "${(j: :)${(@q)fpath}}"
for _appserver in ${(k)functions}; do printf '%s\0' $_appserver; typeset -f -- $_appserver; printf '\0'; done
for _appserver in ${(k)aliases}; do
    (( $+commands[$_appserver] || $+builtins[$_appserver] || $+functions[$_appserver] )) ||
        { printf '%s\0' $_appserver; alias -L -- $_appserver; printf '\0'; }
done""",
}
# The variables that the files set and did not export. Each has its name, its value and its declaration.
_UNEXPORTED = {
    "bash": r"""
for _appserver in $(compgen -v); do
    [[ $_appserver_before == *" $_appserver "* || $_appserver == BASH_* ]] && continue
    case $_appserver in _appserver*|FUNCNAME|PIPESTATUS) continue; esac
    printf '%s\0%s\0' "$_appserver" "${!_appserver}"; declare -p -- "$_appserver"; printf '\0'
done""",
    "zsh": r"""
for _appserver in ${(k)parameters}; do
    [[ $_appserver != [[:alpha:]_]* || ${(tP)_appserver} == *(special|export|hide)* ]] && continue
    [[ $_appserver == (ZSH_(NAME|VERSION|PATCHLEVEL|ARGZERO)|TMPPREFIX|TTY|signals|_appserver) ]] && continue
    printf '%s\0%s\0' $_appserver "${${(P)_appserver}//$'\0'}"; typeset -p -- $_appserver; printf '\0'
done""",
}
_MARK = "appserver-snapshot"


@dataclass
class _Slot:
    """The snapshot for one shell, environment and sandbox."""

    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    snapshot: ShellSnapshot | None = None
    versions: list[float] = field(default_factory=list)  # When each start-up file had last changed.


_Key = tuple[str, int, str]  # A shell, its environment's hash and its sandbox.
_slots: dict[_Key, _Slot] = {}  # Threads share them, since the files can take seconds to read.


class ShellSnapshots:
    """One thread's. It keeps those that it began with, however the files change."""

    def __init__(self) -> None:
        self._in_use: dict[_Key, ShellSnapshot] = {}

    async def get(
        self, shell: str, env: dict[str, str], confinement: Confinement | None, warn: Callable[[str], None]
    ) -> ShellSnapshot:
        key = (shell, hash(frozenset(env.items())), repr(confinement))
        if found := self._in_use.get(key):
            return found
        files = _start_up_files(shell, env)
        if confinement and not _must_confine(confinement, files, env):
            confinement = None
        slot = _slots.setdefault((*key[:2], repr(confinement)), _Slot())
        if len(_slots) > MAX_SLOTS:
            del _slots[next(iter(_slots))]
        async with slot.lock:
            versions = [os.path.getmtime(path) if os.path.exists(path) else 0 for path in files]
            if not slot.snapshot or versions != slot.versions:
                slot.snapshot = await _take(shell, env, confinement)
                slot.versions = versions
        if slot.snapshot.warning and key not in self._in_use:
            warn(slot.snapshot.warning)
        return self._in_use.setdefault(key, slot.snapshot)


def _start_up_files(shell: str, env: dict[str, str]) -> list[str]:
    name = os.path.basename(shell)
    folder = (name == "zsh" and env.get("ZDOTDIR")) or env.get("HOME") or os.path.expanduser("~")
    return [os.path.join(folder, file) for file in _FILES.get(name, (".profile",))]


def _must_confine(confinement: Confinement, files: list[str], env: dict[str, str]) -> bool:
    """Whether a sandboxed command could have changed what the files run, or they could read what it may not."""
    rules = access_rules(*confinement)
    paths = [*files, *filter(os.path.isabs, os.get_exec_path(env))]
    changeable = (access(rules, os.path.realpath(path)) == "write" or writable_link(rules, path) for path in paths)
    return confinement[0].hides or any(changeable)


async def _take(shell: str, env: dict[str, str], confinement: Confinement | None) -> ShellSnapshot:
    """An rc file may wait for an answer, or replace the shell with tmux. The profile alone is the next best."""
    with anyio.move_on_after(TERMINAL_SECONDS):
        if found := await _read(shell, "-ilc", env, confinement):
            return found
    problem = f"The start-up files of {shell} ended the shell, or took over {TERMINAL_SECONDS} s."
    remedy = "They can test for CODEX_CI=1 to skip what needs a person."
    with anyio.move_on_after(PROFILE_SECONDS):
        if found := await _read(shell, "-lc", env, confinement):
            return replace(found, warning=f"{problem} Commands get only the profile. {remedy}")
    return ShellSnapshot(env, warning=f"{problem} Commands run without them. {remedy}")


async def _read(shell: str, option: str, env: dict[str, str], confinement: Confinement | None) -> ShellSnapshot | None:
    name = os.path.basename(shell)
    mark = rf"printf '\0{_MARK}\0'"
    listings = ["/usr/bin/env -0", *(table.get(name, "") for table in (_LIST_OPTIONS, _DEFINITIONS, _UNEXPORTED))]
    script = f"\n{mark}\n".join(["set +eu; unset HISTFILE", *listings, ""])
    argv = [shell, "--noprofile", option, _BASH_PROFILE + script] if name == "bash" else [shell, option, script]
    output = bytearray()

    async def keep(stream: StreamName, data: bytes) -> None:
        if stream == "stdout" and len(output) < MAX_OUTPUT:
            output.extend(data)

    # Not in the project, whose files a hook such as direnv's would run.
    folder = env["HOME"] if os.path.isdir(env.get("HOME", "")) and not confinement else "/"
    async with ThreadSandbox().launch(argv, folder, env, confinement) as process:
        await process.run(keep)
    parts = os.fsdecode(bytes(output)).split(f"\0{_MARK}\0")
    if len(parts) != len(listings) + 2 or not parts[1]:
        return None
    entries = (entry.partition("=") for entry in parts[1].split("\0") if entry)
    variables = {name: value for name, _, value in entries if name not in _NOT_KEPT}
    options = tuple(option for option in _OPTIONS.get(name, ()) if option in parts[2].split())
    unexported = {
        name: (value, declaration)
        for name, value, declaration in _in_groups(parts[4], 3)
        if name not in variables and name not in ("BASH_ENV", "PS1")
    }
    definitions = {pair[0]: pair[1] for pair in _in_groups(parts[3], 2)}
    return ShellSnapshot(variables, definitions, unexported, options)


def _in_groups(text: str, size: int) -> Iterator[tuple[str, ...]]:
    fields = text.split("\0")
    return zip(*(fields[start::size] for start in range(size)), strict=False)
