"""The life of `appserver acp`: the editor on stdio, the core in this process, and one response to each request."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace
from functools import partial
from signal import Signals
from typing import Any

from appserver import __version__
from appserver.client.connection.link import Link
from appserver.client.connection.process import ServerExited
from appserver.config.layers import ConfigSource
from appserver.fronts.acp import params
from appserver.fronts.acp.agent import AcpAgent
from appserver.fronts.acp.backend import Backend
from appserver.fronts.acp.editor import Editor, EditorStdio
from appserver.fronts.acp.greeting import EditorAbilities, introduction
from appserver.fronts.acp.routing import Router
from appserver.fronts.in_process_server import InProcess
from appserver.fronts.signals import WindDown
from appserver.methods.server_lifecycle import AFTER_SIGNAL
from appserver.protocol.base import Params
from appserver.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, RpcError
from appserver.rpc.connection import Connection
from appserver.rpc.early_stdio import Handover
from appserver.rpc.messages import Notification, RpcRequest
from appserver.support.jsons import Json
from appserver.support.log import log, unblocked_stderr
from appserver.support.tasks import task_group
from appserver.threads.manager import Manager

HELLO = {"clientInfo": {"name": "appserver_acp", "version": __version__}, "capabilities": {"experimentalApi": True}}

METHODS: dict[str, tuple[type[Params], Callable[[AcpAgent, Any], Awaitable[Json]]]] = {
    "authenticate": (params.AuthChoice, AcpAgent.authenticate),
    "session/new": (params.Workplace, AcpAgent.new),
    "session/load": (params.Reopening, AcpAgent.load),
    "session/resume": (params.Reopening, AcpAgent.resume),
    "session/fork": (params.Reopening, AcpAgent.fork),
    "session/list": (params.SessionFilter, AcpAgent.list_sessions),
    "session/set_title": (params.TitleChoice, AcpAgent.set_title),
    "session/close": (params.SessionRef, AcpAgent.close),
    "session/delete": (params.SessionRef, AcpAgent.delete),
    "session/prompt": (params.PromptBlocks, AcpAgent.prompt),
    "session/cancel": (params.SessionRef, AcpAgent.cancel),
    "session/set_mode": (params.ModeChoice, AcpAgent.set_mode),
    "session/set_config_option": (params.OptionChoice, AcpAgent.set_option),
}


async def serve(
    source: ConfigSource,
    handover: Handover,
    abilities: EditorAbilities,
    manager: Manager | None = None,
    signals: AsyncIterator[Signals] | None = None,
) -> None:
    """In the daemon, `manager` is its core, and `signals` are those that the editor sends to its own process."""
    stdio = EditorStdio(handover)
    connection = Connection(stdio, hung_up=stdio.hung_up)
    editor = Editor(connection, abilities)
    # The editor's files can be reached only from the process that has its stdio.
    source = replace(source, caller=replace(source.caller, may_use_daemon=False))
    core = InProcess(source, manager=manager, room=connection.room, editor_files=editor.files)
    with stdio.non_blocking(), contextlib.nullcontext() if manager else unblocked_stderr():
        async with WindDown(core, connection.stop_reading).listening(signals), task_group() as writer:
            writer.start_soon(connection.write)
            try:
                await _converse(editor, stdio, core, source)
            finally:
                connection.finish(AFTER_SIGNAL / 4)


async def _converse(editor: Editor, stdio: EditorStdio, core: InProcess, source: ConfigSource) -> None:
    """Serve the editor's requests until they end, and return once the core has stopped."""
    backend = Backend(Link(core), source)
    router = Router(backend)
    async with task_group() as tasks:
        agent = AcpAgent(editor, backend, router, tasks)
        tasks.start_soon(backend.link.run)
        tasks.start_soon(router.run, agent.refresh_skills)
        tasks.start_soon(_cancel_at_end, editor, stdio, agent, core)
        backend.link.call("initialize", HELLO)
        try:
            await editor.connection.read(partial(_answer, agent, editor), editor.hear, partial(_heed, agent))
        finally:
            stdio.ended.set()
            core.close()


async def _cancel_at_end(editor: Editor, stdio: EditorStdio, agent: AcpAgent, core: InProcess) -> None:
    """Other requests get time to finish after the end of stdin, but no turn goes on without its editor."""
    await stdio.ended.wait()
    core.stop_waiting_for_room()
    agent.cancel_all()
    editor.note_gone()


async def _answer(agent: AcpAgent, editor: Editor, request: RpcRequest) -> None:
    """The only place where an exception becomes an error."""
    outcome: Json | RpcError = RpcError(f"{request.method} was cut off: the agent is stopping", INTERNAL_ERROR)
    try:
        if request.method == "initialize":
            editor.abilities = EditorAbilities.parse(request.params)
            outcome = introduction(editor.abilities)
        else:
            outcome = await _handle(agent, request)
    except RpcError as error:
        outcome = error
    except ServerExited:
        pass
    except Exception as error:
        log("error", "a request failed", method=request.method, exc_info=True)
        outcome = RpcError(f"{request.method} failed: {error}", INTERNAL_ERROR)
    finally:
        editor.connection.respond(request.id, outcome)


async def _heed(agent: AcpAgent, notification: Notification) -> None:
    if notification.method == "session/cancel":
        with contextlib.suppress(RpcError):  # A notification cannot be refused.
            await _handle(agent, notification)


async def _handle(agent: AcpAgent, message: RpcRequest | Notification) -> Json:
    if message.method not in METHODS:
        raise RpcError(f"method not found: `{message.method[:200]}`", METHOD_NOT_FOUND)
    model, handler = METHODS[message.method]
    try:
        parsed = model.parse(message.params)
    except RpcError as error:
        raise RpcError(error.message.replace("Invalid request", "Invalid params", 1), INVALID_PARAMS) from None
    return await handler(agent, parsed)
