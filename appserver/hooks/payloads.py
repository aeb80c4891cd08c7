"""The JSON that a hook gets on stdin. Whoever fires an event adds its own part, such as `ToolCall.hook_fields`."""

from appserver.config.caller import Caller
from appserver.config.thread_settings import Settings
from appserver.rollout.format.header import Header
from appserver.support.jsons import Json


def thread_fields(header: Header, settings: Settings, transcript_path: str | None, caller: Caller) -> Json:
    """Every event has these, but for those that it `omits`."""
    fields: Json = {
        "session_id": header.session_id,
        "transcript_path": transcript_path,
        "cwd": settings.cwd,
        "turn_id": None,
        "model": settings.model,
        "permission_mode": "bypassPermissions" if settings.approval_policy == "never" else "default",
    }
    if settings.remote:  # Hooks run here, where that `cwd` means nothing.
        fields |= {"environment_id": settings.remote, "server_cwd": caller.folder}
    if header.parent_id:
        fields |= {"agent_id": header.id, "agent_type": header.spawn.get("agent_role") or "default"}
    return fields
