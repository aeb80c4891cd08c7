"""A thread's rules for showing and taking back what its turns did to the files.

A restore is stored as unfinished before the first file is written, and as finished after the last. So after a kill
the rollout says which files may have changed, and what they were.
"""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Literal

from appserver.config.layers import Config
from appserver.protocol.errors import RpcError
from appserver.protocol.files import ChangedFile, FilesDiffResponse, FilesRestoreResponse
from appserver.protocol.responses import message
from appserver.rollout.fold.snapshots import Restore, TurnSnapshots, closing_record, restore_record
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.format.records import Record, response_item
from appserver.rollout.rollout import Rollout, StorageError
from appserver.rollout.wire_turns import shown_items
from appserver.snapshots.git import SnapshotError
from appserver.snapshots.plans import RestorePlan, Stretch
from appserver.snapshots.restoring import Restoration, net_diff, remove_drafts
from appserver.snapshots.workspace import HalfDone
from appserver.support.clock import new_id
from appserver.support.disk import legible
from appserver.support.tasks import in_worker
from appserver.support.text import encodable
from appserver.threads.turn.recorder import TurnRecording, prefix_of

MAX_DIFF = 16 << 20
MOST_NAMED = 50  # Files, in a note to the model or in an error.

Commit = Callable[..., Awaitable[None]]  # Takes records.
Stretches = dict[str, list[Stretch]]  # By cwd, oldest first.


class Undo:
    """One request about the files of one thread. To change them, the caller must be the thread's writer."""

    def __init__(self, config: Config, rollout: Rollout, cwd: str) -> None:
        if rollout.ephemeral:
            raise RpcError("there is no snapshot: an ephemeral thread keeps none")
        self._config = config
        self._rollout = rollout
        self._id = rollout.header.id
        self._cwd = cwd

    async def diff(self, turn_id: str | None) -> FilesDiffResponse:
        snapshots = self._rollout.fold.snapshots
        if turn_id is None:
            shown, turns = list(self._rollout.fold.history.turns), snapshots.standing()
        else:
            shown = [self._rollout.fold.history.turns[self.position(turn_id)]]
            turns = [snapshots.turns[turn_id]] if turn_id in snapshots.turns else []
        with _refused("the changes cannot be shown"):
            return await in_worker(self._diff, shown, turns)

    async def preview(self, turn_id: str) -> FilesRestoreResponse:
        with _refused("the files cannot be restored"):
            stretches, _ = await in_worker(self._stretches, *self._since(turn_id))
            return self._result(await in_worker(self._plan, stretches, _stretches_of(self._unfinished())))

    async def restore(
        self, turn_id: str, commit: Commit, force: bool = False, finish: Commit | None = None
    ) -> FilesRestoreResponse:
        """If it is applied, `finish` commits its last records. Should that fail, the files are put back."""
        shown, turns = self._since(turn_id)
        with _refused("the files cannot be restored"):
            stretches, endings = await in_worker(self._stretches, shown, turns)
            cut_off = self._unfinished()
            restorations = await in_worker(self._plan, stretches, _stretches_of(cut_off))
            if cut_off and _may_go_ahead(restorations, force):
                await self.redo(commit, tell=False)  # So that a redo of this restore returns to before both.
                restorations = await in_worker(self._plan, stretches)
            result = self._result(restorations)
            if not _may_go_ahead(restorations, force):
                return result
            restorations = [each for each in restorations if each.plan.changes]
            if not restorations:
                await (finish or commit)()
                return {**result, "applied": True}
            restore = await in_worker(self._keep, restorations, turns)
            await commit(*endings, restore_record(restore, "unfinished"))
            note = _note("The user has undone your changes to these files", result)
            await self._apply(restore, restorations, commit, finish or commit, "finished", [note])
        return {**result, "applied": True}

    async def redo(self, commit: Commit, tell: bool = True) -> FilesRestoreResponse:
        if not (restore := self._rollout.fold.snapshots.last_restore):
            raise RpcError("nothing to redo: the thread has no restore to take back")
        with _refused("the restore cannot be taken back"):
            if not restore.finished:
                await in_worker(self._remove_drafts, restore)
            restorations = await in_worker(self._plan, _stretches_of(restore))
            result = self._result(restorations)
            if result["conflicts"]:
                return result
            await commit(restore_record(restore, "unfinished"))
            note = _note("The user has taken back the undoing of your changes to these files", result)
            await self._apply(restore, restorations, commit, commit, "gone", [note] if tell else [])
        return {**result, "applied": True}

    def position(self, turn_id: str) -> int:
        if (position := self._rollout.fold.history.position(turn_id)) is None:
            raise RpcError(f"turn not found: {turn_id}")
        return position

    async def _apply(
        self,
        restore: Restore,
        restorations: list[Restoration],
        commit: Commit,
        finish: Commit,
        state: Literal["finished", "gone"],
        notes: list[Record],
    ) -> None:
        """Write the files and store that, or else do neither."""
        applied = []
        try:
            for restoration in restorations:
                await in_worker(restoration.apply, self._id, restore.id)
                applied.append(restoration)
            await finish(restore_record(restore, state), *notes)
        except HalfDone:
            raise
        except (SnapshotError, RpcError):
            for restoration in reversed(applied):
                await in_worker(restoration.apply, self._id, restore.id, True)
            if state == "finished" or restore.finished:
                with contextlib.suppress(StorageError):  # It then counts as cut off, which is harmless.
                    await commit(restore_record(restore, "gone" if state == "finished" else "finished"))
            raise

    def _since(self, turn_id: str) -> tuple[list[StoredTurn], list[TurnSnapshots]]:
        """That turn and the later ones, and the snapshots of those that have not been taken back."""
        shown = list(self._rollout.fold.history.turns.walk(self.position(turn_id)))
        return shown, self._rollout.fold.snapshots.standing(shown[0].offset)

    def _unfinished(self) -> Restore | None:
        restore = self._rollout.fold.snapshots.last_restore
        return restore if restore and not restore.finished else None

    def _diff(self, shown: list[StoredTurn], turns: list[TurnSnapshots]) -> FilesDiffResponse:
        result: FilesDiffResponse = {"diff": "", "files": [], "leftOut": [], "truncated": False}
        for cwd, stretches in self._stretches(shown, turns)[0].items():
            plan, diff = net_diff(self._config.home, cwd, stretches, prefix_of(cwd, self._cwd), MAX_DIFF)
            result["diff"] += diff.text
            result["truncated"] |= diff.truncated
            result["files"] += self._files(cwd, plan)
            result["leftOut"] += self._paths(cwd, plan.left_out)
        return result

    def _stretches(self, shown: list[StoredTurn], turns: list[TurnSnapshots]) -> tuple[Stretches, list[Record]]:
        """The present stands in for the end of a turn that has none. The records would make that its end for good."""
        for turn in shown:
            if turn.id not in self._rollout.fold.snapshots.turns and self._may_have_changed_files(turn):
                raise SnapshotError(f"there is no snapshot of turn {turn.id}, as whatever ran it took none")
        stretches: Stretches = defaultdict(list)
        endings = []
        for each in turns:
            if not each.before:
                raise SnapshotError(f"there is no snapshot of turn {each.turn_id}: {each.fault}")
            after, disputed = each.after, list(each.disputed)
            if not after:
                after, others = self._present(each)
                endings.append(closing_record(each.turn_id, after, others))
                disputed += others
            if after != each.before:
                stretches[each.cwd].append(Stretch(each.before, after, disputed))
        return stretches, endings

    def _present(self, turn: TurnSnapshots) -> tuple[str, list[str]]:
        """A snapshot, and its disputed paths."""
        recorder = TurnRecording(self._config, self._rollout.header, turn.turn_id, turn.cwd)
        try:
            after = recorder.take("present")
        except SnapshotError as error:
            raise SnapshotError(f"there is no snapshot of the end of turn {turn.turn_id}: {error}") from None
        return after, recorder.disputed_in(turn)

    def _may_have_changed_files(self, turn: StoredTurn) -> bool:
        """A command that the user ran is the user's own change."""
        items = shown_items(self._rollout, turn, turn.ids_of("fileChange") + turn.ids_of("commandExecution"))
        ran = (item for item in items if item.get("status") == "completed" or item.get("exitCode") is not None)
        return any(item.get("source") != "userShell" for item in ran)

    def _plan(self, stretches: Stretches, later: Stretches | None = None) -> list[Restoration]:
        later = later or {}
        return [
            Restoration(self._config.home, cwd, [*stretches.get(cwd, ()), *later.get(cwd, ())])
            for cwd in stretches | later
        ]

    def _keep(self, restorations: list[Restoration], turns: list[TurnSnapshots]) -> Restore:
        restore_id = new_id()
        folders = tuple((each.cwd, *each.keep(self._id, restore_id)[:2]) for each in restorations)
        return Restore(restore_id, tuple(turn.turn_id for turn in turns), folders, finished=False)

    def _remove_drafts(self, restore: Restore) -> None:
        for cwd, before, after in restore.folders:
            remove_drafts(self._config.home, cwd, Stretch(before, after), restore.id)

    def _result(self, restorations: list[Restoration]) -> FilesRestoreResponse:
        result: FilesRestoreResponse = {"applied": False, "files": [], "conflicts": [], "leftOut": []}
        for each in restorations:
            result["files"] += self._files(each.cwd, each.plan)
            result["conflicts"] += self._paths(each.cwd, each.plan.conflicts)
            result["leftOut"] += self._paths(each.cwd, each.plan.left_out)
        return result

    def _files(self, cwd: str, plan: RestorePlan) -> list[ChangedFile]:
        return [{"path": self._path(cwd, change.path), "kind": change.kind} for change in plan.changes if change.kind]

    def _paths(self, cwd: str, paths: Iterable[str]) -> list[str]:
        return [self._path(cwd, path) for path in sorted(paths)]

    def _path(self, cwd: str, path: str) -> str:
        """An earlier turn may have run in another folder."""
        return legible(path if cwd == self._cwd else os.path.relpath(os.path.join(cwd, path), self._cwd))


def named(paths: list[str]) -> str:
    """Quoted, since a file's name may say anything."""
    rest = f" and {len(paths) - MOST_NAMED} more" if len(paths) > MOST_NAMED else ""
    return ", ".join(json.dumps(path, ensure_ascii=False) for path in paths[:MOST_NAMED]) + rest


def _note(lead: str, result: FilesRestoreResponse) -> Record:
    words = {"add": "Brought back", "update": "Changed", "delete": "Removed"}
    lines = [f"{lead}."]
    for kind, word in words.items():
        if paths := [file["path"] for file in result["files"] if file["kind"] == kind]:
            lines.append(f"{word}: {named(paths)}")
    return response_item(message("developer", "\n".join(lines)))


def _may_go_ahead(restorations: list[Restoration], force: bool) -> bool:
    return not any(each.plan.blocked if force else each.plan.conflicts for each in restorations)


def _stretches_of(restore: Restore | None) -> Stretches:
    return {cwd: [Stretch(before, after)] for cwd, before, after in restore.folders} if restore else {}


@contextlib.contextmanager
def _refused(what: str) -> Iterator[None]:
    try:
        yield
    except SnapshotError as error:
        raise RpcError(encodable(f"{what}: {error}")) from None
