"""Input that a turn has accepted, until it has its place in the context.

It is stored when it is accepted: as ordinary records if nothing is to come before it, and otherwise as a provisional
one. The exception is a prompt that a hook has yet to let in, since that hook may be there to keep it off the disk.
"""

from collections import deque
from dataclasses import dataclass
from enum import Enum, auto
from typing import TYPE_CHECKING

import anyio

from appserver.hooks.runner import Verdict
from appserver.protocol.items import prompt_text
from appserver.rollout.fold.recovery import settling, waiting, withdrawn
from appserver.rollout.format.records import Record, response_item
from appserver.support.clock import new_id, now_ms
from appserver.threads.state.inputs import Input
from appserver.threads.turn import briefing, usage

if TYPE_CHECKING:
    from appserver.threads.turn.turn import Turn


class Stored(Enum):
    IN_PLACE = auto()
    PROVISIONALLY = auto()
    NOT_YET = auto()


@dataclass(eq=False)
class Entry:
    given: Input
    records: list[Record]
    stored: Stored


class Inbox:
    def __init__(self, turn: "Turn") -> None:
        self.waiting: deque[Entry] = deque()
        self.open = True
        self.opened_in_place = False
        self._turn = turn
        self._rollout = turn.thread.rollout

    def accept_first(self, given: Input | None, opening: list[Record]) -> None:
        """Store the turn's opening and its input in one write, or raise StorageError and store neither."""
        turn = self._turn
        self.opened_in_place = turn.kind == "regular" and not (
            usage.is_full(turn) or turn.thread.hooks.may_precede_prompt
        )
        if self.opened_in_place:
            opening = [*opening, *briefing.news(turn)]
        if given:
            self._accept(given, opening, self.opened_in_place)
        else:
            self._rollout.append(*opening)

    def accept(self, given: Input) -> Entry:
        return self._accept(given, [], in_place=False)

    def holds(self, client_id: str) -> bool:
        return any(entry.given.message and entry.given.message["clientId"] == client_id for entry in self.waiting)

    async def admit(self) -> bool:
        """Give the model everything that waits, and say whether any of it got past the hooks."""
        admitted = False
        while self.waiting:
            verdict = await self._screen(entry := self.waiting[0])
            self.waiting.popleft()
            if (verdict.blocked or verdict.stopped) and entry.stored is not Stored.IN_PLACE:
                self._withdraw(entry)
            else:
                self._place(entry)
                admitted = True
            self._turn.brief(verdict.context)
            if entry.stored is Stored.NOT_YET:
                await self._rollout.sync()
        return admitted

    def drop_prompts(self) -> None:
        for entry in [entry for entry in self.waiting if entry.given.message]:
            self.waiting.remove(entry)
            self._withdraw(entry)

    def close(self) -> None:
        """The turn is over. What it accepted stays in the thread, even though the model has not seen it."""
        self.open = False
        while self.waiting:
            self._give_up_on(self.waiting.popleft())

    async def _screen(self, entry: Entry) -> Verdict:
        if not (entry.given.message and self._is_screened(entry.given)):
            return Verdict()
        try:
            return await self._turn.hook("UserPromptSubmit", prompt=prompt_text(entry.given.message["content"]))
        except anyio.get_cancelled_exc_class():  # A hook that was interrupted is not run again.
            self._give_up_on(self.waiting.popleft())
            raise

    def _give_up_on(self, entry: Entry) -> None:
        if entry.stored is Stored.NOT_YET:
            self._turn.thread.warn("A message was dropped: the turn ended before its UserPromptSubmit hook did.")
        else:
            self._place(entry)

    def _accept(self, given: Input, ahead: list[Record], in_place: bool) -> Entry:
        records = list(map(response_item, given.context))
        if given.told:
            records.append(Record("appserver_briefing", given.told))
        if given.item:
            given.item["startedAtMs"] = given.item["completedAtMs"] = now_ms()
            records += self._rollout.fold.item_records(self._turn.id, given.item)
        if in_place:
            entry = Entry(given, records, Stored.IN_PLACE)
            self._rollout.append(*ahead, *records)
        elif self._is_screened(given) and self._turn.thread.hooks.awaited_at("UserPromptSubmit"):
            entry = Entry(given, records, Stored.NOT_YET)
            self._rollout.append(*ahead)
        else:
            entry = Entry(given, settling(new_id(), records), Stored.PROVISIONALLY)
            self._rollout.append(*ahead, waiting(entry.records))
        self.waiting.append(entry)
        return entry

    def _is_screened(self, given: Input) -> bool:
        return given.message is not None and self._turn.kind == "regular"

    def _place(self, entry: Entry) -> None:
        if entry.stored is not Stored.IN_PLACE:
            self._rollout.append_or_owe(*entry.records)
        if item := entry.given.item:
            self._turn.stage.start(item)
            self._turn.stage.announce_end(item)

    def _withdraw(self, entry: Entry) -> None:
        if entry.stored is Stored.PROVISIONALLY:
            self._rollout.append_or_owe(*withdrawn(entry.records))
