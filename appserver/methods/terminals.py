"""The commands of a thread: one that its user types, and those that are left running."""

from appserver.methods.call import Call
from appserver.methods.paging import by_offset
from appserver.protocol.base import Empty, ThreadParams
from appserver.protocol.command_exec import (
    ShellCommandParams,
    Terminal,
    TerminalListParams,
    TerminalListResponse,
    TerminateParams,
    TerminateResponse,
)
from appserver.protocol.errors import RpcError
from appserver.support.tasks import gather
from appserver.threads.user_shell import run_for_user
from appserver.tools.shell.session import Session


async def shell_command(call: Call, params: ShellCommandParams) -> Empty:
    thread = call.manager.get(params.thread_id)
    if not params.command.strip():
        raise RpcError("command must not be empty")
    if "\0" in params.command:
        raise RpcError("command must not hold a NUL character")
    await run_for_user(thread, params.command.strip(), params.timeout_ms)
    return {}


async def list_terminals(call: Call, params: TerminalListParams) -> TerminalListResponse:
    terminals: list[Terminal] = [
        {"processId": key, "itemId": s.item["id"], "command": s.script, "cwd": s.item["cwd"]}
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


def _live(call: Call, params: ThreadParams) -> dict[str, Session]:
    sessions = call.manager.get(params.thread_id).state.tool_state.sessions
    return {str(key): session for key, session in sorted(sessions.items()) if not session.exited.is_set()}
