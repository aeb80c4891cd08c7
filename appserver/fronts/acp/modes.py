"""Modes: each is a sandbox and a way to approve. The ids are the Node adapter's, so saved settings carry over."""

from typing import NamedTuple

from appserver.config.layers import Config
from appserver.config.permissions import from_mode
from appserver.config.settings import opening_settings
from appserver.protocol.policies import SandboxMode
from appserver.protocol.threads import OpenParams
from appserver.support.jsons import Json

CONFIGURED = "configured"


class SessionMode(NamedTuple):
    """A mode, and the params of `thread/settings/update` that put a thread into it."""

    id: str
    name: str
    description: str
    settings: Json


def session_modes(config: Config, opened: Json, added: list[str]) -> tuple[dict[str, SessionMode], str]:
    """The modes on offer by id, and the one that a thread which has just been opened is in."""

    def settings(sandbox: SandboxMode, approval: str = "on-request", reviewer: str = "user") -> Json:
        policy = from_mode(sandbox, config).policy
        return {"sandboxPolicy": policy, "approvalPolicy": approval, "approvalsReviewer": reviewer}

    modes = [
        SessionMode("read-only", "Read only", "Asks before it changes anything", settings("read-only")),
        SessionMode(
            "workspace-write", "Workspace", "Edits the workspace, and asks to do more", settings("workspace-write")
        ),
        SessionMode(
            "agent",
            "Agent",
            "Edits the workspace, and a model judges requests to do more",
            settings("workspace-write", reviewer="auto_review"),
        ),
        SessionMode(
            "agent-full-access", "Full access", "No sandbox, and never asks", settings("danger-full-access", "never")
        ),
    ]
    policy = opened["sandbox"]
    if "writableRoots" in policy:  # Added folders must not become part of a mode, which would store them for good.
        policy = policy | {"writableRoots": [root for root in policy["writableRoots"] if root not in added]}
    current = _settings_of(opened | {"sandboxPolicy": policy})
    # A thread that left the configured policy in an earlier life can still go back to it.
    usual = _settings_of(dict(opening_settings(config, OpenParams(), {}).to_wire()))
    if other := next((own for own in (current, usual) if not _find(modes, own)), None):
        modes.append(SessionMode(CONFIGURED, "Configured", "Your own sandbox and approval policy", other))
    return {mode.id: mode for mode in modes}, _find(modes, current) or CONFIGURED


def _settings_of(shown: Json) -> Json:
    approvals = {key: shown[key] for key in ("approvalPolicy", "approvalsReviewer")}
    profile = shown["activePermissionProfile"]
    if profile and not profile["id"].startswith(":"):  # The user's own profile holds more than its policy shows.
        return approvals | {"permissions": profile["id"]}
    return approvals | {"sandboxPolicy": shown["sandboxPolicy"]}


def _find(modes: list[SessionMode], settings: Json) -> str | None:
    return next((mode.id for mode in modes if _essence(mode.settings) == _essence(settings)), None)


def _essence(settings: Json) -> tuple[object, ...]:
    """What tells modes apart. Writable roots do not, and nor does the reviewer where nobody is ever asked."""
    sandbox = settings.get("permissions") or settings["sandboxPolicy"]["type"]
    approval = settings["approvalPolicy"]
    return sandbox, approval, approval == "never" or settings["approvalsReviewer"] == "user"
