"""The daemon's core: one server, whose callers hand it their stdio."""

import contextlib
import os
import pickle
import signal
import socket
from collections.abc import AsyncIterator, Callable

import anyio

from appserver.config.layers import ConfigSource
from appserver.fronts.acp import serving as acp
from appserver.fronts.acp.greeting import EditorAbilities
from appserver.fronts.daemon_link import Guest, server_wide
from appserver.methods import server_lifecycle
from appserver.rpc import daemon_socket
from appserver.rpc.connection import Connection
from appserver.rpc.early_stdio import Handover
from appserver.rpc.sockets import ACCEPT_PAUSE_SECONDS
from appserver.rpc.stdio import Stdio
from appserver.support import pipes
from appserver.support.log import log
from appserver.support.socket_peer import is_confined_alike
from appserver.support.tasks import in_worker, task_group
from appserver.threads.manager import Manager

REQUEST_SECONDS = 5


async def serve_daemon(
    source: ConfigSource, core: socket.socket, control: socket.socket, on_ready: Callable[[], None]
) -> None:
    """Until a signal. `control` takes WebSocket clients, as the reference's daemon does."""
    own = server_wide(source.caller.variables)
    core.setblocking(False)

    async def greet_guests(manager: Manager) -> None:
        on_ready()
        async with task_group() as guests:
            while True:
                await anyio.wait_readable(core)
                try:
                    guests.start_soon(_greet, manager, own, core.accept()[0])
                except OSError:  # Such as too many open files, which passes when guests leave.
                    await anyio.sleep(ACCEPT_PAUSE_SECONDS)

    await server_lifecycle.serve_sockets(source, control, None, admits=is_confined_alike, also=greet_guests)


async def _greet(manager: Manager, own: object, door: socket.socket) -> None:
    try:
        with contextlib.ExitStack() as stack:
            stack.enter_context(door)
            if not is_confined_alike(door):  # Nothing of its request is read.
                return
            door.settimeout(REQUEST_SECONDS)
            request, files = await in_worker(daemon_socket.receive, door)
            stdio = stack.enter_context(contextlib.ExitStack())
            for file in files[:2]:
                stdio.callback(os.close, file)
            caller = stack.enter_context(socket.socket(fileno=files[2]) if files[2:] else door.dup())
            door.close()
            theirs, guest = pickle.loads(request)
            if theirs != own or manager.draining:
                return
            caller.sendall(daemon_socket.TAKEN)
            caller.setblocking(False)
            status = 1
            try:
                await _serve(manager, guest, Handover(files[0], files[1], b"", None), _signals(caller))
                status = 0
            except anyio.get_cancelled_exc_class():  # The daemon is stopping, as at a signal.
                status = 0
                raise
            finally:
                stdio.close()
                caller.send(bytes([status]))
    except OSError as error:
        log("info", "a caller went away", cause=str(error))
    except Exception:  # One caller's fault must not end the others.
        log("error", "a caller could not be served", exc_info=True)


async def _signals(caller: socket.socket) -> AsyncIterator[signal.Signals]:
    """Those that the caller gets, ending with SIGKILL if it dies."""
    while numbers := await pipes.read(caller.fileno()):
        for number in numbers:
            if number != signal.SIGUSR1:
                yield signal.Signals(number)
    yield signal.SIGKILL


async def _serve(manager: Manager, guest: Guest, handover: Handover, signals: AsyncIterator[signal.Signals]) -> None:
    if guest.protocol == "acp":
        return await acp.serve(guest.source, handover, EditorAbilities(), manager, signals)
    transport = Stdio(handover)
    connection = Connection(transport, hung_up=transport.hung_up)

    async def write() -> None:
        with anyio.CancelScope(shield=True):  # A stop must not cut off the ends of turns. `finish` sets the limit.
            await connection.write()

    async def stop(number: signal.Signals) -> None:
        await server_lifecycle.stop_guest(manager, connection, guest.source, may_drain=number == signal.SIGTERM)

    async def watch() -> None:
        first = await anext(signals)
        watching.start_soon(stop, first)
        if first == signal.SIGTERM:  # Whatever comes next ends the drain.
            await anext(signals)
            await stop(signal.SIGINT)

    with transport.non_blocking():
        async with task_group() as writer:
            writer.start_soon(write)
            try:
                async with task_group() as watching:
                    watching.start_soon(watch)
                    await server_lifecycle.serve_guest(manager, connection, guest.source)
                    watching.cancel_scope.cancel()
            finally:
                connection.finish(server_lifecycle.AFTER_SIGNAL)
