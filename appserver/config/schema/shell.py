"""`[shell_environment_policy]`."""

from typing import Literal

from appserver.config.schema.table import Table


class EnvironmentPolicy(Table):
    """Which variables a command gets."""

    inherit: Literal["all", "core", "none"] = "all"
    ignore_default_excludes: bool = True
    exclude: list[str] = []
    set: dict[str, str] = {}
    include_only: list[str] = []
    filters: dict[str, Literal["include", "exclude"]] = {}
