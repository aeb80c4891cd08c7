"""`[sandbox_workspace_write]` and `[permissions.<name>]`."""

from typing import Any

from appserver.config.schema.table import Table


class WorkspaceWriteConfig(Table):
    """What the `workspace-write` sandbox opens besides the workspace."""

    writable_roots: list[str] = []
    network_access: bool = False
    exclude_slash_tmp: bool = False
    exclude_tmpdir_env_var: bool = False


class ProfileConfig(Table):
    """A named set of permissions. Its tables are checked when the profile is chosen."""

    extends: str | None = None
    description: str | None = None
    workspace_roots: dict[str, bool] = {}
    filesystem: dict[str, Any] = {}
    network: dict[str, Any] = {}
    credentials: dict[str, Any] = {}
