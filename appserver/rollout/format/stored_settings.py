"""Settings, to and from the records that the reference restores them from."""

from typing import get_args

from appserver.config.thread_settings import Settings
from appserver.protocol.policies import ApprovalsReviewer, Personality, ReasoningSummary
from appserver.rollout.format.records import Record, event
from appserver.rollout.format.shapes import folder_or_none, text_or_none
from appserver.rollout.format.stored_permissions import load_permissions, store_permissions
from appserver.support.jsons import Json, without_nulls
from appserver.support.text import snake, snake_keys

# Each setting that is stored as it is, under the name that it has there.
NAMES = {
    "model": "model",
    "provider": "model_provider_id",
    "cwd": "cwd",
    "reviewer": "approvals_reviewer",
    "effort": "reasoning_effort",
    "summary": "reasoning_summary",
    "service_tier": "service_tier",
    "personality": "personality",
}
_CHOICES = {"reviewer": ApprovalsReviewer, "summary": ReasoningSummary, "personality": Personality}


def settings_record(thread_id: str, settings: Settings) -> Record:
    stored: Json = {name: getattr(settings, field) for field, name in NAMES.items()} | {
        "approval_policy": settings.approval_policy,
        **store_permissions(settings.permissions, settings.cwd),
        "collaboration_mode": settings.collaboration_mode,
        # An earlier release takes any list here for no environment, and so runs nothing on the wrong machine.
        "appserver_environments": settings.remote and [settings.remote] if settings.has_environment else [],
        "appserver_environment": settings.environment,
        "appserver_restrictions": settings.restrictions,
    }
    return event("thread_settings_applied", thread_id=thread_id, thread_settings=without_nulls(stored))


def turn_context_record(turn_id: str, root_id: str, settings: Settings) -> Record:
    policy = settings.sandbox_policy
    kind = snake(policy["type"]).replace("_", "-")
    stored = {
        "turn_id": turn_id,
        "root_turn_id": root_id,
        "cwd": settings.cwd,
        "approval_policy": settings.approval_policy,
        "sandbox_policy": snake_keys(dict(policy)) | {"type": kind},
        "model": settings.model,
        "effort": settings.effort,
        "summary": settings.summary or "auto",
    }
    return Record("turn_context", without_nulls(stored))


def load_settings(stored: Json) -> Json:
    """Fields of `Settings`, from the `thread_settings` of a record."""
    mode = stored["collaboration_mode"]
    fields: Json = {field: _setting(field, stored.get(name)) for field, name in NAMES.items()}
    environment = text_or_none(stored.get("appserver_environment"))
    is_remote = environment and stored.get("appserver_environments") == [environment]
    required = {field: fields.pop(field) for field in ("model", "provider", "cwd", "reviewer")}
    required |= {
        "approval_policy": _approval_policy(stored["approval_policy"]),
        "permissions": load_permissions(stored),
        "has_environment": False if "appserver_environments" in stored and not is_remote else None,
        "environment": environment,
        "restrictions": dict(stored["appserver_restrictions"]) if "appserver_restrictions" in stored else None,
    }
    instructions = text_or_none(mode["settings"].get("developer_instructions"))
    plan = mode["mode"] == "plan"
    return fields | without_nulls(required) | {"mode": "plan" if plan else "default", "mode_instructions": instructions}


def load_turn_context(stored: Json) -> Json:
    fields = {field: _setting(field, stored.get(field)) for field in ("model", "effort", "cwd")}
    return without_nulls(fields | {"approval_policy": _approval_policy(stored["approval_policy"])})


def _setting(field: str, stored: object) -> str | None:
    """None for a value that cannot be used, which leaves the choice to the configuration."""
    if field in _CHOICES and stored not in get_args(_CHOICES[field]):
        return None
    return folder_or_none(stored) if field == "cwd" else text_or_none(stored)


def _approval_policy(stored: object) -> object:
    match stored:
        case "never" | "untrusted":
            return stored
        case {"granular": {"sandbox_approval": bool(), "rules": bool(), "mcp_elicitations": bool()}}:
            return stored
    return "on-request"
