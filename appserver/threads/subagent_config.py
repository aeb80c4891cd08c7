"""The config and settings of a sub-agent: its parent's, narrowed by its role."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from appserver.config.layers import SESSION, Config, Layer, validate
from appserver.config.role_narrowing import narrowed_approvals, narrowed_values
from appserver.config.roles import CHOICES, PLAIN_ROLES, Role, roles_of
from appserver.config.schema.keys_and_defaults import AgentsConfig
from appserver.config.thread_settings import Settings
from appserver.environment.sandbox.narrowing import for_role, within
from appserver.protocol.errors import RpcError
from appserver.protocol.policies import ApprovalPolicy
from appserver.support.jsons import Json, without_nulls


class ChildSetup(NamedTuple):
    """What a sub-agent is opened with. Store `config.role_limits` with it, for `within_limits`."""

    config: Config
    settings: Settings
    instructions: str | None


def for_child(
    config: Config, settings: Settings, role: str | None, model: str | None, effort: str | None
) -> ChildSetup:
    """Raises RpcError, in words for the model, for a role that is unknown or broken."""
    chosen = _find(config, role or "default")
    defaults = config.values.agents or AgentsConfig()
    choices: Json = {
        "model": model or chosen.model or defaults.default_subagent_model or None,
        "effort": effort or chosen.effort or defaults.default_subagent_reasoning_effort or None,
        "summary": chosen.table.get("model_reasoning_summary"),
        "personality": chosen.table.get("personality"),
        "service_tier": chosen.table.get("service_tier"),
    }
    limits = {key: value for key, value in chosen.table.items() if key not in CHOICES}
    config, settings = within_limits(config, replace(settings, **without_nulls(choices)), [limits])
    return ChildSetup(config, settings, chosen.instructions)


def within_limits(config: Config, settings: Settings, limits: Iterable[Json]) -> tuple[Config, Settings]:
    """Narrow a child again by its stored limits, whenever it is reopened or resumed or its config is reloaded.

    They hold even if its role has since been changed or deleted.
    """
    for table in filter(None, limits):
        role = validate([Layer("sessionFlags", SESSION, table)])
        values = narrowed_values(config.values, role, settings.provider, settings.permissions.sandboxed)
        settings = replace(settings, permissions=for_role(settings, config, table))
        if policy := role.approval_policy:
            asked: ApprovalPolicy = "on-request" if policy == "on-failure" else policy
            both = narrowed_approvals(settings.approval_policy, asked, settings.permissions.sandboxed)
            settings = replace(settings, approval_policy=both)
        if table.get("approvals_reviewer") == "user":
            settings = replace(settings, reviewer="user")
        kept = config.role_limits if table in config.role_limits else (*config.role_limits, table)
        config = replace(config, values=values, role_limits=kept)
    return config, settings


def within_parent(config: Config, settings: Settings, parent: Settings) -> Settings:
    """A child's settings, less whatever its parent has lost since it started."""
    narrower = within(settings, parent)
    return settings if narrower == settings else within_limits(config, narrower, config.role_limits)[1]


def _find(config: Config, name: str) -> Role:
    roles = roles_of(config)
    if name in roles.broken:
        raise RpcError(f"The role `{name}` cannot be used until the user mends it: {roles.broken[name]}")
    if name not in (*PLAIN_ROLES, *roles.usable):
        raise RpcError(f"There is no role `{name}`. The roles are: {', '.join(['default', *roles.usable])}.")
    return roles.usable.get(name, Role())
