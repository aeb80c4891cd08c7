"""The restrictions in a request's `config`, which are stored with the thread and hold until a request lifts them.

Only the keys named here are kept, so no secret is stored, and a stored thread cannot bring a program to run.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from appserver.config.layers import SESSION, Config, Layer, lookup, merged, validate
from appserver.config.permission_profiles import NETWORK_LIMITS
from appserver.config.role_narrowing import TOOL_FEATURES, narrowed_values
from appserver.config.schema.keys_and_defaults import OLD_FEATURE_NAMES
from appserver.config.thread_settings import Settings
from appserver.support.jsons import Json

Leaves = dict[tuple[str, ...], object]

# Each key is dotted, `*` is any name, and an entry covers all that is below it.
# These are combined with what the files say, as a role's are, so they can only narrow that.
LIMITS = (
    "agents.enabled", "agents.max_depth", "agents.max_threads", "agents.max_concurrent_threads_per_session",
    "allow_login_shell", "goals.max_goal_token_budget", "max_turn_requests", "max_turn_tokens", "web_search",
    "auto_review.policy", "auto_review.extra_policy", "auto_review.experimental_policy_template",
    *(f"features.{name}" for name in (*TOOL_FEATURES, OLD_FEATURE_NAMES["multi_agent"], "skip_host_skill_discovery")),
    "features.multi_agent_v2.max_concurrent_threads_per_session",
    "mcp_servers.*.enabled", "mcp_servers.*.enabled_tools", "mcp_servers.*.disabled_tools",
    "mcp_servers.*.omit_tools_from", "mcp_servers.*.default_tools_approval_mode", "mcp_servers.*.tools.*.approval_mode",
    "shell_environment_policy.inherit", "shell_environment_policy.ignore_default_excludes",
    "shell_environment_policy.exclude", "shell_environment_policy.include_only", "shell_environment_policy.filters",
    "skills.include_instructions", "skills.config",
    "tools.experimental_request_user_input", "tools.update_plan", "tools.view_image", "tools.web_search",
)  # fmt: skip
# These are laid over the files, and are kept only while they have their strictest value.
SWITCHES: dict[str, object] = {
    "bypass_hook_trust": False,
    "dump_model_requests": False,
    "include_environment_context": False,
    "notify": [],
    "project_doc_max_bytes": 0,
    "projects.*.trust_level": "untrusted",
    "sandbox_workspace_write.exclude_slash_tmp": True,
    "sandbox_workspace_write.exclude_tmpdir_env_var": True,
    "sandbox_workspace_write.network_access": False,
    "sandbox_workspace_write.writable_roots": [],
    "shell_environment_policy.set.*": "",
    "undo.enabled": False,
}
# Profiles and roles are laid over the files too. Without them, a name could come to mean something wider.
_PROFILES = (
    "permissions.*.extends", "permissions.*.filesystem", "permissions.*.workspace_roots",
    *(f"permissions.*.network.{key}" for key in ("enabled", *NETWORK_LIMITS)),
)  # fmt: skip
_OF_A_ROLE = (
    "approval_policy", "approvals_reviewer", "config_file", "default_permissions", "description", "sandbox_mode",
    "sandbox_workspace_write", *LIMITS, *_PROFILES,
)  # fmt: skip
DEFINITIONS = (*_PROFILES, *(f"agents.*.{key}" for key in _OF_A_ROLE))


def amended(restrictions: Json, given: Json, guards: Collection[str]) -> Json:
    """A thread's restrictions, after a request with this `config`.

    A hook's command may hold a secret, so only `guards` is kept of hooks: the events at which the thread must have one.
    """
    keys = (*LIMITS, *SWITCHES, *DEFINITIONS)
    table = merged([_table(_under(restrictions, keys)), _table(_under(given, keys))])
    kept = _under(table, (*LIMITS, *DEFINITIONS)) | _switches(table)
    return _table(kept) | ({"hooks": dict.fromkeys(sorted(guards), True)} if guards else {})


def missing_guards(restrictions: Json, overrides: Json) -> list[str]:
    """The events at which the thread had a guard, and of which these overrides say nothing."""
    events = restrictions.get("hooks")
    if not isinstance(events, dict) or lookup(overrides, ("features", "hooks")) is False:
        return []
    return [event for event in events if lookup(overrides, ("hooks", event)) is None]


def as_overrides(restrictions: Json) -> Json:
    """The part that goes under a request's `config` when the thread's config is loaded."""
    return _table(_switches(restrictions) | _under(restrictions, DEFINITIONS))


def restricted(config: Config, settings: Settings) -> Config:
    """The config within the limits of these settings. Those that its own overrides give are in force already."""
    limits = _under(settings.restrictions, LIMITS) if settings.restrictions else {}
    if not (limits := {path: value for path, value in limits.items() if lookup(config.overrides, path) != value}):
        return config
    asked = validate([Layer("sessionFlags", SESSION, _table(limits))])
    values = narrowed_values(config.values, asked, settings.provider, settings.permissions.sandboxed)
    return replace(config, values=values)


def _switches(table: Json) -> Leaves:
    return {
        path: value
        for key, strictest in SWITCHES.items()
        for path, value in _under(table, [key]).items()
        if value == strictest
    }


def _under(table: Json, keys: Iterable[str]) -> Leaves:
    """The values at and below these keys, by path."""
    return dict(leaf for key in keys for leaf in _leaves(table, key.split("."), ()))


def _leaves(value: object, wanted: list[str], path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], object]]:
    if isinstance(value, dict):
        for name, member in value.items():
            if not wanted or wanted[0] in ("*", name):
                yield from _leaves(member, wanted[1:], (*path, name))
    elif not wanted:
        yield path, value


def _table(leaves: Leaves) -> Json:
    table: Json = {}
    for (*parents, name), value in leaves.items():
        holder = table
        for parent in parents:
            holder = holder.setdefault(parent, {})
        holder[name] = value
    return table
