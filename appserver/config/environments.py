"""Where the user lets tools work, by `CODEX_EXEC_SERVER_URL` and the home's `environments.toml`.

The only environment that we serve is this machine. If they ask for another, nothing runs here in its place.
"""

from typing import Any, NamedTuple

from pydantic import ValidationError

from appserver.config.layers import ConfigSource
from appserver.config.schema.table import Table
from appserver.config.tables import ConfigError, read_table
from appserver.protocol.base import explain
from appserver.protocol.errors import RpcError

LOCAL = "local"
NONE = "none"
VARIABLE = "CODEX_EXEC_SERVER_URL"


class EnvironmentsFile(Table, extra="forbid"):
    """`environments.toml`. A misspelt key is refused, as it may be meant to keep tools off this machine."""

    default: str | None = None
    include_local: bool = True
    environments: list[dict[str, Any]] = []


class Environments(NamedTuple):
    """What the two say."""

    default: str = LOCAL  # Or `NONE`, or the id of another machine.
    has_local: bool = True
    said_by: str = ""

    @classmethod
    def read(cls, source: ConfigSource) -> "Environments":
        if url := source.caller.variable(VARIABLE):
            return cls(NONE if url.lower() == NONE else "remote", False, VARIABLE)
        if not (table := read_table(path := source.home / "environments.toml")):
            return cls()
        try:
            file = EnvironmentsFile.model_validate(table)
        except ValidationError as error:
            raise ConfigError(f"{path}: {explain(error, table)}") from None
        default = (file.default or (LOCAL if file.include_local else NONE)).strip()
        return cls(NONE if default.lower() == NONE else default, file.include_local, str(path))

    def require_local(self) -> None:
        if not self.has_local:
            raise RpcError(f"local environment is not configured: {self.said_by} keeps tools off this machine")

    def local_by_default(self) -> bool:
        """For a thread whose request names no environment. Raises RpcError if it would be given another machine."""
        if self.default not in (LOCAL, NONE):
            raise RpcError(
                f"{self.said_by} has tools work on another machine, which is not supported. "
                f"Remove that setting, or make it `{NONE}` for threads with no shell and no files."
            )
        return self.default == LOCAL and self.has_local
