"""Looking after stored threads: archiving, deleting, naming and marking them."""

from appserver.config.git_info import without_credentials
from appserver.methods.call import Call
from appserver.protocol.base import Empty, ThreadParams
from appserver.protocol.errors import RpcError
from appserver.protocol.history import (
    DeleteParams,
    MetadataParams,
    NameParams,
    ReadState,
    ReadStateParams,
    ReadStateResponse,
)
from appserver.protocol.threads import ThreadResponse
from appserver.rollout.format.records import Record
from appserver.support.clock import new_id
from appserver.threads import rename_archive_delete
from appserver.threads.manager import check_id

MAX_NAME = 4000


async def archive(call: Call, params: ThreadParams) -> Empty:
    await _with_sub_agents(
        call, rename_archive_delete.archive, check_id(params.thread_id, "session"), "thread/archived"
    )
    return {}


async def unarchive(call: Call, params: ThreadParams) -> ThreadResponse:
    await _with_sub_agents(
        call, rename_archive_delete.unarchive, check_id(params.thread_id, "session"), "thread/unarchived"
    )
    return {"thread": call.manager.describe(await call.manager.view(params.thread_id))}


async def delete(call: Call, params: DeleteParams) -> Empty:
    await _with_sub_agents(call, rename_archive_delete.delete, check_id(params.thread_id), "thread/deleted")
    return {}


async def set_name(call: Call, params: NameParams) -> Empty:
    thread_id, name = check_id(params.thread_id), params.name.strip()
    if not 0 < len(name) <= MAX_NAME:
        raise RpcError(f"thread name must not be {f'over {MAX_NAME} characters' if name else 'empty'}")
    await rename_archive_delete.rename(call.manager, thread_id, name)
    call.then_broadcast("thread/name/updated", threadId=thread_id, threadName=name)
    return {}


async def update_metadata(call: Call, params: MetadataParams) -> ThreadResponse:
    if params.project_id:
        raise RpcError(f"project not found: {params.project_id[:80]}")
    if params.git_info is None and params.project_id is None and params.daybreak_enabled is None:
        raise RpcError("thread metadata update must include at least one field")
    if params.git_info == {}:
        raise RpcError("gitInfo must include at least one field")
    changes = {key: value and str(value).strip() for key, value in (params.git_info or {}).items()}
    if blank := next((key for key, value in changes.items() if value == ""), None):
        raise RpcError(f"gitInfo.{blank} must not be empty")
    if origin := changes.get("originUrl"):
        changes["originUrl"] = without_credentials(str(origin))
    async with call.manager.writing(params.thread_id) as writer:
        if writer.rollout.ephemeral:
            raise RpcError(f"ephemeral thread does not support metadata updates: {params.thread_id}")
        git = {"sha": None, "branch": None, "originUrl": None, **(writer.rollout.fold.git or {}), **changes}
        if changes:
            await writer.commit(Record("appserver_git", {"git": git if any(git.values()) else None}))
    return {"thread": call.manager.describe(writer.rollout)}


async def update_read_state(call: Call, params: ReadStateParams) -> ReadStateResponse:
    async with call.manager.writing(params.thread_id) as writer:
        if not writer.rollout.stored:
            raise RpcError("thread read state unavailable")
        if (current := writer.rollout.fold.read_state)["revision"] != params.expected_revision:
            raise RpcError("read state changed", data={"reason": "readStateConflict", "readState": current})
        unread = params.operation["type"] == "unread"
        state: ReadState = {"firstUnread": {"type": "threadStart"} if unread else None, "revision": new_id()}
        await writer.commit(Record("appserver_read_state", {**state}))
    call.then_broadcast("thread/readState/changed", threadId=params.thread_id, readState=state)
    return {"readState": state}


async def _with_sub_agents(call: Call, action: rename_archive_delete.Action, thread_id: str, notification: str) -> None:
    for done in await rename_archive_delete.with_sub_agents(call.manager, action, thread_id):
        call.then_broadcast(notification, threadId=done)
