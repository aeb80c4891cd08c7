"""Passing a request about a durable thread to the server that is writing it, through the store's mailbox.

The writer handles it as any other request, so what it acknowledges is in the rollout. A letter is only a way there.
"""

import contextlib
from collections.abc import Awaitable, Callable

import anyio

from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.rpc.messages import RpcRequest
from appserver.store.store import LETTER_SECONDS, Busy, Mailbox
from appserver.support.clock import new_id
from appserver.support.jsons import Json, dumps, loads
from appserver.threads.manager import Manager

FORWARDED = ("turn/interrupt", "thread/queue/add", "thread/requests/answer")
POLL_SECONDS = 0.1
TAKE_SECONDS = 1.5  # A live writer looks more often than this.
PATIENCE_SECONDS = 60  # For the lease of a writer that has died to run out.


async def at_the_writer(
    manager: Manager, thread_id: str, request: RpcRequest, attempt: Callable[[], Awaitable[object]]
) -> object:
    """`attempt` handles the request here, which works once the thread has no other writer."""
    give_up_at = anyio.current_time() + PATIENCE_SECONDS
    while True:
        try:
            return await attempt()
        except Busy:
            if anyio.current_time() > give_up_at or not (await manager.view(thread_id)).header.durable:
                raise
        match await _exchange(manager.store.mailbox, thread_id, dumps([request.method, request.params])):
            case {"result": result}:
                return result
            case {"error": error}:
                raise RpcError(**error)


async def read_letters(
    manager: Manager, handle: Callable[[str, Json], Awaitable[object]], thread_ids: list[str]
) -> None:
    async def serve(letter_id: str, letter: bytes) -> None:
        reply: Json = {}  # The thread has changed hands, and the sender is to try again.
        try:
            reply = {"result": await handle(*loads(letter))}
        except Busy:
            pass
        except RpcError as error:
            reply = {"error": error.to_wire()}
        except OSError as error:
            reply = {"error": RpcError(str(error), INTERNAL_ERROR).to_wire()}
        with contextlib.suppress(OSError):
            await manager.store.mailbox.reply(letter_id, dumps(reply))

    for letter_id, letter in await manager.store.mailbox.take(thread_ids):
        manager.tasks.start_soon(serve, letter_id, letter)


async def _exchange(mailbox: Mailbox, thread_id: str, letter: bytes) -> Json:
    """The reply, or nothing if none came. Each of the forwarded methods is safe to send again."""
    await mailbox.post(thread_id, letter_id := new_id(), letter)
    try:
        if (reply := await _reply(mailbox, letter_id, TAKE_SECONDS)) is not None:
            return reply
    except BaseException:
        with anyio.move_on_after(POLL_SECONDS, shield=True), contextlib.suppress(OSError):
            await mailbox.withdraw(letter_id)
        raise
    return {} if await mailbox.withdraw(letter_id) else await _reply(mailbox, letter_id, LETTER_SECONDS) or {}


async def _reply(mailbox: Mailbox, letter_id: str, seconds: float) -> Json | None:
    deadline = anyio.current_time() + seconds
    while anyio.current_time() < deadline:
        await anyio.sleep(POLL_SECONDS)
        if reply := await mailbox.collect(letter_id):
            return dict(loads(reply))
    return None
