"""From a request to its one response. This is the only place where an exception becomes an error."""

import contextlib
from functools import partial

import anyio

from appserver.config.environments import Environments
from appserver.methods.call import Call, Owned
from appserver.methods.forwarding import FORWARDED, at_the_writer
from appserver.methods.table import (
    EXPERIMENTAL,
    LEAD_TO_TURNS,
    LONG_ANSWERS,
    LONG_READS,
    METHODS,
    ON_THIS_MACHINE,
    SET_PERMISSIONS,
    SHARE_THE_HOME,
    resolve,
)
from appserver.protocol.base import Params
from appserver.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, RpcError
from appserver.protocol.unsupported_params import is_ignored
from appserver.rpc.connection import Connection
from appserver.rpc.in_memory import MemoryTransport
from appserver.rpc.initialize import Peer, greeting
from appserver.rpc.messages import RpcRequest
from appserver.store.store import Busy
from appserver.support.jsons import Json
from appserver.support.log import bind, log
from appserver.support.text import legible
from appserver.threads.durable_upkeep import load
from appserver.threads.manager import Manager

MAX_UNKNOWN = 200  # The params that one connection is warned of.
READS_AT_ONCE = 4  # Of one method, on one connection. Each holds its answer in memory until that is queued.
NEED_A_LOADED_THREAD = ("turn/", "thread/shellCommand", "thread/settings/", "thread/compact/", "review/")
UNCONNECTED = {"clientInfo": {"name": "appserver", "version": ""}, "capabilities": {"experimentalApi": True}}


async def answer(call: Call, request: RpcRequest) -> None:
    connection = call.connection
    try:
        connection.respond(request.id, await _handle(call, request))
    except RpcError as error:
        connection.respond(request.id, RpcError(legible(error.message), error.code, error.data))
    except Exception as error:
        if not isinstance(error, OSError):
            log("error", "a request failed", method=request.method, exc_info=True)
        cause = legible(error)
        connection.respond(request.id, RpcError(f"{request.method} failed: {cause}", INTERNAL_ERROR))
    except BaseException:
        connection.respond(request.id, RpcError(f"{request.method} was cut off: the connection ended", INTERNAL_ERROR))
        raise
    else:
        for action in call.afterwards:
            try:
                action()
            except Exception:  # The request has been answered, and its fault must not end the server.
                log("error", "what follows a response failed", method=request.method, exc_info=True)
    finally:
        call.release()


async def handle_unconnected(manager: Manager, method: str, params: Json, may_forward: bool = False) -> object:
    """For a request that reaches this server by another way than a connection. Raises RpcError or OSError."""
    nobody = Connection(MemoryTransport.pair()[0], Peer.parse(UNCONNECTED))
    call = Call(manager, nobody, Owned(manager.source), 0)
    try:
        result = await _handle(call, RpcRequest(0, method, params), may_forward)
        for action in call.afterwards:
            action()
        return result
    finally:
        call.release()


async def _handle(call: Call, request: RpcRequest, may_forward: bool = True) -> object:
    name = request.method
    log("debug", "request", method=name[:80])
    if name == "initialize":
        return _initialize(call, Peer.parse(request.params))
    if name not in METHODS:
        raise RpcError(f"method not found: `{name[:200]}`", METHOD_NOT_FOUND)
    method = resolve(name)
    params = method.params.parse(request.params)
    if not (peer := call.connection.peer):
        raise RpcError("Not initialized")
    if not peer.experimental and (gated := _experimental_use(request, params)):
        raise RpcError(f"{gated} requires experimentalApi capability")
    if name.startswith(ON_THIS_MACHINE):
        Environments.read(call.source).require_local()
    if name in SET_PERMISSIONS and (unknown := params.unknown_among(request.params)):
        call.then(lambda: _warn_of(call, name, unknown, getattr(params, "thread_id", None)))
    if thread_id := getattr(params, "thread_id", None):
        bind(thread_id=thread_id[:80])
        if not (name == "turn/interrupt" and call.manager.may_interrupt_at_once(thread_id)):
            await call.queue(thread_id, passable=name.startswith(LONG_READS))
            if not name.startswith(LEAD_TO_TURNS):
                call.let_interrupts_pass()
            await call.manager.drop_if_taken(thread_id)
        if thread_id in call.manager.clients.parked and name.startswith(NEED_A_LOADED_THREAD):
            await _unpark(call.manager, thread_id)
        if name in FORWARDED and may_forward:
            return await at_the_writer(call.manager, thread_id, request, partial(method.handler, call, params))
    elif name.startswith(SHARE_THE_HOME):
        await call.queue("home")
    if name.startswith(LONG_READS):
        async with call.owned.long_answers.setdefault(name, anyio.Semaphore(READS_AT_ONCE, fast_acquire=True)):
            await call.connection.room()
            return await method.handler(call, params)
    if name in LONG_ANSWERS:
        await call.connection.room()
    return await method.handler(call, params)


def _warn_of(call: Call, method: str, unknown: list[str], thread_id: str | None) -> None:
    warned = call.owned.unknown_params
    for name in unknown[:MAX_UNKNOWN]:
        key = f"{method} {name[:80]}"
        if key not in warned and len(warned) < MAX_UNKNOWN and not is_ignored(key):
            warned.add(key)
            text = f"`{name[:80]}` is not a param of {method} that this server knows, so it has no effect."
            call.connection.notify("warning", {"threadId": thread_id, "message": legible(text)})


async def _unpark(manager: Manager, thread_id: str) -> None:
    """To a client that is still subscribed, a parked thread is as good as loaded."""
    with contextlib.suppress(Busy):  # Its work has gone on elsewhere.
        await (await load(manager, thread_id)).pick_up()


def _initialize(call: Call, peer: Peer) -> object:
    if call.connection.peer:
        raise RpcError("Already initialized")
    call.connection.peer = peer
    return greeting(call.source.home)


def _experimental_use(request: RpcRequest, params: Params) -> str | None:
    if request.method.startswith(EXPERIMENTAL):
        return request.method
    if isinstance(getattr(params, "approval_policy", None), dict):
        return "askForApproval.granular"
    used = (
        name for name in params.experimental if (value := request.params.get(name)) is not None and value is not False
    )
    return next((f"{request.method}.{name}" for name in used), None)
