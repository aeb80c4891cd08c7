"""A thread's settings: the part of its configuration that clients change, and that is stored with it."""

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

from appserver.config import permissions
from appserver.config.layers import Config
from appserver.config.permissions import Permissions
from appserver.config.providers import default_model
from appserver.protocol.errors import RpcError
from appserver.protocol.policies import (
    ApprovalPolicy,
    ApprovalsReviewer,
    CollaborationMode,
    Personality,
    ReasoningSummary,
)
from appserver.protocol.threads import OpenParams, ThreadSettings
from appserver.protocol.turns import SettingsUpdateParams
from appserver.support.jsons import Json, without_nulls

# The config keys that feed each setting. Given in a request's `config`, they beat what a thread has stored.
KEYS = {
    "model": ("model",),
    "provider": ("model_provider",),
    "effort": ("model_reasoning_effort",),
    "summary": ("model_reasoning_summary",),
    "service_tier": ("service_tier",),
    "approval_policy": ("approval_policy",),
    "reviewer": ("approvals_reviewer",),
    "permissions": ("sandbox_mode", "default_permissions", "sandbox_workspace_write"),
}


@dataclass(frozen=True)
class Settings:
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
            "sandboxPolicy": self.permissions.policy,
            "activePermissionProfile": self.permissions.profile,
        }

    def updated(self, params: SettingsUpdateParams, config: Config) -> "Settings":
        cwd = absolute_cwd(params.cwd) if params.cwd else self.cwd
        changes = _common(params, config, cwd) | without_nulls({"effort": params.effort, "summary": params.summary})
        if cwd != self.cwd:
            changes = {"cwd": cwd, "permissions": permissions.moved(self.permissions, config, cwd)} | changes
        if params.sandbox_policy:
            _refuse_both(params.permissions, "sandboxPolicy")
            changes["permissions"] = permissions.from_policy(params.sandbox_policy)
        if mode := params.collaboration_mode:
            changes |= {
                "mode": mode["mode"],
                "model": mode["settings"]["model"] or self.model,
                "effort": mode["settings"].get("reasoning_effort"),
                "mode_instructions": mode["settings"].get("developer_instructions"),
            }
        return replace(self, **changes) if changes else self


def opening_settings(config: Config, params: OpenParams, stored: Json) -> Settings:
    """Named params beat the request's `config`, which beats what the thread has stored, which beats the files."""
    values = config.values
    given = {key.partition(".")[0] for key in params.config or ()}
    chosen = {name: value for name, value in stored.items() if given.isdisjoint(KEYS.get(name, ()))}
    provider = params.model_provider or chosen.get("provider") or values.model_provider
    if provider != stored.get("provider", provider) and (usual := _usual_model(provider, config)):
        chosen["model"] = values.model if "model" in given else usual  # The stored one means nothing there.
    if (cwd := str(config.cwd)) != stored.get("cwd") and chosen.get("permissions"):
        chosen["permissions"] = permissions.moved(chosen["permissions"], config, cwd)
    chosen |= _common(params, config, cwd) | {"provider": provider, "cwd": cwd}
    if params.sandbox:
        _refuse_both(params.permissions, "sandbox")
        chosen["permissions"] = permissions.from_mode(params.sandbox, config)
    policy = values.approval_policy or ("untrusted" if config.trust == "untrusted" else "on-request")
    defaults: dict[str, Any] = {
        "model": (values.model if "model" in given else _usual_model(provider, config)) or values.model or "",
        "approval_policy": "on-request" if policy == "on-failure" else policy,
        "reviewer": values.approvals_reviewer,
        "permissions": chosen.get("permissions") or permissions.configured(config),
        "effort": values.model_reasoning_effort,
        "summary": values.model_reasoning_summary,
        "service_tier": values.service_tier,
        "personality": values.personality,
    }
    return Settings(**defaults | chosen)


def absolute_cwd(cwd: str) -> str:
    if "\0" in cwd:
        raise RpcError("Invalid request: `cwd` holds a NUL character")
    return os.path.abspath(cwd)


def _usual_model(provider: str, config: Config) -> str | None:
    return (config.values.model if provider == config.values.model_provider else None) or default_model(provider)


def _common(params: OpenParams | SettingsUpdateParams, config: Config, cwd: str) -> Json:
    changes = without_nulls(
        {
            "model": params.model or None,
            "personality": params.personality,
            "approval_policy": params.approval_policy,
            "reviewer": params.approvals_reviewer,
            "permissions": permissions.from_profile(params.permissions, config, cwd) if params.permissions else None,
        }
    )
    if "service_tier" in params.model_fields_set:  # Here null means something: back to the default tier.
        changes["service_tier"] = params.service_tier
    return changes


def _refuse_both(profile: str | None, other: str) -> None:
    if profile:
        raise RpcError(f"`permissions` cannot be combined with `{other}`")
