"""`[mcp_servers.<name>]`."""

from typing import Annotated, Literal

from pydantic import Field

from appserver.config.schema.table import Seconds, Table

McpApprovalMode = Literal["auto", "prompt", "writes", "approve"]


class McpToolConfig(Table):
    """Settings for one tool of a server."""

    approval_mode: McpApprovalMode | None = None
    output_token_limit: Annotated[int, Field(gt=0)] | None = None


class PassedVariable(Table):
    """The long form of an entry in `env_vars`."""

    name: str
    source: Literal["local", "remote"] | None = None


class McpOAuthConfig(Table):
    """An OAuth client that was registered by hand, and where the browser returns to after a login."""

    client_id: str | None = None
    client_secret: str | None = None
    token_endpoint_auth_method: Literal["client_secret_basic", "client_secret_post"] | None = None
    authorization_server_issuer: str | None = None
    callback_url: str | None = None
    callback_port: Annotated[int, Field(ge=0, le=65535)] | None = None


class McpServerConfig(Table):
    """How to reach one MCP server, and what the model may do with it."""

    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    env_vars: list[str | PassedVariable] = []
    cwd: str | None = None
    environment_id: str = "local"

    url: str | None = None
    bearer_token: str | None = None
    bearer_token_env_var: str | None = None
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    http_headers_helper: str | None = None
    auth: Literal["oauth", "chatgpt", "ema_auth"] = "oauth"
    scopes: list[str] | None = None
    oauth_resource: str | None = None
    oauth: McpOAuthConfig = McpOAuthConfig()

    enabled: bool = True
    required: bool = False
    startup_timeout_sec: Seconds | None = None
    startup_timeout_ms: Annotated[int, Field(gt=0)] = 30_000
    tool_timeout_sec: Seconds = 300
    supports_parallel_tool_calls: bool = True
    enabled_tools: list[str] | None = None
    disabled_tools: list[str] = []
    omit_tools_from: list[Literal["direct", "deferred", "code_mode"]] = []
    default_tools_approval_mode: McpApprovalMode = "auto"
    tools: dict[str, McpToolConfig] = {}

    @property
    def startup_seconds(self) -> float:
        return self.startup_timeout_sec or self.startup_timeout_ms / 1000

    @property
    def passed_variables(self) -> list[str]:
        return [entry if isinstance(entry, str) else entry.name for entry in self.env_vars]

    @property
    def obstacle(self) -> str | None:
        """Why the server cannot be started as it is configured. This stops only that server, not the thread."""
        if bool(self.url) == bool(self.command):
            return "it needs either `command` or `url`"
        if self.environment_id != "local":
            return "`environment_id` names another environment, and servers can run only in the local one"
        if any(isinstance(entry, PassedVariable) and entry.source == "remote" for entry in self.env_vars):
            return '`env_vars` has an entry with `source = "remote"`, and there is no remote environment'
        if self.auth != "oauth":
            return f'`auth = "{self.auth}"` needs a ChatGPT account, which is not supported; remove it to use OAuth'
        if self.bearer_token:
            return "`bearer_token` is not supported; put the token in a variable and name it in `bearer_token_env_var`"
        return None
