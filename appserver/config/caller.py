"""Whose variables and folder a request is served with. One server may have many callers."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

STORE = "APPSERVER_STORE"
NO_PLUGINS = "PYDANTIC_DISABLE_PLUGINS"  # The command line sets it for this process alone.


@dataclass(frozen=True, eq=False)
class Caller:
    """The program that started a server or connected to it. Nothing of it is stored but `origin`."""

    variables: Mapping[str, str] = field(repr=False)  # With the home's `.env` laid over them.
    cwd: str  # Empty if its folder had been deleted.
    origin: str = "vscode"  # The `source` of the threads that it starts.
    one_shot: bool = False  # It leaves after its own turn, so it starts none for a thread's queue or goal.

    may_use_daemon: bool = False

    @classmethod
    def of_this_process(cls) -> Self:
        variables = {name: value for name, value in os.environ.items() if name != NO_PLUGINS}
        try:
            return cls(variables, os.getcwd())
        except FileNotFoundError:
            return cls(variables, "")

    @property
    def folder(self) -> str:
        """Its working folder, or the root once that has been deleted."""
        return self.cwd if os.path.isdir(self.cwd) else "/"

    @property
    def for_its_programs(self) -> dict[str, str]:
        """The variables of a hook or another program of the user's own. None needs the store's password."""
        return {name: value for name, value in self.variables.items() if name != STORE}

    def variable(self, name: str) -> str:
        """Empty if it is unset or blank."""
        return self.variables.get(name, "").strip()
