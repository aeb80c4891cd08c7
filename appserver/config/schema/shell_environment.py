"""`[shell_environment_policy]`."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Literal

from appserver.config.schema.table import Table

CORE = ("HOME", "LOGNAME", "PATH", "SHELL", "USER", "USERNAME", "TMPDIR", "TEMP", "TMP", "LANG", "LC_*", "TZ")
SECRETS = ("*KEY*", "*SECRET*", "*TOKEN*")


class EnvironmentPolicy(Table):
    """Which variables a command gets."""

    inherit: Literal["all", "core", "none"] = "all"
    ignore_default_excludes: bool = True
    exclude: list[str] = []
    set: dict[str, str] = {}
    include_only: list[str] = []
    filters: dict[str, Literal["include", "exclude"]] = {}

    @property
    def included(self) -> list[str]:
        return [*self.include_only, *self._filtered("include")]

    def applied(self, variables: Mapping[str, str]) -> dict[str, str]:
        env = only(variables, {"all": ("*",), "core": CORE, "none": ()}[self.inherit])
        dropped = [*self.exclude, *(() if self.ignore_default_excludes else SECRETS), *self._filtered("exclude")]
        env = {name: value for name, value in env.items() if not _matches(name, dropped)} | self.set
        return only(env, self.included or ["*"])

    def _filtered(self, action: str) -> list[str]:
        return [pattern for pattern, given in self.filters.items() if given == action]


def only(env: Mapping[str, str], patterns: Iterable[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if _matches(name, patterns)}


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
