"""A thread, and running a turn on it."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import anyio

from appserver.client.events import Event, Mailbox
from appserver.client.link import Link
from appserver.client.process import ServerExited
from appserver.client.results import TurnFailed, TurnResult, result_of
from appserver.protocol.errors import RpcError
from appserver.rpc.pending import Pending
from appserver.support.jsons import Json

ABANDON_SECONDS = 5


@dataclass(frozen=True)
class Thread:
    """Made by `Client.resume_or_start`."""

    id: str
    instructions: str
    resumed: bool
    resume_error: RpcError | None
    _link: Link = field(repr=False)
    _turns: anyio.Lock = field(repr=False)

    async def run(
        self, prompt: str | Sequence[Json], *, on_event: Callable[[Event], object] | None = None, **params: Any
    ) -> TurnResult:
        """Run one turn, after any that this thread is running. `params` are further fields of `turn/start`.

        Raises TurnFailed if it fails. If this call is cancelled, or `on_event` raises, the turn is interrupted.
        """
        parts = [{"type": "text", "text": prompt}] if isinstance(prompt, str) else list(prompt)
        async with self._turns:
            # Listen first: a turn's events may come before the response that names it.
            with self._link.listen(self.id) as events:
                started = self._link.call("turn/start", params | {"threadId": self.id, "input": parts})
                turn = _Turn(started, events)
                try:
                    result = await turn.follow(on_event)
                except BaseException:
                    await self._abandon(turn)
                    raise
        if result.status == "failed":
            raise TurnFailed(result)
        return result

    async def interrupt(self) -> None:
        """Stop the running turn, if there is one. Its `run` returns with the status `interrupted`."""
        await self._link.request("turn/interrupt", {"threadId": self.id, "turnId": ""})

    async def _abandon(self, turn: "_Turn") -> None:
        """Leave the thread idle, or the next prompt would join a turn that is about to end."""
        with anyio.move_on_after(ABANDON_SECONDS, shield=True), contextlib.suppress(RpcError, ServerExited):
            if await turn.running():
                await self.interrupt()
                await turn.follow(None)


class _Turn:
    """One turn's progress, kept so that following it can be broken off and taken up again."""

    def __init__(self, started: Pending[None], events: Mailbox[Event]) -> None:
        self._started = started
        self._events = events
        self._items: list[Json] = []
        self._result: TurnResult | None = None

    async def running(self) -> bool:
        """Raises RpcError if the turn was refused."""
        await self._started.result()
        return not self._result

    async def follow(self, on_event: Callable[[Event], object] | None) -> TurnResult:
        turn_id = (await self._started.result())["turn"]["id"]
        while not self._result:
            event = await anext(self._events)
            if event.turn_id not in (None, turn_id):
                continue  # A command of an earlier turn may end during this one.
            if event.method == "item/completed":
                self._items.append(event.params["item"])
            elif event.method == "turn/completed":
                self._result = result_of(event.params["turn"], self._items)
            if on_event and inspect.isawaitable(pending := on_event(event)):
                await pending
        return self._result
