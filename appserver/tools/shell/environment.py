"""The variables that a command gets."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase

from appserver import PROTOCOL_VERSION
from appserver.config.layers import Config
from appserver.config.schema.shell import EnvironmentPolicy

CORE = ("HOME", "LOGNAME", "PATH", "SHELL", "USER", "USERNAME", "TMPDIR", "TEMP", "TMP", "LANG", "LC_*", "TZ")
SECRETS = ("*KEY*", "*SECRET*", "*TOKEN*")

# Nobody is at the keyboard, and colour codes only cost tokens.
UNATTENDED = {
    **dict.fromkeys(("LANG", "LC_ALL", "LC_CTYPE"), "C.UTF-8"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER"), "cat"),
    "NO_COLOR": "1",
    "TERM": "dumb",
    "COLORTERM": "",
    "CODEX_CI": "1",
    "CODEX_VERSION": PROTOCOL_VERSION,
}


def command_environment(config: Config, thread_id: str, session_id: str, call_id: str) -> dict[str, str]:
    ids = {
        "CODEX_THREAD_ID": thread_id,
        "CODEX_SESSION_ID": session_id,
        "CODEX_TOOL_CALL_ID": call_id,
    }
    return inherited(config.values.shell_environment_policy) | UNATTENDED | ids


def inherited(policy: EnvironmentPolicy | None) -> dict[str, str]:
    if policy is None:
        return dict(os.environ)
    env = only(dict(os.environ), {"all": ("*",), "core": CORE, "none": ()}[policy.inherit])
    dropped = [*policy.exclude, *(() if policy.ignore_default_excludes else SECRETS), *_filters(policy, "exclude")]
    env = {name: value for name, value in env.items() if not _matches(name, dropped)} | policy.set
    return only(env, [*policy.include_only, *_filters(policy, "include")] or ["*"])


def only(env: dict[str, str], patterns: Iterable[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if _matches(name, patterns)}


def _filters(policy: EnvironmentPolicy, action: str) -> list[str]:
    return [pattern for pattern, given in policy.filters.items() if given == action]


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
