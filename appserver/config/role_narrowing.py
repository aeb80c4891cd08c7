"""Laying a role over its parent's config so that the child may do nothing that the parent may not."""

from typing import Any, get_args

from appserver.config.caller import STORE
from appserver.config.roles import TUNING
from appserver.config.schema.keys_and_defaults import AgentsConfig, ConfigValues, SkillsConfig, WebSearchMode
from appserver.config.schema.mcp import McpServerConfig, McpToolConfig
from appserver.config.schema.shell_environment import EnvironmentPolicy
from appserver.config.schema.table import lookup
from appserver.config.secrets import own_credentials
from appserver.protocol.errors import RpcError
from appserver.protocol.policies import ApprovalPolicy
from appserver.support.jsons import Json

# The features that give the agent something. Others, such as `hooks`, are guards, which a role cannot switch off.
TOOL_FEATURES = (
    "default_mode_request_user_input", "goals", "guardian_approval", "multi_agent", "shell_snapshot", "shell_tool",
    "unified_exec_tty", "view_image",
)  # fmt: skip
_TOOL_SWITCHES = ("update_plan", "experimental_request_user_input")
# Each from the strictest to the loosest.
_MCP_APPROVALS = ("prompt", "writes", "auto", "approve")
_INHERITANCE = ("none", "core", "all")


def narrowed_values(parent: ConfigValues, role: ConfigValues, provider: str, sandboxed: bool) -> ConfigValues:
    """`provider` and `sandboxed` are the parent's, and decide how it searches the web when its config does not say."""
    changes: Json = {key: getattr(role, key) for key in TUNING if key in role.model_fields_set}
    changes |= {
        key: _least(getattr(parent, key), getattr(role, key)) for key in ("max_turn_requests", "max_turn_tokens")
    }
    changes |= {
        "allow_login_shell": parent.allow_login_shell and role.allow_login_shell,
        "features": parent.features | _features(role) | _open_agents(parent, role),
        "tools": _tools(parent, role),
        "web_search": _web_search(parent.web_search, role.web_search, provider, sandboxed),
        "mcp_servers": {name: _server(own, role.mcp_servers.get(name)) for name, own in parent.mcp_servers.items()},
    }
    if limit := role.goal_budget(None):
        changes["goals"] = {"max_goal_token_budget": _least(parent.goal_budget(None), limit)}
    if role.review_policy:
        changes["auto_review"] = {"policy": parent.review_policy, "extra_policy": role.review_policy}
    if role.agents:
        changes["agents"] = _agents(parent.agents or AgentsConfig(), role.agents)
    if role.skills:
        changes["skills"] = _skills(parent.skills or SkillsConfig(), role.skills)
    if policy := role.shell_environment_policy:
        changes["shell_environment_policy"] = _environment(
            parent.shell_environment_policy or EnvironmentPolicy(), policy, own_credentials(parent, [STORE])
        )
    return parent.model_copy(update=changes)


def narrowed_approvals(parent: ApprovalPolicy, role: ApprovalPolicy, sandboxed: bool) -> ApprovalPolicy:
    """Being able to ask is a way out of the sandbox, so a child may ask only about what both policies let it."""
    if parent in ("untrusted", "never") or role == "on-request":
        return parent
    if role == "never" and sandboxed:
        return role
    # With no sandbox, "never" would run MCP tools unasked, where this refuses them.
    return {
        "granular": {
            "sandbox_approval": _may_ask(parent, "sandbox_approval") and _may_ask(role, "sandbox_approval"),
            "rules": _may_ask(parent, "rules") and _may_ask(role, "rules"),
            "mcp_elicitations": _may_ask(parent, "mcp_elicitations") and _may_ask(role, "mcp_elicitations"),
        }
    }


def _may_ask(policy: ApprovalPolicy, kind: str) -> bool:
    return bool(policy["granular"].get(kind)) if isinstance(policy, dict) else policy != "never"


def _least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _common(parent: list[str] | None, role: list[str] | None) -> list[str] | None:
    """Of two allow lists. None allows everything."""
    if parent is None or role is None:
        return role if parent is None else parent
    return [name for name in parent if name in role]


def _features(role: ConfigValues) -> dict[str, bool]:
    everything_on = role.model_copy(update={"features": {"default_mode_request_user_input": True} | role.features})
    switches = {name: False for name in TOOL_FEATURES if not everything_on.feature(name)}
    if role.feature("skip_host_skill_discovery"):
        switches["skip_host_skill_discovery"] = True
    return switches


def _open_agents(*both: ConfigValues) -> Json:
    table, key = "multi_agent_v2", "max_concurrent_threads_per_session"
    limits = [limit for values in both if isinstance(limit := lookup(values.features, (table, key)), int)]
    return {table: {key: min(limits)}} if limits else {}


def _tools(parent: ConfigValues, role: ConfigValues) -> dict[str, Any]:
    tools: Json = parent.tools | {
        name: {"enabled": False} for name in _TOOL_SWITCHES if not role.tool_enabled(name, True)
    }
    own = parent.tools.get("web_search")
    asked = role.tools.get("web_search")
    if own is False or asked is False:
        tools["web_search"] = False
    elif isinstance(asked, dict):
        own = own if isinstance(own, dict) else {}
        options = own | asked
        if (domains := _common(own.get("allowed_domains"), asked.get("allowed_domains"))) is not None:
            options["allowed_domains"] = domains
        tools["web_search"] = options
    return tools


def _web_search(
    parent: WebSearchMode | None, role: WebSearchMode | None, provider: str, sandboxed: bool
) -> WebSearchMode | None:
    if role is None:
        return parent
    if parent is None and (role == "live" or (sandboxed and role != "disabled")):
        return None  # Left to itself, the search is no wider than the role asks.
    widest = parent or ("live" if provider == "openai" else "disabled")
    return min(widest, role, key=get_args(WebSearchMode).index)


def _server(parent: McpServerConfig, role: McpServerConfig | None) -> McpServerConfig:
    if role is None:
        return parent
    asked = role.default_tools_approval_mode if "default_tools_approval_mode" in role.model_fields_set else "approve"
    tools = {}
    for name in parent.tools | role.tools:
        own = parent.tools.get(name, McpToolConfig())
        modes = (
            own.approval_mode or parent.default_tools_approval_mode,
            role.tools.get(name, McpToolConfig()).approval_mode or asked,
        )
        tools[name] = own.model_copy(update={"approval_mode": min(modes, key=_MCP_APPROVALS.index)})
    changes = {
        "enabled": parent.enabled and role.enabled,
        "enabled_tools": _common(parent.enabled_tools, role.enabled_tools),
        "disabled_tools": parent.disabled_tools + role.disabled_tools,
        "omit_tools_from": parent.omit_tools_from + role.omit_tools_from,
        "default_tools_approval_mode": min(parent.default_tools_approval_mode, asked, key=_MCP_APPROVALS.index),
        "tools": tools,
    }
    return parent.model_copy(update=changes)


def _agents(parent: AgentsConfig, role: AgentsConfig) -> AgentsConfig:
    limits = role.model_fields_set & {"enabled", "max_depth", "max_threads"}
    return parent.model_copy(update={key: min(getattr(parent, key), getattr(role, key)) for key in limits})


def _skills(parent: SkillsConfig, role: SkillsConfig) -> SkillsConfig:
    changes = {
        "include_instructions": parent.include_instructions and role.include_instructions,
        "max_context_tokens": role.max_context_tokens or parent.max_context_tokens,
        "config": parent.config + [switch for switch in role.config if not switch.enabled],
    }
    return parent.model_copy(update=changes)


def _environment(parent: EnvironmentPolicy, role: EnvironmentPolicy, credentials: set[str]) -> EnvironmentPolicy:
    def patterns(policy: EnvironmentPolicy, listed: list[str], kind: str) -> list[str]:
        return listed + [pattern for pattern, given in policy.filters.items() if given == kind]

    kept = _common(*(patterns(policy, policy.include_only, "include") or None for policy in (parent, role)))
    if kept == []:
        raise RpcError("`shell_environment_policy.include_only` has no pattern in common with the one that it narrows")
    passed_on = credentials.intersection(kept or ()) - set(patterns(parent, parent.include_only, "include"))
    changes: Json = {
        "inherit": min(parent.inherit, role.inherit, key=_INHERITANCE.index),
        "ignore_default_excludes": parent.ignore_default_excludes and role.ignore_default_excludes,
        "exclude": patterns(parent, parent.exclude, "exclude")
        + patterns(role, role.exclude, "exclude")
        + sorted(passed_on),
        "include_only": kept or [],
        "filters": {},
    }
    return parent.model_copy(update=changes)
