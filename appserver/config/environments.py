"""Where tools may work, by `CODEX_EXEC_SERVER_URL`, the home's `environments.toml` and `environment/add`."""

import contextlib
import ipaddress
from collections.abc import Mapping
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, ValidationError, model_validator

from appserver.config.layers import ConfigSource
from appserver.config.schema.table import Table
from appserver.config.toml_tables import ConfigError, read_table
from appserver.protocol.base import explain
from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json

LOCAL = "local"
NONE = "none"
REMOTE = "remote"  # The id of the executor that the variable names.
VARIABLE = "CODEX_EXEC_SERVER_URL"


class Executor(Table, extra="forbid"):
    """The way to an `exec-server`: its `url`, or a `program` that speaks for it on stdio."""

    id: str
    url: str | None = None
    auth_bearer_token: str | None = Field(default=None, repr=False)
    websocket_request_id: str | None = None
    program: str | None = None
    args: list[str] = []
    env: dict[str, str] = Field(default={}, repr=False)
    cwd: str | None = None  # Of the program, on the server's machine.
    connect_timeout_sec: float | None = Field(default=None, gt=0)
    initialize_timeout_sec: float | None = Field(default=None, gt=0)
    skills: dict[str, Any] = {}

    @property
    def patience(self) -> float:
        """Seconds for connecting and for the handshake together."""
        given = (self.connect_timeout_sec or 0) + (self.initialize_timeout_sec or 0)
        return given or (10 if self.url else 30)

    @property
    def headers(self) -> dict[str, str]:
        token = self.auth_bearer_token and f"Bearer {self.auth_bearer_token.strip()}"
        named = {"authorization": token, "x-request-id": self.websocket_request_id}
        return {name: value for name, value in named.items() if value}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.id.strip() and self.id.isprintable()) or self.id.lower() in (LOCAL, NONE):
            raise ValueError(f"an executor's id cannot be blank, `{LOCAL}` or `{NONE}`")
        if bool(self.url) == bool(self.program):
            raise ValueError("give either `url` or `program`")
        if any(self.skills.values()):
            raise ValueError("required `skills` are not supported")
        if not all(value.isascii() and value.isprintable() for value in self.headers.values()):
            raise ValueError("a token or a request id must be printable ASCII")
        if self.url:
            url = urlsplit(self.url)
            is_plain = self.url.isascii() and " " not in self.url and url.port != 0 and "@" not in url.netloc
            if url.scheme not in ("ws", "wss") or not (url.hostname and is_plain):
                raise ValueError("an executor's URL must be ws://HOST:PORT or wss://HOST:PORT")
            if self.headers and url.scheme == "ws" and not _is_loopback(url.hostname):
                raise ValueError("a token is sent only over wss:// or to loopback, as anyone on the way could read it")
        return self


class EnvironmentsFile(Table, extra="forbid"):
    """`environments.toml`. A misspelt key is refused, as it may be meant to keep tools off this machine."""

    default: str | None = None
    include_local: bool = True
    environments: list[Executor] = []


class Added(dict[str, Executor]):
    """The executors that clients have added to a server."""


class Environments(NamedTuple):
    """What the three say."""

    default: str  # `LOCAL`, `NONE` or the id of an executor.
    has_local: bool
    said_by: str
    executors: Mapping[str, Executor]

    @classmethod
    def read(cls, source: ConfigSource) -> "Environments":
        added = source.resources.get(Added, None)
        if url := source.caller.variable(VARIABLE):
            if url.lower() == NONE:
                return cls(NONE, False, VARIABLE, added)
            return cls(REMOTE, False, VARIABLE, {REMOTE: _executor({"id": REMOTE, "url": url}, VARIABLE)} | added)
        if not (table := read_table(path := source.home / "environments.toml")):
            return cls(LOCAL, True, "", added)
        try:
            file = EnvironmentsFile.model_validate(table)
        except ValidationError as error:
            raise ConfigError(f"{path}: {explain(error, table)}") from None
        executors = {executor.id: executor for executor in file.environments}
        if len(executors) < len(file.environments):
            raise ConfigError(f"{path}: two environments have the same id")
        default = (file.default or (LOCAL if file.include_local else NONE)).strip()
        if (default := NONE if default.lower() == NONE else default) not in (LOCAL, NONE, *executors, *added):
            raise ConfigError(f"{path}: the default, `{default}`, is not among its environments")
        return cls(default, file.include_local, str(path), executors | added)

    def find(self, environment_id: str) -> Executor:
        if environment_id not in self.executors:
            raise RpcError(
                f"unknown environment id `{environment_id[:200]}`: name it in environments.toml or `environment/add`"
            )
        return self.executors[environment_id]

    def require(self, environment_id: str) -> None:
        if environment_id == LOCAL:
            self.require_local()
        else:
            self.find(environment_id)

    def require_local(self) -> None:
        if not self.has_local:
            raise RpcError(f"local environment is not configured: {self.said_by} keeps tools off this machine")


def add_executor(source: ConfigSource, table: Json) -> None:
    executor = _executor(table, "Invalid request")
    source.resources.get(Added, None)[executor.id] = executor


def _executor(table: Json, said_by: str) -> Executor:
    try:
        return Executor.model_validate(table)
    except ValidationError as error:
        raise RpcError(f"{said_by}: {explain(error, table)}") from None


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
