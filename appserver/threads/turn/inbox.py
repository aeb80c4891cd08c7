"""Input that a turn has accepted, until it has its place in the context.

It is stored when it is accepted: as ordinary records if nothing is to come before it, and otherwise as a provisional
one. The exception is a prompt that a hook has yet to let in, since that hook may be there to keep it off the disk.
A prompt from the queue leaves the queue in the write that stores it, or that stores its hook's refusal.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import anyio

from appserver.hooks.runner import Verdict
from appserver.protocol.items import prompt_text
from appserver.protocol.responses_api import message
from appserver.rollout.fold.in_flight import settling, waiting, withdrawn
from appserver.rollout.fold.queue import queue_record
from appserver.rollout.format.records import Record, response_item
from appserver.support.clock import new_id, now_ms
from appserver.threads.state.state import ThreadState
from appserver.threads.state.user_input import Input
from appserver.threads.turn.item_publisher import ItemPublisher

Screen = Callable[[str], Awaitable[Verdict]]  # Shows a prompt's text to the hooks.


class Stored(Enum):
    """How input is stored when it is accepted."""

    IN_PLACE = auto()
    PROVISIONALLY = auto()
    NOT_YET = auto()


@dataclass(eq=False)
class Accepted:
    """One input, and the records that give it its place."""

    given: Input
    records: list[Record]
    stored: Stored
    decided: anyio.Event = field(default_factory=anyio.Event)  # Its commit has succeeded, or it has left the inbox.

    @property
    def to_store_now(self) -> list[Record]:
        if self.stored is Stored.NOT_YET:
            return []
        records = self.records if self.stored is Stored.IN_PLACE else [waiting(self.records)]
        return [*records, *self.leaving_queue]

    @property
    def leaving_queue(self) -> list[Record]:
        return [queue_record(drop=self.given.queued_id)] if self.given.queued_id else []


class Inbox:
    """One turn's waiting input. The model gets none of it before it is durable."""

    def __init__(self, state: ThreadState, publisher: ItemPublisher, screen: Screen | None) -> None:
        self.waiting: deque[Accepted] = deque()
        self.open = True
        self.left_in_queue = False  # The turn ended before the hooks had judged its prompt from the queue.
        self._state = state
        self._rollout = state.rollout
        self._publisher = publisher
        self._screen = screen

    async def accept(self, given: Input, ahead: list[Record], in_place: bool = False) -> Accepted:
        """Commit the input behind other records, or raise StorageError and keep nothing of either."""
        # It waits from now on, so that the turn does not end without it.
        self.waiting.append(entry := self._prepare(given, in_place))
        try:
            await self._rollout.commit(*ahead, *entry.to_store_now)
        except BaseException:
            self.waiting.remove(entry)
            raise
        finally:
            entry.decided.set()
        if entry.stored is not Stored.NOT_YET:
            self._announce_leaving(entry)
        return entry

    def add(self, given: Input) -> None:
        """For input that no client is waiting to hear of, and that the turn's own commit will do for."""
        entry = self._prepare(given, in_place=False)
        self._rollout.append(*entry.to_store_now)
        entry.decided.set()
        self.waiting.append(entry)

    def holds(self, client_id: str) -> bool:
        return any(entry.given.message and entry.given.message["clientId"] == client_id for entry in self.waiting)

    @property
    def all_stored(self) -> bool:
        return all(entry.stored is not Stored.NOT_YET for entry in self.waiting)

    def is_screening(self, queued_id: str) -> bool:
        """Whether this entry of the queue is with the hooks."""
        return any(entry.given.queued_id == queued_id and entry.stored is Stored.NOT_YET for entry in self.waiting)

    async def admit(self) -> list[Input]:
        """Give the model everything that waits, and return what got past the hooks."""
        admitted = []
        while await self._next_is_ready():
            verdict = await self._verdict(entry := self.waiting[0])
            self.waiting.popleft()
            if (verdict.blocked or verdict.stopped) and entry.stored is not Stored.IN_PLACE:
                self._withdraw(entry)
            else:
                self._place(entry)
                admitted.append(entry.given)
            self._rollout.append(*(response_item(message("developer", text)) for text in verdict.context))
            if entry.stored is Stored.NOT_YET:
                await self._rollout.commit()
        return admitted

    async def drop_prompts(self) -> None:
        await self._settle()
        for entry in [entry for entry in self.waiting if entry.given.message]:
            self.waiting.remove(entry)
            self._withdraw(entry)

    async def close(self) -> None:
        """The turn is over. What it accepted stays in the thread, even though the model has not seen it."""
        self.open = False
        while await self._next_is_ready():
            self._give_up_on(self.waiting.popleft())

    async def _next_is_ready(self) -> bool:
        """False if nothing waits."""
        await self._settle()
        return bool(self.waiting)

    async def _settle(self) -> None:
        while undecided := next((entry for entry in self.waiting if not entry.decided.is_set()), None):
            await undecided.decided.wait()

    async def _verdict(self, entry: Accepted) -> Verdict:
        if not (entry.given.message and self._screen):
            return Verdict()
        try:
            return await self._screen(prompt_text(entry.given.message["content"]))
        except anyio.get_cancelled_exc_class():  # A hook that was interrupted is not run again.
            self._give_up_on(self.waiting.popleft())
            raise

    def _give_up_on(self, entry: Accepted) -> None:
        if entry.stored is not Stored.NOT_YET:
            self._place(entry)
        elif entry.given.queued_id:
            self.left_in_queue = True
        else:
            self._state.warn("A message was dropped: the turn ended before its UserPromptSubmit hook did.")

    def _prepare(self, given: Input, in_place: bool) -> Accepted:
        records = list(map(response_item, given.context))
        if given.told:
            records.append(Record("appserver_briefing", given.told))
        if given.item:
            given.item["startedAtMs"] = given.item["completedAtMs"] = now_ms()
            records += self._rollout.fold.item_records(self._publisher.ids["turnId"], given.item)
        if in_place:
            return Accepted(given, records, Stored.IN_PLACE)
        if given.message and self._screen and self._state.hooks.awaited_at("UserPromptSubmit"):
            return Accepted(given, records, Stored.NOT_YET)
        return Accepted(given, settling(new_id(), records), Stored.PROVISIONALLY)

    def _place(self, entry: Accepted) -> None:
        if entry.stored is Stored.PROVISIONALLY:
            self._rollout.append_or_keep(*entry.records)
        elif entry.stored is Stored.NOT_YET:
            self._store_verdict(entry, entry.records)
        if item := entry.given.item:
            self._publisher.start(item)
            self._publisher.announce_end(item)

    def _withdraw(self, entry: Accepted) -> None:
        if entry.stored is Stored.PROVISIONALLY:
            self._rollout.append_or_keep(*withdrawn(entry.records))
        elif entry.stored is Stored.NOT_YET:
            self._store_verdict(entry, [])

    def _store_verdict(self, entry: Accepted, records: list[Record]) -> None:
        try:
            self._rollout.append_or_keep(*records, *entry.leaving_queue)
        finally:
            self._announce_leaving(entry)

    def _announce_leaving(self, entry: Accepted) -> None:
        if entry.given.queued_id:
            self._state.broadcast("thread/queue/changed")
