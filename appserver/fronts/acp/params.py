"""The params of an editor's requests. Members that we have no use for are ignored."""

import os
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from appserver.protocol.base import Params, ThreadId
from appserver.support.jsons import Json


def _absolute(path: str) -> str:
    if not os.path.isabs(path) or "\0" in path:
        raise ValueError("the path must be absolute")
    return os.path.normpath(path)


def _existing(path: str) -> str:
    if not os.path.isdir(path):
        raise ValueError(f"{path} is not a folder")
    return path


AbsolutePath = Annotated[str, AfterValidator(_absolute)]


class NamedValue(Params):
    """A variable or a header."""

    name: str
    value: str


class EditorServer(Params):
    """An MCP server that the editor adds to a session."""

    type: Literal["stdio", "http"] = "stdio"
    name: str = Field(min_length=1)
    command: str = ""
    args: list[str] = []
    env: list[NamedValue] = []
    url: str = ""
    headers: list[NamedValue] = []

    def to_config(self) -> Json:
        """Its table, which takes nothing from a configured server of the same name."""
        if self.type == "http":
            return {"inherit": False, "url": self.url, "http_headers": _table(self.headers)}
        return {"inherit": False, "command": self.command, "args": self.args, "env": _table(self.env)}


def _reachable(server: EditorServer) -> EditorServer:
    if not (server.url if server.type == "http" else server.command):
        raise ValueError('an MCP server needs a `command`, or `type: "http"` and a `url`')
    return server


class SessionRef(Params):
    """The params of a request about one session."""

    session_id: ThreadId


class Workplace(Params):
    """Where a session works, and with which servers: the params of `session/new`."""

    cwd: Annotated[AbsolutePath, AfterValidator(_existing)]
    additional_directories: list[AbsolutePath] = []
    mcp_servers: list[Annotated[EditorServer, AfterValidator(_reachable)]] = []

    def to_thread_params(self) -> Json:
        # Without the delay, a closed session's thread is free for another process at once.
        config: Json = {"thread_unload_delay_secs": 0}
        if self.mcp_servers:
            config["mcp_servers"] = {server.name: server.to_config() for server in self.mcp_servers}
        return {"cwd": self.cwd, "runtimeWorkspaceRoots": [self.cwd, *self.additional_directories], "config": config}


class Reopening(Workplace, SessionRef):
    """The params of `session/load`, `session/resume` and `session/fork`."""


class SessionFilter(Params):
    """The params of `session/list`."""

    cwd: AbsolutePath | None = None
    cursor: str | None = None


class TitleChoice(SessionRef):
    """The params of `session/set_title`."""

    title: str


class ModeChoice(SessionRef):
    """The params of `session/set_mode`."""

    mode_id: str


class OptionChoice(SessionRef):
    """The params of `session/set_config_option`."""

    config_id: str
    value: str


class AuthChoice(Params):
    """The params of `authenticate`."""

    method_id: str


class PromptBlocks(SessionRef):
    """The params of `session/prompt`."""

    prompt: list[Json] = Field(min_length=1)


def _table(pairs: list[NamedValue]) -> dict[str, str]:
    return {pair.name: pair.value for pair in pairs}
