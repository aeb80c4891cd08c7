"""Which snapshots of the files stand around each turn's tools, and which of their changes have been taken back.

A revert does not touch any of this: the files stay as they are, so what a reverted turn did is still there to undo.
For that reason a record names its turn as `turn`, and not as `turn_id`, by which a fork would drop it.

The first release stored one span for a whole turn, under the turn's own id.
"""

import itertools
from typing import Any, Literal, NamedTuple

from appserver.rollout.format.records import Record
from appserver.support.jsons import Json

_NAMES = ("turn", "span", "owner")  # The fields of a record that are not part of its stretch.

RestoreState = Literal["unfinished", "finished", "gone", "replaced"]


class Span(NamedTuple):
    """A stretch of time in which a turn's tools may have changed one folder."""

    id: str
    turn_id: str
    offset: int
    # As `snapshots/stretches.py` reads it. `before` is None, beside a `fault`, if no snapshot could be taken. It has no
    # `after` while the tools run, or if they were cut off.
    stretch: Json

    @property
    def is_open(self) -> bool:
        return bool(self.stretch["before"]) and not self.stretch.get("after")


class Restore(NamedTuple):
    """A restore that has not been redone."""

    id: str
    span_ids: list[str]
    steps: list[Json]  # What it did, as stretches.
    finished: bool  # False while it, or its redo, is under way, or if that was cut off.
    forced_redo: list[Json]  # What such a redo did. It then replaces the spans, so that a restore takes it all back.


def watched_record(turn_id: str) -> Record:
    """The turn's tools are being watched, so it has changed nothing that no span shows."""
    return Record("appserver_snapshot", {"turn": turn_id})


def opening_record(turn_id: str, span_id: str, opening: Json) -> Record:
    return Record("appserver_snapshot", {"turn": turn_id, "span": span_id, **opening})


def closing_record(span_id: str, closing: Json) -> Record:
    return Record("appserver_snapshot", {"span": span_id, **closing})


def restore_record(restore: Restore, state: RestoreState) -> Record:
    fields = {"id": restore.id, "spans": restore.span_ids, "steps": restore.steps, "state": state}
    return Record("appserver_restore", fields | ({"forced_redo": restore.forced_redo} if restore.forced_redo else {}))


def closed(stretch: Json, closing: Json) -> Json:
    disputed = [*stretch.get("disputed", ()), *closing.get("disputed", ())]
    return stretch | closing | ({"disputed": disputed} if disputed else {})


class Snapshots:
    """The part of a fold that undo goes by."""

    def __init__(self) -> None:
        self.turns: dict[str, int] = {}  # Those that were watched, with the offset of the first record that says so.
        self.spans: dict[str, Span] = {}  # Oldest first, as are the others. One that changed nothing is dropped.
        self.restores: dict[str, Restore] = {}
        self._open: set[str] = set()

    @property
    def last_restore(self) -> Restore | None:
        return next(reversed(self.restores.values()), None)

    def standing(self, offset: int = 0) -> list[Span]:
        """The spans that have not been taken back, of the turns from that offset on."""
        undone = {span_id for restore in self.restores.values() if restore.finished for span_id in restore.span_ids}
        return [span for span in self.spans.values() if self.turns[span.turn_id] >= offset and span.id not in undone]

    def of_turn(self, turn_id: str) -> list[Span]:
        if (began := self.turns.get(turn_id)) is None:
            return []
        since = itertools.takewhile(lambda span: span.offset >= began, reversed(self.spans.values()))
        return [span for span in since if span.turn_id == turn_id][::-1]

    def unclosed(self, cwd: str) -> set[str]:
        return {span_id for span_id in self._open if self.spans[span_id].stretch["cwd"] == cwd}

    def apply(self, kind: str, payload: Json, offset: int) -> None:
        if kind == "appserver_restore":
            self._apply_restore(payload, offset)
            return
        span_id = str(payload.get("span") or payload["turn"])
        fields = {key: value for key, value in payload.items() if key not in _NAMES}
        match payload:
            case {"turn": str(turn_id), "cwd": str(), "before": str() | None}:
                self.turns.setdefault(turn_id, offset)
                self._put(Span(span_id, turn_id, offset, fields))
            case {"after": str() | None}:
                if span := self.spans.get(span_id):
                    self._put(span._replace(stretch=closed(span.stretch, fields)))
            case {"turn": str(turn_id)} if not fields:
                self.turns.setdefault(turn_id, offset)
            case _:
                raise ValueError("not a snapshot")

    def state(self) -> list[Any]:
        return [dict(self.turns), list(map(list, self.spans.values())), list(map(list, self.restores.values()))]

    def restore(self, state: list[Any]) -> None:
        self.turns = dict(state[0])
        for fields in state[1]:
            self._put(Span(*fields))
        self.restores = {fields[0]: Restore(*fields) for fields in state[2]}

    def _put(self, span: Span) -> None:
        stretch = span.stretch
        self.spans[span.id] = span
        (self._open.add if span.is_open else self._open.discard)(span.id)
        is_idle = stretch["before"] and stretch["before"] == stretch.get("after")
        if is_idle and not (stretch.get("left_out") or stretch.get("moves")):
            del self.spans[span.id]

    def _apply_restore(self, payload: Json, offset: int) -> None:
        restore_id, state = str(payload["id"]), payload["state"]
        if "folders" in payload:  # As the first release wrote it.
            steps = [{"cwd": cwd, "before": before, "after": after} for cwd, before, after in payload["folders"]]
            payload = {"spans": payload["turn_ids"], "steps": steps}
        span_ids = list(map(str, payload["spans"]))
        steps, redone = (list(map(_step, payload.get(key, ()))) for key in ("steps", "forced_redo"))
        if state in ("unfinished", "finished"):
            self.restores[restore_id] = Restore(restore_id, span_ids, steps, state == "finished", redone)
            return
        self.restores.pop(restore_id, None)
        if state == "replaced" and (replaced := [self.spans.pop(each) for each in span_ids if each in self.spans]):
            self._open.difference_update(span_ids)
            turn_id = max((span.turn_id for span in replaced), key=self.turns.__getitem__)
            for number, step in enumerate(redone):
                self._put(Span(f"{restore_id} {number}", turn_id, offset, step))


def _step(stored: Json) -> Json:
    return stored | {key: str(stored[key]) for key in ("cwd", "before", "after")}
