"""What a thread is opened with, worked out and checked before anything is stored. It reads files, and so blocks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from appserver.config.agents_md import instruction_warnings, project_instructions
from appserver.config.built_in_providers import find_provider
from appserver.config.environments import LOCAL
from appserver.config.layers import Config, ConfigError, ConfigSource, expand, merged
from appserver.config.permission_profiles import configured
from appserver.config.permissions import Permissions, with_table
from appserver.config.roles import roles_of
from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.providers import ProviderConfig
from appserver.config.skills import find_skills
from appserver.config.stored_restrictions import amended, as_overrides, missing_guards, restricted
from appserver.config.thread_settings import (
    KEYS,
    Settings,
    absolute_cwd,
    chosen_environment,
    opening_settings,
    requested_cwd,
)
from appserver.environment.sandbox.narrowing import within
from appserver.hooks.discovery import Declared
from appserver.protocol.errors import RpcError
from appserver.protocol.threads import OpenParams
from appserver.providers.provider import Provider
from appserver.support.jsons import Json
from appserver.support.text import legible

if TYPE_CHECKING:
    from appserver.protocol.config import Skill

TRUST_BYPASSED = "Hooks run without being trusted, as `bypass_hook_trust` is set."

if TYPE_CHECKING:
    from appserver.protocol.config import SkillsEntry


class Setup(NamedTuple):
    """All that a thread takes from its request and from files."""

    config: Config
    settings: Settings
    provider: Provider
    hooks: Declared
    project_instructions: dict[Path, str]
    skills: list["Skill"]
    config_warnings: list[str]  # For the client that opens the thread.


def set_up(
    source: ConfigSource,
    params: OpenParams,
    stored: Json,
    role_limits: Sequence[Json] = (),
    in_force: Json | None = None,
) -> Setup:
    """`stored` holds the fields of `Settings` that the thread already has, and `role_limits` those of its header.

    `in_force` are overrides that it keeps from its time in memory. The request's `config` is laid over them.
    """
    cwd = absolute_cwd(requested_cwd(params) or stored.get("cwd") or ".", source.caller)
    given = expand((params.config or {}).items())
    overrides = merged([without_settings(in_force or {}), given])
    if before := stored.get("restrictions"):
        overrides = merged([as_overrides(before), overrides])
    missing = missing_guards(before or {}, overrides)
    remote = chosen_environment(source, params, stored)["environment"] not in (None, LOCAL)
    config = source.load(cwd, overrides, remote=remote)
    hooks = Declared(config, missing)
    settings = opening_settings(config, params, stored)
    if given:
        after = amended(before or {}, given, {*missing, *hooks.requested_guards()})
        settings = replace(settings, restrictions=after if after or before is not None else None)
    config, settings = _narrowed(config, settings, role_limits)
    if settings.provider == stored.get("provider") and not find_provider(
        config.values, settings.provider, source.caller.variables
    ):
        raise RpcError(
            f"This chat uses model provider “{settings.provider}”, which is no longer configured. "
            "Add it to config.toml, or resume with another `modelProvider`."
        )
    return complete_setup(config, settings, open_provider(config, settings.provider), hooks)


def set_up_stored(
    source: ConfigSource, params: OpenParams, stored: Json, role_limits: Sequence[Json], in_force: Json | None = None
) -> Setup:
    """For a thread that is not loaded, and may have been stored by a server whose flags allowed more."""
    setup = set_up(source, params, stored, role_limits, in_force)
    if not source.flags:
        return setup

    settings = within_flags(setup.settings, setup.config, source.flags, params)
    if settings == setup.settings:
        return setup
    return setup._replace(settings=_narrowed(setup.config, settings, role_limits)[1])


def guards_in(hooks: Declared) -> Json:
    """The overrides that keep a thread's requested guards running, for its fork or when it is loaded afresh."""
    overrides = hooks.config.overrides if hooks.requested_guards() else None
    return {key: value for key, value in (overrides or {}).items() if key in ("hooks", "bypass_hook_trust")}


def reloaded(config: Config, settings: Settings, provider: Provider, hooks: Declared) -> Setup:
    """What the config files now say of hooks, servers, tools and skills. The settings and the provider stay."""
    cwd = settings.cwd if config.remote else str(config.cwd)
    loaded = config.source.load(cwd, config.overrides, remote=config.remote and bool(settings.remote))
    fresh, _ = _narrowed(loaded, settings, config.role_limits)
    return complete_setup(fresh, settings, provider, Declared(fresh, hooks.missing))


def complete_setup(config: Config, settings: Settings, provider: Provider, hooks: Declared) -> Setup:
    found = find_skills(config)
    warnings = [*opening_warnings(config, found), *([TRUST_BYPASSED] if config.values.bypass_hook_trust else [])]
    return Setup(config, settings, provider, hooks, project_instructions(config), found["skills"], warnings)


def open_provider(config: Config, provider_id: str) -> Provider:
    if not (found := find_provider(config.values, provider_id, config.caller.variables)):
        raise ConfigError(f"Model provider `{provider_id}` not found")
    return make_provider(provider_id, found, config.values, config.source)


def without_settings(overrides: Json) -> Json:
    """Less the keys that feed a setting, as the thread's settings may have moved on from them."""
    settled = {key for keys in KEYS.values() for key in keys}
    return {key: value for key, value in overrides.items() if key not in settled}


def _narrowed(config: Config, settings: Settings, role_limits: Sequence[Json]) -> tuple[Config, Settings]:
    config = restricted(config, settings)
    if not role_limits:
        return config, settings
    from appserver.threads.subagent_config import within_limits

    return within_limits(config, settings, role_limits)


def within_flags(settings: Settings, config: Config, flags: Json, params: OpenParams) -> Settings:
    """The flags only ever take away, and whatever the request chooses beats them."""
    limit = settings
    if not (params.sandbox or params.permissions or (params.config or {}).keys() & KEYS["permissions"]):
        limit = replace(limit, permissions=_flagged(settings, config, flags))
    if "approval_policy" in flags and not params.approval_policy and (policy := config.values.approval_policy):
        limit = replace(limit, approval_policy="on-request" if policy == "on-failure" else policy)
    if "approvals_reviewer" in flags and not params.approvals_reviewer:
        limit = replace(limit, reviewer=config.values.approvals_reviewer)
    return within(settings, limit)


def _flagged(settings: Settings, config: Config, flags: Json) -> Permissions:
    own = settings.permissions
    if flags.keys() & KEYS["permissions"]:
        asked = configured(config, settings.cwd, own.workspace_roots)
        # The mode that it is in already says nothing against its writable roots or its network.
        if asked.profile or asked.policy["type"] != own.policy["type"]:
            return asked
    return with_table(own, config, flags.get("sandbox_workspace_write") or {})


def make_provider(provider_id: str, config: ProviderConfig, values: ConfigValues, source: ConfigSource) -> Provider:
    if config.wire_api != "scripted":
        return Provider(provider_id, config, values, source)
    from appserver.providers.scripted import ScriptedProvider

    return ScriptedProvider(provider_id, config, values, source)


def opening_warnings(config: Config, skills: "SkillsEntry") -> list[str]:
    """Each names a file and its fault. `skills` is what `find_skills` found for this config."""
    warnings = [
        *config.warnings,
        *config.unknown_keys,
        *instruction_warnings(config),
        *roles_of(config).warnings,
        *(f"{error['path']}: {error['message']}" for error in skills["errors"]),
    ]
    return list(dict.fromkeys(map(legible, warnings)))
