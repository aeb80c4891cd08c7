"""A thread's rules for showing and taking back what its turns did to the files.

A restore is stored as unfinished before the first file is written, and as finished after the last. So after a kill
the rollout says which files may have changed, and what they were.
"""

import contextlib
import itertools
import json
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from appserver.config.environments import LOCAL
from appserver.config.layers import Config
from appserver.protocol.errors import RpcError
from appserver.protocol.responses_api import message
from appserver.protocol.undo import FilesChanged, FilesDiffResponse, FilesRestoreResponse
from appserver.rollout.fold.snapshots import Restore, Span, closed, closing_record, restore_record
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.format.records import Record, response_item
from appserver.rollout.rollout import Rollout, StorageError
from appserver.rollout.wire_turns import shown_items
from appserver.snapshots.service import HalfDone, OnConflict, Planned, SnapshotError
from appserver.support.clock import new_id
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker
from appserver.support.text import legible
from appserver.threads.state.snapshot_recorder import allowance_of, snapshots_of

if TYPE_CHECKING:
    from appserver.environment.remote.remote import RemoteEnvironment

MOST_NAMED = 50  # Files, in a note to the model or in an error.

Commit = Callable[..., Awaitable[None]]  # Takes records.


class Stretches(NamedTuple):
    """Those of some spans, ready to be shown or taken back."""

    whole: list[Json]
    endings: list[Record]  # The present stands in for the end of a span that has none. These would make that final.
    unrecorded: list[str]  # Added folders that had no snapshot.

    def with_unrecorded(self, changed: FilesChanged) -> FilesChanged:
        return {**changed, "leftOut": changed["leftOut"] + self.unrecorded}


class Undo:
    """One request about the files of one thread. To change them, the caller must be the thread's writer."""

    def __init__(self, config: Config, rollout: Rollout, cwd: str, remote: "RemoteEnvironment | None") -> None:
        if rollout.ephemeral:
            raise RpcError("there is no snapshot: an ephemeral thread keeps none")
        self._snapshots = snapshots_of(config.source, remote)
        self._environment = remote.link.environment_id if remote else LOCAL
        self._allowance = allowance_of(config)
        self._rollout = rollout
        self._id = rollout.header.id
        self._cwd = cwd

    async def last_turn(self) -> str | None:
        """The last one that changed anything and has not been taken back, even if a revert has dropped it."""
        snapshots = self._rollout.fold.snapshots
        standing = defaultdict[str, list[Span]](list)
        for span in snapshots.standing():
            standing[span.turn_id].append(span)
        found = None
        with _refused("the last turn's changes cannot be found"):
            for turn_id in sorted(standing, key=snapshots.turns.__getitem__, reverse=True):
                if any((await in_worker(self._diff, standing[turn_id], False))[0].values()):
                    found = turn_id
                    break
            await self._require_watched(self._turns_since(snapshots.turns[found] if found else 0))
        return found

    async def diff(self, turn_id: str | None) -> FilesDiffResponse:
        snapshots, history = self._rollout.fold.snapshots, self._rollout.fold.history
        spans = snapshots.standing(0 if turn_id is None else self._offset(turn_id))
        if turn_id is not None:
            spans = [span for span in spans if span.turn_id == turn_id] or snapshots.of_turn(turn_id)
        shown = list(history.turns) if turn_id is None else list(filter(None, [history.find(turn_id)]))
        with _refused("the changes cannot be shown"):
            await self._require_watched(shown)
            changed, text, truncated = await in_worker(self._diff, spans, True)
        return {**changed, "diff": text, "truncated": truncated}

    async def preview(self, turn_id: str, on_conflict: OnConflict) -> FilesRestoreResponse:
        with _refused("the files cannot be restored"):
            _, stretches = await self._since(turn_id)
            return _result(await self._plan(stretches.whole + self._cut_off_steps(), on_conflict), stretches)

    async def restore(
        self, turn_id: str, commit: Commit, on_conflict: OnConflict = "stop", finish: Commit | None = None
    ) -> FilesRestoreResponse:
        """If it is applied, `finish` commits its last records. Should that fail, the files are put back."""
        with _refused("the files cannot be restored"):
            spans, stretches = await self._since(turn_id)
            if cut_off := self._cut_off_steps():
                if not (planned := await self._plan(stretches.whole + cut_off, on_conflict)).may_go_ahead:
                    return _result(planned, stretches)
                await self.redo(commit, tell=False)  # So that a redo of this restore returns to before both.
            planned = await self._plan(stretches.whole, on_conflict, self._id)
            if not planned.may_go_ahead:
                return _result(planned, stretches)
            restore = Restore(new_id(), [span.id for span in spans], planned.steps, False, [])
            if planned.steps:
                await commit(*stretches.endings, restore_record(restore, "unfinished"))
                note = _note("The user has undone your changes to these files", planned.changed)
                ending = [restore_record(restore, "finished"), note]
                await self._apply(planned, restore, finish or commit, ending, commit, restore_record(restore, "gone"))
            elif spans and (finish or on_conflict != "stop"):  # Nothing of theirs is left, and they are passed over.
                await (finish or commit)(*stretches.endings, restore_record(restore, "finished"))
            else:
                await (finish or commit)()
        return {**_result(planned, stretches), "applied": True}

    async def redo(self, commit: Commit, force: bool = False, tell: bool = True) -> FilesRestoreResponse:
        if not (restore := self._rollout.fold.snapshots.last_restore):
            raise RpcError("nothing to redo: the thread has no restore to take back")
        with _refused("the restore cannot be taken back"):
            self._require_here(restore.steps)
            if not restore.finished:
                await in_worker(self._snapshots.clear_up, restore.steps + restore.forced_redo, restore.id)
            planned = await self._plan(restore.steps, "overwrite" if force else "stop", self._id)
            if not planned.may_go_ahead:
                return _result(planned)
            as_it_was = restore_record(restore, "finished" if restore.finished else "unfinished")
            if planned.conflicts or restore.forced_redo:
                restore = restore._replace(forced_redo=restore.forced_redo + planned.steps)
            await commit(restore_record(restore, "unfinished"))
            ending = [restore_record(restore, "replaced" if restore.forced_redo else "gone")]
            if tell and planned.steps:
                ending.append(
                    _note("The user has taken back the undoing of your changes to these files", planned.changed)
                )
            await self._apply(planned, restore, commit, ending, commit, as_it_was)
        return {**_result(planned), "applied": True}

    async def _apply(
        self, planned: Planned, restore: Restore, finish: Commit, ending: list[Record], commit: Commit, failed: Record
    ) -> None:
        """Write the files and `finish` with the `ending`. Or else do neither, and commit `failed`."""
        applied = False
        try:
            await in_worker(self._snapshots.apply, planned.steps, restore.id)
            applied = True
            await finish(*ending)
        except HalfDone:
            raise
        except (SnapshotError, RpcError):
            if applied:
                await in_worker(self._snapshots.apply, planned.steps, restore.id, True)
            with contextlib.suppress(StorageError):  # It then counts as cut off, which is harmless.
                await commit(failed)
            raise

    async def _plan(self, stretches: list[Json], on_conflict: OnConflict, owner: str | None = None) -> Planned:
        self._require_here(stretches)
        cut_off = self._cut_off.id if self._cut_off else None
        return await in_worker(self._snapshots.plan, stretches, self._cwd, on_conflict, owner, cut_off)

    async def _since(self, turn_id: str) -> tuple[list[Span], Stretches]:
        """What has not been taken back of that turn and the later ones."""
        offset = self._offset(turn_id)
        await self._require_watched(self._turns_since(offset))
        spans = self._rollout.fold.snapshots.standing(offset)
        return spans, await in_worker(self._stretches, spans)

    def _offset(self, turn_id: str) -> int:
        fold = self._rollout.fold
        if turn := fold.history.find(turn_id):
            return turn.offset
        if turn_id not in fold.snapshots.turns:
            raise RpcError(f"turn not found: {turn_id}")
        return fold.snapshots.turns[turn_id]

    def _turns_since(self, offset: int) -> list[StoredTurn]:
        turns = self._rollout.fold.history.turns
        newest_first = (turns[position] for position in reversed(range(len(turns))))
        return list(itertools.takewhile(lambda turn: turn.offset >= offset, newest_first))

    @property
    def _cut_off(self) -> Restore | None:
        restore = self._rollout.fold.snapshots.last_restore
        return restore if restore and not restore.finished else None

    def _cut_off_steps(self) -> list[Json]:
        return self._cut_off.steps if self._cut_off else []

    def _diff(self, spans: list[Span], with_text: bool) -> tuple[FilesChanged, str, bool]:
        stretches = self._stretches(spans)
        changed, text, truncated = self._snapshots.diff(stretches.whole, self._cwd, with_text)
        return stretches.with_unrecorded(changed), text, truncated

    def _stretches(self, spans: list[Span]) -> Stretches:
        self._require_here([span.stretch for span in spans if span.stretch["before"]])
        found = Stretches([], [], [])
        for span in spans:
            stretch = span.stretch
            if span.is_open:
                try:
                    closing = self._snapshots.close_late(stretch["cwd"], self._id, self._allowance)
                except SnapshotError as error:
                    raise SnapshotError(f"there is no snapshot of the end of turn {span.turn_id}: {error}") from None
                found.endings.append(closing_record(span.id, closing))
                found.whole.append(closed(stretch, closing))
            elif stretch["before"]:
                found.whole.append(stretch)
            elif not stretch.get("added"):
                raise SnapshotError(f"there is no snapshot of turn {span.turn_id}: {stretch.get('fault')}")
            elif (folder := os.path.relpath(stretch["cwd"], self._cwd)) not in found.unrecorded:
                found.unrecorded.append(folder)
        return found

    def _require_here(self, stretches: list[Json]) -> None:
        for stretch in stretches:
            if (there := stretch.get("environment", LOCAL)) != self._environment:
                raise SnapshotError(f"the files were changed on `{there}`, and the thread is on `{self._environment}`")

    async def _require_watched(self, turns: list[StoredTurn]) -> None:
        unwatched = [turn for turn in turns if turn.id not in self._rollout.fold.snapshots.turns]
        if turn := await in_worker(lambda: next(filter(self._may_have_changed_files, unwatched), None)):
            raise SnapshotError(f"there is no snapshot of turn {turn.id}, as whatever ran it took none")

    def _may_have_changed_files(self, turn: StoredTurn) -> bool:
        """A command that the user ran is the user's own change."""
        items = shown_items(self._rollout, turn, turn.ids_of("fileChange") + turn.ids_of("commandExecution"))
        ran = (item for item in items if item.get("status") == "completed" or item.get("exitCode") is not None)
        return any(item.get("source") != "userShell" for item in ran)


def named(paths: list[str]) -> str:
    """Quoted, since a file's name may say anything."""
    rest = f" and {len(paths) - MOST_NAMED} more" if len(paths) > MOST_NAMED else ""
    return ", ".join(json.dumps(path, ensure_ascii=False) for path in paths[:MOST_NAMED]) + rest


def _result(planned: Planned, stretches: Stretches | None = None) -> FilesRestoreResponse:
    changed = stretches.with_unrecorded(planned.changed) if stretches else planned.changed
    return {**changed, "applied": False, "conflicts": planned.conflicts}


def _note(lead: str, changed: FilesChanged) -> Record:
    words = {"add": "Brought back", "update": "Changed", "delete": "Removed"}
    lines = [f"{lead}."]
    for kind, word in words.items():
        if paths := [each["path"] for each in changed["files"] + changed.get("folders", []) if each["kind"] == kind]:
            lines.append(f"{word}: {named(paths)}")
    for move in changed.get("moves", [])[:MOST_NAMED]:
        lines.append(f"Moved: {named([move['source']])} to {named([move['target']])}")
    return response_item(message("developer", "\n".join(lines)))


@contextlib.contextmanager
def _refused(what: str) -> Iterator[None]:
    try:
        yield
    except SnapshotError as error:
        raise RpcError(legible(f"{what}: {error}")) from None
