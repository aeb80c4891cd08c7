"""The executor's life: its connections, and the sessions that they attach to. It has no config, key or store."""

import contextlib
import math
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskGroup

from appserver import PROTOCOL_VERSION
from appserver.config.caller import Caller
from appserver.environment import wire
from appserver.environment.executor.session import Session
from appserver.environment.local import LocalEnvironment
from appserver.protocol.base import validator
from appserver.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from appserver.rpc.connection import Connection
from appserver.rpc.early_stdio import Handover
from appserver.rpc.messages import RpcRequest, encode
from appserver.rpc.stdio import Stdio
from appserver.support.clock import is_thread_id, now_ms
from appserver.support.jsons import Json
from appserver.support.lines import MAX_LINE
from appserver.support.log import log
from appserver.support.tasks import task_group
from appserver.support.text import legible

# Seconds that the session of a thread is kept if that is not durable. Only its own server can come back to it.
FOR_A_REDIAL = 60
FAREWELL_SECONDS = 1


class Executor:
    """The sessions of all servers."""

    def __init__(self, home: Path, caller: Caller, session_seconds: float, tasks: TaskGroup) -> None:
        self._home = home
        self._caller = caller
        self._session_seconds = session_seconds
        self._tasks = tasks
        self._sessions: dict[str, Session] = {}

    async def serve(self, connection: Connection) -> None:
        session: Session | None = None

        async def handle(request: RpcRequest) -> object:
            nonlocal session
            if request.method == "initialize" and not session:
                session = await self._attach(connection, request.params)
                return self._greeting(session)
            if not session or request.method == "initialize":
                raise RpcError("`initialize` must be sent first, and once")
            if request.method == "environment/status":
                return {"status": "ready"}
            if request.method == "environment/info":
                return self._info()
            return await session.serve(request.method, request.params)

        async def answer(request: RpcRequest) -> None:
            try:
                if len(message := encode({"id": request.id, "result": await handle(request)})) > MAX_LINE:
                    raise RpcError(f"the answer would be over {MAX_LINE >> 20} MiB")
                connection.outbox.put(message)
            except Exception as error:
                connection.respond(request.id, _as_refusal(error))

        async with task_group() as writer:
            writer.start_soon(connection.write)
            connection.on_end = lambda: self._detach(session, connection)
            try:
                await connection.read(answer, lambda response: None)
            finally:
                self._detach(session, connection)
                connection.finish(FAREWELL_SECONDS)

    async def _attach(self, connection: Connection, params: Any) -> Session:
        if not isinstance(params, dict):
            raise RpcError("`params` must be an object", INVALID_PARAMS)
        hello = _hello(params.get("appserver"))
        if (wanted := params.get("resumeSessionId")) is not None:
            session = self._sessions.get(str(wanted))
            # A server that was cut off must not take back a session that another has adopted since.
            is_stale = session and hello and not hello.first and (not session.hello or hello.link != session.hello.link)
            if not session or is_stale or session.tasks.cancel_scope.cancel_called:
                raise RpcError(f"unknown session id {str(wanted)[:80]}")
            if session.connection and not hello:
                raise RpcError("the session is attached to another connection", wire.STILL_ATTACHED)
            if session.connection:  # Ours knows better than we do that its old connection is dead.
                session.connection.drop()
            if hello and hello.first:
                session.give_up_snapshots()
            session.hello = hello
        else:
            for earlier in self._superseded(hello):
                earlier.tasks.cancel_scope.cancel()
                await earlier.ended.wait()
            session = Session(self._home, self._caller.for_its_programs, hello)
            await self._tasks.start(self._keep, session)
        session.connection, session.tasks.cancel_scope.deadline = connection, math.inf
        return session

    def _superseded(self, hello: wire.Hello | None) -> list[Session]:
        """The thread has a new server, which has no use for the commands that an earlier one left."""
        if not (hello and hello.first and hello.thread_id):
            return []
        return [
            session
            for session in self._sessions.values()
            if session.hello
            and (session.hello.thread_id, session.hello.environment_id) == (hello.thread_id, hello.environment_id)
        ]

    def _detach(self, session: Session | None, connection: Connection) -> None:
        if session and session.connection is connection:
            brief = session.hello and not session.hello.durable
            seconds = min(self._session_seconds, FOR_A_REDIAL) if brief else self._session_seconds
            session.connection, session.tasks.cancel_scope.deadline = None, anyio.current_time() + seconds

    async def _keep(self, session: Session, task_status: Any) -> None:
        self._sessions[session.id] = session
        try:
            await session.live(task_status)
        except Exception:  # One session's fault must not end the others.
            log("error", "a session failed", exc_info=True)
        finally:
            del self._sessions[session.id]

    def _greeting(self, session: Session) -> Json:
        greeting: Json = {"sessionId": session.id, "environmentInfo": self._info()}
        if session.hello:
            local = LocalEnvironment()
            shells = {name: path for name in ("bash", "zsh", "sh", "dash", "ksh") if (path := local.system_shell(name))}
            welcome = wire.Welcome(self._caller.for_its_programs, shells, local.patch_program, now_ms())
            greeting["appserver"] = {"version": wire.VERSION, **wire.pack(welcome)}
        return greeting

    def _info(self) -> Json:
        shell = LocalEnvironment().shell
        return {
            "shell": {"name": os.path.basename(shell), "path": shell},
            "executorVersion": PROTOCOL_VERSION,
            "cwd": wire.to_uri(self._caller.folder),
            "userHomeDir": wire.to_uri(str(Path.home())),
            "platformOs": "macos" if sys.platform == "darwin" else sys.platform,
            "capabilities": {},
        }


async def serve_stdio(home: Path, caller: Caller, handover: Handover) -> None:
    """Nobody can come back through a pipe, so its end is the session's."""
    transport = Stdio(handover)
    with transport.non_blocking():
        async with _until_signalled(home, caller, 0) as executor:
            await executor.serve(Connection(transport, hung_up=transport.hung_up))


async def serve_sockets(
    home: Path, caller: Caller, session_seconds: float, listening: socket.socket, token: bytes | None
) -> None:
    from appserver.rpc.sockets import accept

    async def is_ready() -> bool:
        return True

    async with _until_signalled(home, caller, session_seconds) as executor:
        await accept(listening, token, executor.serve, is_ready, admits=lambda unix_peer: False)


@contextlib.asynccontextmanager
async def _until_signalled(home: Path, caller: Caller, session_seconds: float) -> AsyncIterator[Executor]:
    async def watch() -> None:
        await anext(signals)
        tasks.cancel_scope.cancel()

    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        async with task_group() as tasks:
            tasks.start_soon(watch)
            yield Executor(home, caller, session_seconds, tasks)
            tasks.cancel_scope.cancel()


def _hello(given: Any) -> wire.Hello | None:
    """None for the reference's server, and for one of ours that speaks another version."""
    if not (isinstance(given, dict) and given.get("version") == wire.VERSION):
        return None
    hello: wire.Hello = validator(wire.Hello).validate_python(given)
    if hello.thread_id and not is_thread_id(hello.thread_id):  # It names a folder.
        raise RpcError("`thread_id` must be a UUID", INVALID_PARAMS)
    return hello


def _as_refusal(error: Exception) -> RpcError:
    if isinstance(error, RpcError):
        return RpcError(legible(error.message), error.code)
    if isinstance(error, OSError):
        code = wire.NOT_FOUND if isinstance(error, FileNotFoundError) else INTERNAL_ERROR
        return RpcError(legible(error.strerror or error), code)
    if isinstance(error, ValueError | LookupError):
        return RpcError(legible(f"invalid params: {str(error)[:500]}"), INVALID_PARAMS)
    log("error", "a request failed", exc_info=True)
    return RpcError(legible(f"internal error: {error!r}"), INTERNAL_ERROR)
