"""`[mcp_servers.<name>]`."""

from typing import Annotated, Literal

from pydantic import Field

from appserver.config.schema.table import Seconds, Table

McpApprovalMode = Literal["auto", "prompt", "writes", "approve"]


class McpToolConfig(Table):
    approval_mode: McpApprovalMode | None = None


class PassedVariable(Table):
    name: str


class McpServerConfig(Table):
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    env_vars: list[str | PassedVariable] = []
    cwd: str | None = None
    url: str | None = None
    bearer_token_env_var: str | None = None
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    enabled: bool = True
    required: bool = False
    startup_timeout_sec: Seconds | None = None
    startup_timeout_ms: Annotated[int, Field(gt=0)] = 30_000
    tool_timeout_sec: Seconds = 300
    enabled_tools: list[str] | None = None
    disabled_tools: list[str] = []
    default_tools_approval_mode: McpApprovalMode = "auto"
    tools: dict[str, McpToolConfig] = {}

    @property
    def startup_seconds(self) -> float:
        return self.startup_timeout_sec or self.startup_timeout_ms / 1000

    @property
    def passed_variables(self) -> list[str]:
        return [entry if isinstance(entry, str) else entry.name for entry in self.env_vars]
