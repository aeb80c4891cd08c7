"""The server's life: serving connections, and stopping in bounded time."""

import contextlib
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from dataclasses import replace
from functools import partial

import anyio

from appserver.config.layers import ConfigError, ConfigSource
from appserver.methods.call import Call, Owned
from appserver.methods.dispatch import answer, handle_unconnected
from appserver.methods.forwarding import read_letters
from appserver.protocol.errors import RpcError
from appserver.rpc.connection import Connection
from appserver.rpc.early_stdio import Handover
from appserver.rpc.messages import Response
from appserver.rpc.stdio import Stdio
from appserver.store.choice import choosing_store
from appserver.support import telemetry
from appserver.support.jsons import Json
from appserver.support.log import log, unblocked_stderr
from appserver.support.tasks import gather, in_worker, task_group
from appserver.support.text import legible
from appserver.threads.durable_upkeep import claim_work, tend
from appserver.threads.manager import Manager
from appserver.threads.skill_watch import watch_skills
from appserver.threads.thread import LoadedThread

# Seconds for hooks and for unread output, once told to stop. Turns are stored however long that takes.
AFTER_EOF = 4.0
AFTER_SIGNAL = 1.2
FOR_LAST_WORDS = 0.3  # Of that, for clients to hear how their turns ended.
CONFIG_SECONDS = 0.2
READY_SECONDS = 2


async def serve_stdio(source: ConfigSource, handover: Handover) -> None:
    transport = Stdio(handover)
    connection = Connection(transport, handover.peer, hung_up=transport.hung_up)
    with transport.non_blocking(), unblocked_stderr():
        async with _until_signalled(source) as (manager, serving):
            manager.tasks.start_soon(connection.write)
            connection.on_end = lambda: hurry(manager, connection.ended_at + AFTER_EOF)
            with serving:
                await serve(manager, connection, source)
            connection.finish(AFTER_EOF)


async def serve_sockets(
    source: ConfigSource,
    listening: socket.socket,
    token: bytes | None,
    admits: Callable[[socket.socket], bool] = lambda peer: True,
    also: Callable[[Manager], Coroutine[None, None, None]] | None = None,
) -> None:
    """`also` runs beside the listener, and is cancelled with it."""
    from appserver.rpc.sockets import accept

    async def write(connection: Connection) -> None:
        with anyio.CancelScope(shield=True):  # A stop must not cut off the ends of turns. `finish` sets the limit.
            await connection.write()

    async def serve_client(connection: Connection) -> None:
        async with anyio.create_task_group() as writer:
            writer.start_soon(write, connection)
            try:
                await serve(manager, connection, source)
            finally:
                connection.finish(FOR_LAST_WORDS if serving.cancel_called else AFTER_SIGNAL)

    with unblocked_stderr():
        async with _until_signalled(source) as (manager, serving):
            with serving:
                async with task_group() as others:
                    if also:
                        others.start_soon(also, manager)
                    await accept(listening, token, serve_client, partial(_is_ready, manager), admits)


@contextlib.asynccontextmanager
async def running(source: ConfigSource) -> AsyncIterator[Manager]:
    """The core. Afterwards every thread is closed."""
    async with (
        telemetry.exporting(),
        source.resources.open(),
        choosing_store(source) as store,
        task_group() as tasks,
        task_group() as chores,
    ):
        manager = Manager(source, store, tasks)
        chores.start_soon(watch_skills, manager)
        chores.start_soon(tend, manager, partial(read_letters, manager, partial(handle_unconnected, manager)))
        try:
            yield manager
        finally:
            chores.cancel_scope.cancel()
            tasks.start_soon(manager.close)


@contextlib.asynccontextmanager
async def _until_signalled(source: ConfigSource) -> AsyncIterator[tuple[Manager, anyio.CancelScope]]:
    """The core, and a scope to serve in that a signal cancels."""
    serving = anyio.CancelScope()

    async def watch_signals() -> None:
        async for number in signals:
            if number == signal.SIGUSR1:
                log("warning", "status", tasks=len(anyio.get_running_tasks()), threads=len(manager.loaded))
                continue
            watcher.start_soon(stop, number == signal.SIGTERM and not manager.draining)

    async def stop(may_drain: bool) -> None:
        if may_drain:
            await _drain(manager)
        manager.interrupt_all()
        hurry(manager, anyio.current_time() + AFTER_SIGNAL)
        await _turns_end(manager.loaded.values, FOR_LAST_WORDS)
        serving.cancel()

    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1) as signals:
        async with task_group() as watcher:
            async with running(source) as manager:
                watcher.start_soon(watch_signals)
                async with task_group() as recovery:
                    recovery.start_soon(_recover, manager)
                    yield manager, serving
                    recovery.cancel_scope.cancel()
            watcher.cancel_scope.cancel()


async def _recover(manager: Manager) -> None:
    with contextlib.suppress(ConfigError):
        if most := await in_worker(manager.source.server_value, "recover_turns"):
            await claim_work(manager, most)


async def _drain(manager: Manager) -> None:
    """Start no more turns, and give those that run as long as `shutdown_drain_secs` says."""
    manager.draining = True
    for turn in filter(None, (thread.turn for thread in manager.loaded.values())):
        turn.hand_over()
    await _turns_end(manager.loaded.values, await _drain_seconds(manager.source))


async def _drain_seconds(source: ConfigSource) -> float:
    with anyio.move_on_after(CONFIG_SECONDS), contextlib.suppress(ConfigError):
        return float(await in_worker(source.server_value, "shutdown_drain_secs", urgent=True))
    return 0


async def _turns_end(threads: Callable[[], Iterable[LoadedThread]], seconds: float) -> None:
    with anyio.move_on_after(seconds):
        while turn := next((thread.turn for thread in threads() if thread.turn), None):
            await turn.ended.wait()


async def _is_ready(manager: Manager) -> bool:
    with anyio.move_on_after(READY_SECONDS), contextlib.suppress(OSError, RpcError):
        await manager.store.check()
        return not manager.draining
    return False


def hurry(manager: Manager, deadline: float) -> None:
    scope = manager.tasks.cancel_scope
    scope.deadline = min(scope.deadline, deadline)
    if store := manager.chosen_store.opened:
        store.hurry(deadline - FOR_LAST_WORDS)


async def serve_guest(manager: Manager, connection: Connection, source: ConfigSource) -> None:
    """For one of many callers of a core. When it goes, what only it had open ends, as if its own server had exited."""

    async def close(thread: LoadedThread) -> None:
        async with thread.lock:
            if not (thread.state.closing or thread.state.audience.listeners or _goes_on_alone(manager, thread)):
                family = [thread, *manager.below(thread.id)]
                _interrupt(family)
                await gather(LoadedThread.close, family)
                thread.state.broadcast("thread/closed")

    try:
        left = await serve(manager, connection, source)
    finally:
        manager.leaving.discard(connection)
        manager.editor_files.pop(source.caller, None)
    with anyio.move_on_after(AFTER_EOF):
        await gather(
            close, [one for one in manager.loaded.values() if one in left or one.config.caller is source.caller]
        )


async def stop_guest(manager: Manager, connection: Connection, source: ConfigSource, may_drain: bool) -> None:
    """One of many callers has had a signal. It hears how the turns end that nobody else is watching."""

    def own() -> list[LoadedThread]:
        alone = (thread for thread in manager.loaded.values() if thread.state.audience.listeners == {connection})
        return [thread for thread in alone if not thread.rollout.header.durable]

    manager.leaving.add(connection)
    if may_drain:
        await _turns_end(own, await _drain_seconds(source))
    _interrupt(own())
    await _turns_end(own, FOR_LAST_WORDS)
    connection.stop_reading()


def _goes_on_alone(manager: Manager, thread: LoadedThread) -> bool:
    return thread.rollout.header.durable and bool(manager.at_work(thread) or thread.rollout.fold.has_work)


def _interrupt(threads: list[LoadedThread]) -> None:
    for thread in threads:
        thread.goals.held = True
        if thread.turn:
            thread.turn.interrupt(cause="shutdown")


async def serve(manager: Manager, connection: Connection, source: ConfigSource) -> list[LoadedThread]:
    """Until the client goes. Returns the threads that it was subscribed to."""

    async def deliver(late_answer: Json) -> None:
        try:
            await handle_unconnected(manager, "thread/requests/answer", late_answer, may_forward=True)
        except (RpcError, OSError) as error:
            text = legible(f"The answer was not taken: {error}")
            connection.notify("warning", {"threadId": late_answer["threadId"], "message": text})

    def hear(response: Response) -> None:
        if late_answer := manager.clients.hear(connection, response):
            manager.tasks.start_soon(deliver, late_answer)

    owned = Owned(replace(source, resources=manager.source.resources, skill_roots=[]))
    manager.clients.connections.add(connection)
    try:
        await connection.read(
            lambda request: answer(Call(manager, connection, owned, request.id), request),
            hear,
            by_size=True,
        )
    finally:
        manager.clients.connections.remove(connection)
        spawned = (command.scope for command in owned.processes.values())
        for scope in (*owned.watches.values(), *owned.logins.values(), *spawned):
            scope.cancel()
        for thread_id in list(manager.clients.parked):
            manager.clients.leave_parked(connection, thread_id)
        left = [thread for thread in list(manager.loaded.values()) if manager.unsubscribe(connection, thread)]
    return left
