"""The variables that a command gets."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile

from appserver import PROTOCOL_VERSION
from appserver.config.layers import Config
from appserver.config.schema.shell_environment import CORE
from appserver.config.secrets import own_credentials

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
    env = inherited(config, None if snapshot is None else _with_inherited_path(snapshot, config.caller.variables))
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
    withheld = own_credentials(config.values, config.caller.variables)
    withheld -= set(policy.included if policy else ())  # Only its exact name passes one on.
    given = config.caller.variables if variables is None else variables
    env = {name: value for name, value in given.items() if name not in withheld}
    return policy.applied(env) if policy else env


def inheriting(config: Config, variables: Mapping[str, str]) -> Config:
    """For commands on another machine, which get its variables and none of the caller's."""
    return replace(config, source=replace(config.source, caller=replace(config.caller, variables=variables)))


def _with_inherited_path(snapshot: dict[str, str], variables: Mapping[str, str]) -> dict[str, str]:
    """What the caller has ahead of the system's folders stays first, as a virtual environment must."""
    own = os.get_exec_path(variables)
    leading = takewhile(lambda folder: folder not in _SYSTEM_FOLDERS, own)
    folders = dict.fromkeys([*leading, *os.get_exec_path(snapshot), *own])
    return snapshot | {"PATH": os.pathsep.join(filter(None, folders))}
