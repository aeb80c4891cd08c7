"""`[sandbox_workspace_write]` and `[permissions.<name>]`."""

from typing import Any

from appserver.config.schema.table import Table


class WorkspaceWriteConfig(Table):
    writable_roots: list[str] = []
    network_access: bool = False
    exclude_slash_tmp: bool = False
    exclude_tmpdir_env_var: bool = False


class ProfileConfig(Table):
    extends: str | None = None
    description: str | None = None
    workspace_roots: dict[str, bool] = {}
    filesystem: dict[str, Any] = {}
    network: dict[str, Any] = {}
