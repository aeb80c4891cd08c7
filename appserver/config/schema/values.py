"""The keys of `config.toml` that we act on. Others are ignored, so that a home can be shared with the reference."""

from typing import Annotated, Any, Literal

from pydantic import AliasChoices, ConfigDict, Field, field_validator

from appserver.config.schema.mcp import McpServerConfig
from appserver.config.schema.providers import ProviderConfig
from appserver.config.schema.sandbox import ProfileConfig, WorkspaceWriteConfig
from appserver.config.schema.shell import EnvironmentPolicy
from appserver.config.schema.table import Seconds, Table
from appserver.protocol.base import Count
from appserver.protocol.policies import ApprovalsReviewer, GranularApproval, Personality, ReasoningSummary, SandboxMode

# Each feature that we have, and whether it is on by default.
_OLD_NAMES = {"hooks": "codex_hooks"}
FEATURES = {
    "default_mode_request_user_input": False,
    "goals": True,
    "hooks": True,
    "instant_interrupt": True,
    "multi_agent": True,
    "remote_compaction_v2": True,
    "shell_snapshot": True,
    "shell_tool": True,
    "view_image": True,
}


class ProjectConfig(Table):
    trust_level: Literal["trusted", "untrusted"] | None = None


class AgentsConfig(Table):
    """Any other key is the table of a role."""

    model_config = ConfigDict(extra="allow")

    enabled: bool = True
    max_depth: Count = 1
    max_threads: Count = Field(6, validation_alias=AliasChoices("max_concurrent_threads_per_session", "max_threads"))


class SkillSwitch(Table):
    path: str | None = None
    name: str | None = None
    enabled: bool = True


class SkillsConfig(Table):
    config: list[SkillSwitch] = []


class ConfigValues(Table):
    model: str | None = None
    model_provider: str = "openai"
    model_providers: dict[str, ProviderConfig] = {}
    openai_base_url: str | None = None
    review_model: str | None = None
    service_tier: str | None = None
    personality: Personality | None = None
    model_reasoning_effort: str | None = None
    model_reasoning_summary: ReasoningSummary | None = None
    model_verbosity: Literal["low", "medium", "high"] | None = None
    model_max_output_tokens: Count | None = None
    model_temperature: Annotated[float, Field(ge=0)] | None = None
    max_turn_requests: Annotated[int, Field(gt=0)] | None = None
    max_turn_tokens: Annotated[int, Field(gt=0)] | None = None
    forced_login_method: Literal["chatgpt", "api"] | None = None

    model_context_window: Count | None = None
    model_auto_compact_token_limit: Count | None = None
    model_auto_compact_token_limit_scope: Literal["total", "body_after_prefix"] = "total"
    model_post_turn_compact_threshold_percent: Annotated[int, Field(ge=0, le=100)] = 0
    compact_prompt: str | None = None
    experimental_compact_prompt_file: str | None = None

    developer_instructions: str | None = None
    model_instructions_file: str | None = None
    include_permissions_instructions: bool = True
    include_environment_context: bool = True
    project_doc_max_bytes: Count = 32 << 10
    project_doc_fallback_filenames: list[str] = []
    project_root_markers: list[str] = [".git"]
    projects: dict[str, ProjectConfig] = {}

    approval_policy: Literal["on-request", "on-failure", "never"] | GranularApproval | None = None
    approvals_reviewer: ApprovalsReviewer = "user"
    sandbox_mode: SandboxMode | None = None
    sandbox_workspace_write: WorkspaceWriteConfig | None = None
    default_permissions: str | None = None
    permissions: dict[str, ProfileConfig] = {}
    allow_login_shell: bool = True
    shell_environment_policy: EnvironmentPolicy | None = None

    web_search: Literal["disabled", "cached", "indexed", "live"] | None = None
    tool_output_token_limit: Count | None = None
    tools: dict[str, Any] = {}
    edit_tools: Literal["auto", "patch", "plain"] = "auto"
    tool_set: Literal["auto", "short", "full"] = "auto"
    mcp_servers: dict[str, McpServerConfig] = {}
    agents: AgentsConfig | None = None
    skills: SkillsConfig | None = None
    hooks: dict[str, Any] = {}
    bypass_hook_trust: bool = False
    features: dict[str, Any] = {}
    thread_unload_delay_secs: Annotated[float, Field(ge=0)] = 60
    shutdown_drain_secs: Annotated[float, Field(ge=0)] = 0
    store: str | None = Field(None, repr=False)
    store_lease_secs: Seconds = 15
    profile: str | None = None

    @field_validator("store")
    @classmethod
    def _postgres_only(cls, url: str | None) -> str | None:
        if url and not url.startswith(("postgresql://", "postgres://")):
            raise ValueError("it must be a postgresql:// URL")
        return url

    @field_validator("profile")
    @classmethod
    def _no_profiles(cls, _: object) -> None:
        raise ValueError("profiles are not supported; put their keys at the top level")

    @field_validator("features")
    @classmethod
    def _switches(cls, features: dict[str, Any]) -> dict[str, Any]:
        known = (*FEATURES, *_OLD_NAMES.values())
        if name := next((name for name in known if not isinstance(features.get(name, False), bool)), None):
            raise ValueError(f"`{name}` must be true or false")
        return features

    def feature(self, name: str) -> bool:
        return bool(self.features.get(name, self.features.get(_OLD_NAMES.get(name, name), FEATURES[name])))

    def tool_enabled(self, name: str, default: bool) -> bool:
        table = self.tools.get(name)
        return bool(table.get("enabled", default)) if isinstance(table, dict) else default


# Keys that only the reference or its terminal UI act on. Clients read them back through us.
_THEIRS = """
allow_symlinked_codex_home analytics apps apps_mcp_product_sku audio auto_review
background_terminal_max_timeout browser_use chatgpt_base_url check_for_update_on_startup cli_auth_credentials_store
cloud computer_use daybreak desktop disable_paste_burst experimental_realtime_start_instructions
experimental_realtime_webrtc_call_base_url experimental_realtime_ws_backend_prompt experimental_realtime_ws_base_url
experimental_realtime_ws_model experimental_realtime_ws_startup_context experimental_thread_store
experimental_thread_store_endpoint experimental_use_unified_exec_tool feedback file_opener forced_chatgpt_workspace_id
ghost_snapshot goals hide_agent_reasoning history include_apps_instructions include_collaboration_mode_instructions
include_environment_context_time instructions js_repl_node_module_dirs js_repl_node_path log_dir marketplaces
mcp_enterprise_managed_auth mcp_oauth_callback_port mcp_oauth_callback_url mcp_oauth_credentials_store
mcp_optional_startup_grace_ms memories model_catalog_json notice notify orchestrator oss_provider otel
plan_mode_reasoning_effort plugins profiles realtime responses_api_metadata show_raw_agent_reasoning sqlite_home
suppress_unstable_features_warning tool_suggest tui windows
"""
KNOWN_KEYS = frozenset((*ConfigValues.model_fields, *_THEIRS.split()))
