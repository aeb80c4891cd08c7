"""A thread's settings: the part of its configuration that clients change, and that is stored with it."""

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

from appserver.config import permissions
from appserver.config.built_in_providers import default_model
from appserver.config.caller import Caller
from appserver.config.environments import LOCAL, NONE, Environments
from appserver.config.layers import Config, ConfigSource, expand
from appserver.config.permission_profiles import configured, from_profile, with_limits
from appserver.config.permissions import Permissions, WorkspaceRoots
from appserver.protocol.errors import RpcError
from appserver.protocol.policies import (
    ApprovalPolicy,
    ApprovalsReviewer,
    CollaborationMode,
    EnvironmentParams,
    Personality,
    ReasoningSummary,
    SandboxPolicy,
)
from appserver.protocol.threads import OpenParams, ThreadSettings, ThreadStartParams
from appserver.protocol.turns import SettingsUpdateParams, TurnStartParams
from appserver.support.jsons import Json, without_nulls
from appserver.support.text import legible

# The config keys that feed each setting. Given in a request's `config`, they beat what a thread has stored.
KEYS = {
    "model": ("model",),
    "provider": ("model_provider",),
    "effort": ("model_reasoning_effort",),
    "summary": ("model_reasoning_summary",),
    "service_tier": ("service_tier",),
    "approval_policy": ("approval_policy",),
    "reviewer": ("approvals_reviewer",),
    "permissions": ("sandbox_mode", "default_permissions"),
}


@dataclass(frozen=True)
class Settings:
    """What a thread's next turn runs with."""

    model: str
    provider: str
    cwd: str
    approval_policy: ApprovalPolicy
    reviewer: ApprovalsReviewer
    permissions: Permissions
    effort: str | None = None
    summary: ReasoningSummary | None = None
    service_tier: str | None = None
    personality: Personality | None = None
    mode: Literal["plan", "default"] = "default"
    mode_instructions: str | None = None
    has_environment: bool = True  # False after `environments: []`: no tool may touch any machine.
    environment: str | None = None  # The id of its machine. None is this one, where that was the default.
    restrictions: Json | None = None  # From the `config` of its requests. See `stored_restrictions.py`.

    def __post_init__(self) -> None:
        if self.service_tier == "fast":  # Its name in menus and config files. The API knows only the other.
            object.__setattr__(self, "service_tier", "priority")

    @property
    def remote(self) -> str | None:
        """The id of the executor on which `cwd` is, if it is not on this machine."""
        return None if self.environment == LOCAL else self.environment

    @property
    def workspace_roots(self) -> list[str]:
        """As clients are told them. Unless a client has named the roots, they include the configured ones."""
        own = self.permissions
        if not self.has_environment:
            return []
        if own.workspace_roots is None and not own.profile and own.policy["type"] == "workspaceWrite":
            return list(dict.fromkeys([self.cwd, *own.policy["writableRoots"]]))
        return list(own.workspace(self.cwd))

    @property
    def sandbox_policy(self) -> SandboxPolicy:
        """As clients are told it, with the workspace roots other than cwd among the writable roots."""
        policy = self.permissions.policy
        if policy["type"] != "workspaceWrite":
            return policy
        others = [root for root in self.permissions.workspace(self.cwd) if root != self.cwd]
        return {**policy, "writableRoots": list(dict.fromkeys([*others, *policy["writableRoots"]]))}

    @property
    def collaboration_mode(self) -> CollaborationMode:
        return {
            "mode": self.mode,
            "settings": {
                "model": self.model,
                "reasoning_effort": self.effort,
                "developer_instructions": self.mode_instructions,
            },
        }

    def to_wire(self) -> ThreadSettings:
        return {
            "model": self.model,
            "modelProvider": self.provider,
            "effort": self.effort,
            "summary": self.summary,
            "serviceTier": self.service_tier,
            "personality": self.personality,
            "collaborationMode": self.collaboration_mode,
            "cwd": self.cwd,
            "approvalPolicy": self.approval_policy,
            "approvalsReviewer": self.reviewer,
            "sandboxPolicy": self.sandbox_policy,
            "activePermissionProfile": self.permissions.profile,
        }

    def updated(self, params: SettingsUpdateParams, config: Config) -> "Settings":
        cwd = absolute_cwd(requested_cwd(params) or self.cwd, config.caller)
        changes = _common(params) | without_nulls({"effort": params.effort, "summary": params.summary})
        if params.environments is not None:
            changes |= chosen_environment(config.source, params, vars(self))
        chosen = _updated_permissions(self.permissions, self.cwd, params, config, cwd)
        if (cwd, chosen) != (self.cwd, self.permissions):
            changes |= {"cwd": cwd, "permissions": chosen}
        if mode := params.collaboration_mode:
            changes |= {
                "mode": mode["mode"],
                "model": mode["settings"]["model"] or self.model,
                "effort": mode["settings"].get("reasoning_effort"),
                "mode_instructions": mode["settings"].get("developer_instructions"),
            }
        return _permitted(replace(self, **changes), config) if changes else self


def opening_settings(config: Config, params: OpenParams, stored: Json) -> Settings:
    """Named params beat the request's `config`, which beats what the thread has stored, which beats the files."""
    values = config.values
    given = expand((params.config or {}).items())
    chosen = {name: value for name, value in stored.items() if given.keys().isdisjoint(KEYS.get(name, ()))}
    provider = params.model_provider or chosen.get("provider") or values.model_provider
    if provider != stored.get("provider", provider) and (usual := usual_model(provider, config)):
        chosen["model"] = values.model if "model" in given else usual  # The stored one means nothing there.
    cwd = absolute_cwd(requested_cwd(params) or str(config.cwd), config.caller)
    chosen |= _common(params) | {"provider": provider, "cwd": cwd}
    chosen |= chosen_environment(config.source, params, stored)
    chosen["permissions"] = _opening_permissions(config, params, given, stored, cwd)
    policy = values.approval_policy or ("untrusted" if config.trust == "untrusted" else "on-request")
    defaults: dict[str, Any] = {
        "model": (values.model if "model" in given else usual_model(provider, config)) or values.model or "",
        "approval_policy": "on-request" if policy == "on-failure" else policy,
        "reviewer": values.approvals_reviewer,
        "effort": values.model_reasoning_effort,
        "summary": values.model_reasoning_summary,
        "service_tier": values.service_tier,
        "personality": values.personality,
    }
    return _permitted(Settings(**defaults | chosen), config)


def chosen_environment(source: ConfigSource, params: OpenParams | SettingsUpdateParams, stored: Json) -> Json:
    """The settings `environment` and `has_environment`. A thread that was on another machine stays there."""
    own, named = stored.get("environment"), _environment(params)
    if not named and (_environments(params) == [] or stored.get("has_environment") is False):
        return {"environment": own, "has_environment": False}
    allowed = Environments.read(source)
    if named:
        allowed.require(wanted := named["environmentId"])
        return {"environment": None if wanted == allowed.default == LOCAL else wanted, "has_environment": True}
    if own or "has_environment" in stored:  # Only a loaded thread says that it has one.
        return {"environment": own, "has_environment": own not in (None, LOCAL) or allowed.has_local}
    if allowed.default in (LOCAL, NONE) or "environment" in stored:  # The last is a thread that began here.
        return {"environment": None, "has_environment": allowed.has_local and allowed.default != NONE}
    return {"environment": allowed.default, "has_environment": True}


def requested_cwd(params: OpenParams | SettingsUpdateParams) -> str | None:
    """Tools work in their environment's folder, so that one beats the `cwd` param."""
    environment = _environment(params)
    return environment["cwd"] if environment else params.cwd


def absolute_cwd(cwd: str, caller: Caller) -> str:
    if "\0" in cwd:
        raise RpcError("Invalid request: `cwd` holds a NUL character")
    if not (os.path.isabs(cwd) or os.path.isdir(caller.cwd)):
        raise RpcError("the server's working folder no longer exists; give an absolute `cwd`")
    cwd = os.path.normpath(os.path.join(caller.cwd, cwd))
    if legible(cwd) != cwd:
        raise RpcError("the name of the working folder is not UTF-8; give another `cwd`")
    return cwd


def _permitted(settings: Settings, config: Config) -> Settings:
    """Raises RpcError for what the administrator's requirements rule out."""
    if config.requirements:
        config.requirements.check(settings.approval_policy, settings.reviewer, settings.provider)
    permissions.check_required(settings.permissions, config)
    return settings


def _environments(params: OpenParams | SettingsUpdateParams) -> list[EnvironmentParams] | None:
    return params.environments if isinstance(params, ThreadStartParams | SettingsUpdateParams) else None


def _environment(params: OpenParams | SettingsUpdateParams) -> EnvironmentParams | None:
    environments = _environments(params) or []
    if len({environment["environmentId"] for environment in environments}) < len(environments):
        raise RpcError("duplicate turn environment id")
    if len(environments) > 1:
        raise RpcError("a thread works in one environment at a time, so `environments` takes at most one")
    return environments[0] if environments else None


def _workspace_roots(
    params: OpenParams | SettingsUpdateParams, cwd: str, before: Permissions | None, old_cwd: str
) -> WorkspaceRoots:
    roots = params.runtime_workspace_roots if isinstance(params, OpenParams | TurnStartParams) else None
    if environment := _environment(params):
        if (own := environment.get("runtimeWorkspaceRoots")) is not None:
            roots = own
    elif roots is None and before:
        roots = [cwd if root == old_cwd else root for root in before.workspace(old_cwd)]
    if roots is None or set(roots) == {cwd}:
        return None
    return tuple(dict.fromkeys(roots))


def _updated_permissions(
    before: Permissions, old_cwd: str, params: SettingsUpdateParams, config: Config, cwd: str
) -> Permissions:
    roots = _workspace_roots(params, cwd, before, old_cwd)
    if params.sandbox_policy:
        _refuse_both(params.permissions, "sandboxPolicy")
    if params.permissions:
        return from_profile(params.permissions, config, cwd, roots)
    if (cwd, roots) != (old_cwd, before.workspace_roots):
        before = _moved(before, old_cwd, config, cwd, roots)
    if params.sandbox_policy:
        chosen = replace(permissions.from_policy(params.sandbox_policy), workspace_roots=roots)
        return with_limits(chosen, before, config, cwd)
    return before


def _opening_permissions(config: Config, params: OpenParams, given: Json, stored: Json, cwd: str) -> Permissions:
    """`given` is the request's `config`, as tables."""
    before: Permissions | None = stored.get("permissions")
    old_cwd = stored.get("cwd", cwd)
    roots = _workspace_roots(params, cwd, before, old_cwd)
    if params.sandbox:
        _refuse_both(params.permissions, "sandbox")
    if params.permissions:
        return from_profile(params.permissions, config, cwd, roots)
    if before and ((cwd, roots) != (old_cwd, before.workspace_roots) or "permissions" in given):
        before = _moved(before, old_cwd, config, cwd, roots)
    if params.sandbox:
        chosen = replace(permissions.from_mode(params.sandbox, config), workspace_roots=roots)
    elif not before or given.keys() & KEYS["permissions"]:
        chosen = configured(config, cwd, roots)
    elif before.unenforceable:
        raise RpcError(
            f"This chat was stored with a restriction that cannot be enforced here: {before.unenforceable}. "
            "Open it with a `sandbox` or `permissions` of your choice."
        )
    else:
        table = given.get("sandbox_workspace_write")
        return permissions.with_table(before, config, table) if table else before
    return with_limits(chosen, before, config, cwd)


def _moved(before: Permissions, old_cwd: str, config: Config, cwd: str, roots: WorkspaceRoots) -> Permissions:
    """The relative paths of a profile follow the thread to its new folders, even if the profile is gone."""
    name = before.profile["id"] if before.profile else ""
    if name in config.values.permissions:
        return from_profile(name, config, cwd, roots)
    after = replace(before, workspace_roots=roots)
    return permissions.carried_over(after, [old_cwd, *before.workspace(old_cwd)], [cwd, *after.workspace(cwd)])


def usual_model(provider: str, config: Config) -> str | None:
    return (config.values.model if provider == config.values.model_provider else None) or default_model(provider)


def _common(params: OpenParams | SettingsUpdateParams) -> Json:
    changes = without_nulls(
        {
            "model": params.model or None,
            "personality": params.personality,
            "approval_policy": params.approval_policy,
            "reviewer": params.approvals_reviewer,
        }
    )
    if "service_tier" in params.model_fields_set:  # Here null means something: back to the default tier.
        changes["service_tier"] = params.service_tier
    return changes


def _refuse_both(profile: str | None, other: str) -> None:
    if profile:
        raise RpcError(f"`permissions` cannot be combined with `{other}`")
