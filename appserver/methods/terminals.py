"""The commands that a thread's model has left running."""

from typing import TYPE_CHECKING

from appserver.methods.call import Call
from appserver.methods.paging import by_offset
from appserver.protocol.base import Empty, ThreadParams
from appserver.protocol.commands import (
    Terminal,
    TerminalListParams,
    TerminalListResponse,
    TerminateParams,
    TerminateResponse,
)
from appserver.support.tasks import gather

if TYPE_CHECKING:
    from appserver.tools.shell.session import Session


async def list_terminals(call: Call, params: TerminalListParams) -> TerminalListResponse:
    terminals: list[Terminal] = [
        {"processId": key, "itemId": s.item["id"], "command": str(s.call.arguments["cmd"]), "cwd": s.item["cwd"]}
        for key, s in _live(call, params).items()
    ]
    page, cursor = by_offset(terminals, params)
    return {"data": page, "nextCursor": cursor}


async def terminate(call: Call, params: TerminateParams) -> TerminateResponse:
    if session := _live(call, params).get(params.process_id):
        await session.kill()
    return {"terminated": session is not None}


async def clean(call: Call, params: ThreadParams) -> Empty:
    await gather(lambda session: session.kill(), _live(call, params).values())
    return {}


def _live(call: Call, params: ThreadParams) -> dict[str, "Session"]:
    sessions = call.manager.get(params.thread_id).toolkit.sessions
    return {str(key): session for key, session in sorted(sessions.items()) if not session.exited.is_set()}
