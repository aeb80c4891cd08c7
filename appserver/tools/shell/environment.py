"""The variables that a command gets."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import takewhile

from appserver import PROTOCOL_VERSION
from appserver.config.layers import Config
from appserver.config.schema.shell import EnvironmentPolicy
from appserver.config.secrets import own_credentials

CORE = ("HOME", "LOGNAME", "PATH", "SHELL", "USER", "USERNAME", "TMPDIR", "TEMP", "TMP", "LANG", "LC_*", "TZ")
SECRETS = ("*KEY*", "*SECRET*", "*TOKEN*")
_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin", "/opt/homebrew/bin")

# Nobody is at the keyboard, and colour codes only cost tokens.
UNATTENDED = {
    **dict.fromkeys(("LANG", "LC_ALL", "LC_CTYPE"), "C.UTF-8"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR"), "true"),  # It leaves the text as it is, at once.
    "NO_COLOR": "1",
    "TERM": "dumb",
    "COLORTERM": "",
    "CODEX_CI": "1",
    "CODEX_VERSION": PROTOCOL_VERSION,
}


def command_environment(
    config: Config, thread_id: str, session_id: str, call_id: str, snapshot: dict[str, str] | None = None
) -> dict[str, str]:
    """`snapshot` is what the user's start-up files left in a shell's environment."""
    policy = config.values.shell_environment_policy
    env = inherited(config, None if snapshot is None else _with_inherited_path(snapshot))
    chosen = {name: value for name, value in env.items() if policy and name in policy.set}
    ids = {
        "CODEX_THREAD_ID": thread_id,
        "CODEX_SESSION_ID": session_id,
        "CODEX_TOOL_CALL_ID": call_id,
    }
    return env | UNATTENDED | chosen | ids


def start_up_environment(config: Config) -> dict[str, str]:
    """For reading the start-up files. They get no excluded secret, which they could copy under another name."""
    core = {name: value for name, value in config.caller.variables.items() if name in (*CORE, "ZDOTDIR")}
    return core | inherited(config) | UNATTENDED


def inherited(config: Config, variables: dict[str, str] | None = None) -> dict[str, str]:
    """What the policy lets through of these variables, which are the caller's by default."""
    policy = config.values.shell_environment_policy
    included = [*policy.include_only, *_filters(policy, "include")] if policy else []
    # Only its exact name passes one on.
    withheld = own_credentials(config.values, config.caller.variables) - set(included)
    env = {
        name: value
        for name, value in (config.caller.variables if variables is None else variables).items()
        if name not in withheld
    }
    if policy is None:
        return env
    env = only(env, {"all": ("*",), "core": CORE, "none": ()}[policy.inherit])
    dropped = [*policy.exclude, *(() if policy.ignore_default_excludes else SECRETS), *_filters(policy, "exclude")]
    env = {name: value for name, value in env.items() if not _matches(name, dropped)} | policy.set
    return only(env, included or ["*"])


def only(env: dict[str, str], patterns: Iterable[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if _matches(name, patterns)}


def _with_inherited_path(snapshot: dict[str, str]) -> dict[str, str]:
    """What the server has ahead of the system's folders stays first, as a virtual environment must."""
    own = os.get_exec_path()
    leading = takewhile(lambda folder: folder not in _SYSTEM_FOLDERS, own)
    folders = dict.fromkeys([*leading, *os.get_exec_path(snapshot), *own])
    return snapshot | {"PATH": os.pathsep.join(filter(None, folders))}


def _filters(policy: EnvironmentPolicy, action: str) -> list[str]:
    return [pattern for pattern, given in policy.filters.items() if given == action]


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
