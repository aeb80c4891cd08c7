"""The keys of `config.toml` that we act on. `unknown_keys.py` has the rest of the reference's."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, AliasChoices, Field

from appserver.config.schema.mcp import McpServerConfig
from appserver.config.schema.providers import ProviderConfig
from appserver.config.schema.shell_environment import EnvironmentPolicy
from appserver.config.schema.table import Seconds, Table, lookup
from appserver.protocol.base import Count
from appserver.protocol.errors import RpcError
from appserver.protocol.policies import ApprovalsReviewer, GranularApproval, Personality, ReasoningSummary, SandboxMode
from appserver.support.jsons import Json, without_nulls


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


WebSearchMode = Literal["disabled", "cached", "indexed", "live"]

# Each feature that we have, and whether it is on by default.
FEATURES = {
    "default_mode_request_user_input": False,
    "goals": True,
    "guardian_approval": True,
    "hooks": True,
    "instant_interrupt": True,
    "mcp_2026_07_28": False,
    "multi_agent": True,
    "remote_compaction_v2": True,
    "shell_snapshot": True,
    "shell_tool": True,
    "skip_host_skill_discovery": False,
    "unified_exec_tty": True,
    "view_image": True,
}
OLD_FEATURE_NAMES = {"hooks": "codex_hooks", "multi_agent": "collab"}

# Keys of tables that few people set, with their types. A class for each table would slow every start.
LOOSE_KEYS: dict[str, type] = {
    "auto_review.experimental_policy_template": str,
    "auto_review.extra_policy": str,
    "auto_review.policy": str,
    "features.multi_agent_v2.max_concurrent_threads_per_session": int,
    "goals.max_goal_token_budget": int,
    "mcp_servers.*.inherit": bool,
    "tools.experimental_request_user_input.enabled": bool,
    "tools.update_plan.enabled": bool,
    "tools.view_image": bool,
    "tools.web_search.allowed_domains": list,
    "tools.web_search.context_size": str,
    "tools.web_search.location": dict,
}
_KINDS = {str: "text", int: "a whole number", bool: "true or false", list: "a list", dict: "a table"}


def _loose(name: str) -> AfterValidator:
    def check(table: Json) -> Json:
        for key, kind in LOOSE_KEYS.items():
            first, *rest = key.split(".")
            if first == name and type(lookup(table, rest)) not in (kind, type(None)):
                raise ValueError(f"`{'.'.join(rest)}` must be {_KINDS[kind]}")
        return table

    return AfterValidator(check)


def _switches(features: Json) -> Json:
    known = (*FEATURES, *OLD_FEATURE_NAMES.values())
    if name := next((name for name in known if not isinstance(features.get(name, False), bool)), None):
        raise ValueError(f"`{name}` must be true or false")
    return features


def _postgres_only(url: str) -> str:
    if url and not url.startswith(("postgresql://", "postgres://")):
        raise ValueError("it must be a postgresql:// URL")
    return url


def _no_profiles(_: object) -> None:
    raise ValueError("profiles are not supported; put their keys at the top level")


class ProjectConfig(Table):
    """`[projects."<path>"]`."""

    trust_level: Literal["trusted", "untrusted"] | None = None


class AgentsConfig(Table, extra="allow"):
    """`[agents]`. Any other key is the table of a role."""

    enabled: bool = True
    max_depth: Count = 1
    max_threads: Count = Field(
        default=6, validation_alias=AliasChoices("max_concurrent_threads_per_session", "max_threads")
    )
    default_subagent_model: str | None = None
    default_subagent_reasoning_effort: str | None = None


class SkillSwitch(Table):
    """`[[skills.config]]`: turns one skill on or off."""

    path: str | None = None
    name: str | None = None
    enabled: bool = True


class SkillsConfig(Table):
    """`[skills]`."""

    include_instructions: bool = True
    max_context_tokens: Annotated[int, Field(gt=0)] | None = None
    config: list[SkillSwitch] = []


class UndoConfig(Table):
    """`[undo]`: snapshots of the workspace, and their limits."""

    enabled: bool = True
    on_revert: bool = False
    max_files: Annotated[int, Field(gt=0)] = 200_000
    max_megabytes: Annotated[int, Field(gt=0)] = 4096
    max_days: Annotated[float, Field(gt=0)] = 30


class ConfigValues(Table):
    """The top level, with every layer merged."""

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
    cli_auth_credentials_store: Literal["file", "keyring", "auto", "ephemeral"] = "file"

    model_context_window: Count | None = None
    model_auto_compact_token_limit: Count | None = None
    model_auto_compact_token_limit_scope: Literal["total", "body_after_prefix"] = "total"
    model_post_turn_compact_threshold_percent: Annotated[int, Field(ge=0, le=100)] = 0
    compact_prompt: str | None = None
    experimental_compact_prompt_file: str | None = None

    instructions: str | None = None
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
    auto_review: Annotated[Json, _loose("auto_review")] = {}
    sandbox_mode: SandboxMode | None = None
    sandbox_workspace_write: WorkspaceWriteConfig | None = None
    default_permissions: str | None = None
    permissions: dict[str, ProfileConfig] = {}
    allow_login_shell: bool = True
    shell_environment_policy: EnvironmentPolicy | None = None

    web_search: WebSearchMode | None = None
    tool_output_token_limit: Count | None = None
    tools: Annotated[Json, _loose("tools")] = {}
    edit_tools: Literal["auto", "patch", "plain"] = "auto"
    tool_calling: Literal["auto", "native", "guided"] = "auto"
    tool_set: Literal["auto", "short", "full"] = "auto"
    mcp_servers: dict[str, McpServerConfig] = {}
    mcp_oauth_callback_port: Annotated[int, Field(ge=0, le=65535)] | None = None
    mcp_oauth_callback_url: str | None = None
    mcp_oauth_credentials_store: Literal["auto", "file", "keyring"] = "auto"
    agents: AgentsConfig | None = None
    goals: Annotated[Json, _loose("goals")] = {}
    skills: SkillsConfig | None = None
    hooks: dict[str, Any] = {}
    notify: list[str] | None = None
    bypass_hook_trust: bool = False
    features: Annotated[Json, AfterValidator(_switches), _loose("features")] = {}
    undo: UndoConfig = UndoConfig()
    dump_model_requests: bool = False
    thread_unload_delay_secs: Annotated[float, Field(ge=0)] = 60
    shutdown_drain_secs: Annotated[float, Field(ge=0)] = 0
    store: Annotated[str, AfterValidator(_postgres_only)] | None = Field(default=None, repr=False)
    store_lease_secs: Seconds = 15
    recover_turns: Count = 0
    durable_wait_secs: Annotated[float, Field(ge=0)] = 60
    profile: Annotated[str, AfterValidator(_no_profiles)] | None = None

    def feature(self, name: str) -> bool:
        if name == "view_image" and self.tools.get(name) is False:  # As earlier releases of the reference had it.
            return False
        return bool(self.features.get(name, self.features.get(OLD_FEATURE_NAMES.get(name, name), FEATURES[name])))

    def tool_enabled(self, name: str, default: bool) -> bool:
        table = self.tools.get(name, default)
        return bool(table.get("enabled", default) if isinstance(table, dict) else table)

    @property
    def web_search_options(self) -> Json | None:
        """What `[tools.web_search]` adds to the hosted tool's declaration, or None if it leaves nothing to search."""
        table = self.tools.get("web_search")
        if not isinstance(table, dict):
            return None if table is False else {}
        options = without_nulls({"search_context_size": table.get("context_size")})
        if "allowed_domains" in table:
            options["filters"] = {"allowed_domains": table["allowed_domains"]}
        if "location" in table:
            options["user_location"] = {"type": "approximate", **table["location"]}
        return None if table.get("allowed_domains") == [] else options

    @property
    def review_policy(self) -> str:
        """The user's own rules for the model that judges approvals."""
        keys = ("experimental_policy_template", "policy", "extra_policy")
        return "\n\n".join(self.auto_review[key] for key in keys if self.auto_review.get(key))

    @property
    def max_open_agents(self) -> int:
        """The second limit counts the root thread too."""
        limit = (self.agents or AgentsConfig()).max_threads
        with_root = lookup(self.features, ("multi_agent_v2", "max_concurrent_threads_per_session"))
        return min(limit, with_root - 1) if isinstance(with_root, int) else limit

    def goal_budget(self, asked: int | None) -> int | None:
        """The budget of a goal. The configured limit is also the default. Raises RpcError above it."""
        limit: int | None = self.goals.get("max_goal_token_budget")
        if asked is not None and limit is not None and asked > limit:
            raise RpcError(f"goal token budget {asked} exceeds the maximum allowed goal token budget of {limit}")
        return limit if asked is None else asked
