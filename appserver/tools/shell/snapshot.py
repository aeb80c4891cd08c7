"""What the user's start-up files give a shell. They are read once, and the result is kept in memory only."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field

import anyio

from appserver.config.permissions import Permissions
from appserver.environment.access import access, access_rules, writable_link
from appserver.environment.environment import StreamName
from appserver.environment.sandbox.launch import launch

TERMINAL_SECONDS = 8
PROFILE_SECONDS = 3
MAX_OUTPUT = 16 << 20

Confinement = tuple[Permissions, str] | None

_FILES = {
    "bash": (".bash_profile", ".bash_login", ".profile", ".bashrc"),
    "zsh": (".zshenv", ".zprofile", ".zshrc", ".zlogin"),
    "ksh": (".profile", ".kshrc"),
}
# These describe the shell that read the files, or would make each command read some of them again.
_NOT_KEPT = ("_", "PWD", "OLDPWD", "SHLVL", "PS1", "PROMPT_COMMAND", "BASH_ENV")

# A login bash reads .bashrc only if the profile does. So we read the profile ourselves, and watch whether it did.
_BASH_PROFILE = r"""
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
unset IFS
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
_MARK = "appserver-snapshot"


@dataclass(frozen=True)
class Snapshot:
    """A shell, as its start-up files left it."""

    variables: dict[str, str]
    definitions: dict[str, str] = field(default_factory=dict)  # The source of each function and alias, by name.
    warning: str | None = None

    def needed_by(self, script: str) -> str:
        """The definitions that the script names, and those that they name. Most scripts need none."""
        needed: set[str] = set()
        unread = [script] if self.definitions else []
        while unread:
            text = unread.pop()
            names = self.definitions.keys() & re.findall(r"[\w.:+-]+", text)
            if stems := tuple(re.findall(r"(?<![\w-])[\w-]{3,}[_-](?=\$)", text)):  # As in "__tool_$action".
                names |= {name for name in self.definitions if name.startswith(stems)}
            unread += [self.definitions[name] for name in names - needed]
            needed |= names
        return "".join(source for name, source in self.definitions.items() if name in needed)


@dataclass
class _Slot:
    """The snapshot for one shell, environment and sandbox."""

    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    snapshot: Snapshot | None = None
    versions: list[float] = field(default_factory=list)  # When each start-up file had last changed.


_Key = tuple[str, int, str]  # A shell, its environment's hash and its sandbox.
_slots: dict[_Key, _Slot] = {}
_in_use: dict[tuple[str, _Key], Snapshot] = {}  # By thread: each keeps the snapshot that it began with.


async def snapshot_for(
    thread_id: str, shell: str, env: dict[str, str], confinement: Confinement, warn: Callable[[str], None]
) -> Snapshot:
    key = (shell, hash(frozenset(env.items())), repr(confinement))
    if found := _in_use.get((thread_id, key)):
        return found
    files = _start_up_files(shell, env)
    if confinement and not _must_confine(confinement, files, env):
        confinement = None
    slot = _slots.setdefault((*key[:2], repr(confinement)), _Slot())
    async with slot.lock:
        versions = [os.path.getmtime(path) if os.path.exists(path) else 0 for path in files]
        if not slot.snapshot or versions != slot.versions:
            slot.snapshot = await _take(shell, env, confinement)
            slot.versions = versions
    if slot.snapshot.warning and (thread_id, key) not in _in_use:
        warn(slot.snapshot.warning)
    return _in_use.setdefault((thread_id, key), slot.snapshot)


def _start_up_files(shell: str, env: dict[str, str]) -> list[str]:
    name = os.path.basename(shell)
    folder = (name == "zsh" and env.get("ZDOTDIR")) or env.get("HOME") or os.path.expanduser("~")
    return [os.path.join(folder, file) for file in _FILES.get(name, (".profile",))]


def _must_confine(confinement: tuple[Permissions, str], files: list[str], env: dict[str, str]) -> bool:
    """Whether a sandboxed command could have changed what the files run, or they could read what it may not."""
    rules = access_rules(*confinement)
    paths = [*files, *filter(os.path.isabs, os.get_exec_path(env))]
    changeable = (access(rules, os.path.realpath(path)) == "write" or writable_link(rules, path) for path in paths)
    return confinement[0].hides or any(changeable)


async def _take(shell: str, env: dict[str, str], confinement: Confinement) -> Snapshot:
    """An rc file may wait for an answer, or replace the shell with tmux. The profile alone is the next best."""
    with anyio.move_on_after(TERMINAL_SECONDS):
        if found := await _read(shell, "-ilc", env, confinement):
            return found
    problem = f"The start-up files of {shell} ended the shell, or took over {TERMINAL_SECONDS} s."
    remedy = "They can test for CODEX_CI=1 to skip what needs a person."
    with anyio.move_on_after(PROFILE_SECONDS):
        if found := await _read(shell, "-lc", env, confinement):
            return Snapshot(found.variables, found.definitions, f"{problem} Commands get only the profile. {remedy}")
    return Snapshot(env, warning=f"{problem} Commands run without them. {remedy}")


async def _read(shell: str, option: str, env: dict[str, str], confinement: Confinement) -> Snapshot | None:
    name = os.path.basename(shell)
    mark = rf"printf '\0{_MARK}\0'"
    script = "\n".join(["set +eu; unset HISTFILE", mark, "/usr/bin/env -0", mark, _DEFINITIONS.get(name, ""), mark])
    argv = [shell, "--noprofile", option, _BASH_PROFILE + script] if name == "bash" else [shell, option, script]
    output = bytearray()

    async def keep(stream: StreamName, data: bytes) -> None:
        if stream == "stdout" and len(output) < MAX_OUTPUT:
            output.extend(data)

    # Not in the project, whose files a hook such as direnv's would run.
    folder = env["HOME"] if os.path.isdir(env.get("HOME", "")) and not confinement else "/"
    async with launch(argv, folder, env, confinement) as process:
        await process.run(keep)
    parts = os.fsdecode(bytes(output)).split(f"\0{_MARK}\0")
    if len(parts) != 4 or not parts[1]:
        return None
    entries = (entry.partition("=") for entry in parts[1].split("\0") if entry)
    variables = {name: value for name, _, value in entries if name not in _NOT_KEPT}
    fields = parts[2].split("\0")
    return Snapshot(variables, dict(zip(fields[::2], fields[1::2], strict=False)))
