"""Which snapshots of the files stand before and after each turn, and which turns have been taken back.

A revert does not touch any of this: the files stay as they are, so what a reverted turn did is still there to undo.
For that reason a record names its turn as `turn`, and not as `turn_id`, by which a fork would drop it.
"""

from typing import Any, Literal, NamedTuple

from appserver.rollout.format.records import Record
from appserver.support.jsons import Json

EVERYTHING = ""  # As a disputed path, the whole folder.


class TurnSnapshots(NamedTuple):
    """Those of one turn that called a tool."""

    turn_id: str
    offset: int  # Of the first record, to tell which turns came later.
    owner: str  # The thread that ran the turn, which a fork is not.
    cwd: str
    before: str | None  # None if it could not be taken.
    after: str | None = None  # None while the turn runs, or if it was cut off.
    disputed: tuple[str, ...] = ()  # Paths that someone else may have changed meanwhile.
    fault: str | None = None


class Restore(NamedTuple):
    """A restore that has not been redone."""

    id: str
    turn_ids: tuple[str, ...]
    folders: tuple[tuple[str, ...], ...]  # For each: its cwd, and the changed files before and after.
    finished: bool  # False while it, or its redo, is under way, or if that was cut off.


def opening_record(turn_id: str, owner: str, cwd: str, before: str | None, fault: str | None = None) -> Record:
    fields = {"turn": turn_id, "owner": owner, "cwd": cwd, "before": before, "fault": fault}
    return Record("appserver_snapshot", fields)


def closing_record(turn_id: str, after: str | None, disputed: list[str], fault: str | None = None) -> Record:
    return Record("appserver_snapshot", {"turn": turn_id, "after": after, "disputed": disputed, "fault": fault})


def restore_record(restore: Restore, state: Literal["unfinished", "finished", "gone"]) -> Record:
    fields = {"id": restore.id, "turn_ids": restore.turn_ids, "folders": restore.folders, "state": state}
    return Record("appserver_restore", fields)


class Snapshots:
    """The part of a fold that undo goes by."""

    def __init__(self) -> None:
        self.turns: dict[str, TurnSnapshots] = {}  # Oldest first, as are the restores.
        self.restores: dict[str, Restore] = {}

    @property
    def last_turn(self) -> TurnSnapshots | None:
        return next(reversed(self.turns.values()), None)

    @property
    def last_restore(self) -> Restore | None:
        return next(reversed(self.restores.values()), None)

    def standing(self, offset: int = 0) -> list[TurnSnapshots]:
        """The turns from that offset on that have not been taken back."""
        undone = {turn_id for restore in self.restores.values() if restore.finished for turn_id in restore.turn_ids}
        return [turn for turn in self.turns.values() if turn.offset >= offset and turn.turn_id not in undone]

    def apply(self, kind: str, payload: Json, offset: int) -> None:
        if kind == "appserver_restore":
            self._apply_restore(payload)
            return
        fault = payload.get("fault") and str(payload["fault"])
        match payload:
            case {"turn": str(turn_id), "owner": str(owner), "cwd": str(cwd), "before": str() | None as before}:
                self.turns[turn_id] = TurnSnapshots(turn_id, offset, owner, cwd, before, fault=fault)
            case {"turn": str(turn_id), "after": str() | None as after, "disputed": list(paths)}:
                if turn := self.turns.get(turn_id):
                    disputed = (*turn.disputed, *map(str, paths))
                    self.turns[turn_id] = turn._replace(after=after, disputed=disputed, fault=fault)
            case _:
                raise ValueError("not a snapshot")

    def state(self) -> list[Any]:
        return [list(map(list, self.turns.values())), list(map(list, self.restores.values()))]

    def restore(self, state: list[Any]) -> None:
        for fields in state[0]:
            turn = TurnSnapshots(*fields)
            self.turns[turn.turn_id] = turn._replace(disputed=tuple(turn.disputed))
        for restore_id, turn_ids, folders, finished in state[1]:
            self.restores[restore_id] = Restore(restore_id, tuple(turn_ids), tuple(map(tuple, folders)), finished)

    def _apply_restore(self, payload: Json) -> None:
        restore_id, state = str(payload["id"]), payload["state"]
        folders = tuple((str(cwd), str(before), str(after)) for cwd, before, after in payload["folders"])
        if state == "gone":
            self.restores.pop(restore_id, None)
        else:
            turn_ids = tuple(map(str, payload["turn_ids"]))
            self.restores[restore_id] = Restore(restore_id, turn_ids, folders, state == "finished")
