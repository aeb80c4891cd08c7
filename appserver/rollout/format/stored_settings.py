"""Settings, to and from the records that the reference restores them from."""

from dataclasses import replace
from typing import get_args

from appserver.config.permissions import PROTECTED, Permissions, from_policy
from appserver.config.settings import Settings
from appserver.protocol.policies import ApprovalsReviewer, Personality, ReasoningSummary
from appserver.rollout.format.casing import snake, snake_keys
from appserver.rollout.format.records import Record, event
from appserver.rollout.format.shapes import folder_or_none, text_or_none
from appserver.support.jsons import Json, without_nulls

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
    stored = {name: getattr(settings, field) for field, name in NAMES.items()} | {
        "approval_policy": settings.approval_policy,
        "permission_profile": _store_permissions(settings.permissions, settings.cwd),
        "active_permission_profile": settings.permissions.profile,
        "collaboration_mode": settings.collaboration_mode,
    }
    return event("thread_settings_applied", thread_id=thread_id, thread_settings=without_nulls(stored))


def turn_context_record(turn_id: str, root_id: str, settings: Settings) -> Record:
    policy = settings.permissions.policy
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
    required = {field: fields.pop(field) for field in ("model", "provider", "cwd", "reviewer")}
    required |= {
        "approval_policy": _approval_policy(stored["approval_policy"]),
        "permissions": _load_permissions(stored),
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


def _store_permissions(permissions: Permissions, cwd: str) -> Json:
    policy = permissions.policy
    if policy["type"] == "dangerFullAccess":
        return {"type": "disabled"}
    if policy["type"] == "externalSandbox":
        return {"type": "external", "network": policy.get("networkAccess", "restricted")}
    specials = {"root": "read"}
    paths = dict(permissions.paths)
    if policy["type"] == "workspaceWrite":
        roots = [cwd, *policy["writableRoots"]]
        protected = {f"{root}/{name}": "read" for root in roots for name in PROTECTED}
        paths = dict.fromkeys(roots, "write") | protected | paths
        specials |= {} if policy["excludeSlashTmp"] else {"slash_tmp": "write"}
        specials |= {} if policy["excludeTmpdirEnvVar"] else {"tmpdir": "write"}
    entries = [{"path": {"type": "special", "value": {"kind": kind}}, "access": how} for kind, how in specials.items()]
    for path, how in paths.items():
        optional = {"missing_path_behavior": "skip"} if how == "read" else {}
        entries.append({"path": {"type": "path", "path": path}, "access": how, **optional})
    network = "enabled" if permissions.network else "restricted"
    return {"type": "managed", "file_system": {"type": "restricted", "entries": entries}, "network": network}


def _load_permissions(settings: Json) -> Permissions | None:
    """None if it is a kind that we cannot enforce, which leaves the choice to the configuration."""
    stored = settings["permission_profile"]
    active = settings.get("active_permission_profile")
    if stored["type"] == "disabled":
        permissions = Permissions({"type": "dangerFullAccess"})
    elif stored["type"] == "external":
        permissions = Permissions({"type": "externalSandbox", "networkAccess": stored["network"]})
    elif not (managed := _load_managed(stored, settings["cwd"])):
        return None
    else:
        permissions = managed
    return replace(permissions, profile=active and {"id": active["id"], "extends": active.get("extends")})


def _load_managed(stored: Json, cwd: str) -> Permissions | None:
    paths, specials = {}, {}
    for entry in stored["file_system"].get("entries", ()):
        match entry["path"]:
            case {"type": "path", "path": str(path)} if path.startswith("/"):
                paths[path] = entry["access"]
            case {"type": "special", "value": {"kind": kind}} if entry["access"] != "deny":
                specials[kind] = entry["access"]
            case _:
                return None
    network = stored["network"] == "enabled"
    if paths.get(cwd) != "write":
        return replace(from_policy({"type": "readOnly", "networkAccess": network}), paths=tuple(paths.items()))
    roots = [path for path, how in paths.items() if how == "write"]
    implied = {*roots, *(f"{root}/{name}" for root in roots for name in PROTECTED)}
    return Permissions(
        {
            "type": "workspaceWrite",
            "writableRoots": [root for root in roots if root != cwd],
            "networkAccess": network,
            "excludeTmpdirEnvVar": specials.get("tmpdir") != "write",
            "excludeSlashTmp": specials.get("slash_tmp") != "write",
        },
        paths=tuple((path, how) for path, how in paths.items() if path not in implied or how == "deny"),
    )
