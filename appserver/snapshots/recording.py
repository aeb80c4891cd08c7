"""Recording the stretches in which one thread's tools are at work."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from appserver.config.git_info import git_info
from appserver.snapshots.covered_files import signature
from appserver.snapshots.entries import is_within, outermost
from appserver.snapshots.git import SnapshotError
from appserver.snapshots.objects import compare
from appserver.snapshots.other_writers import WorkMailbox
from appserver.snapshots.provenance import Findings, Moments, Trail, examine, file_clock
from appserver.snapshots.repository import SnapshotStore
from appserver.snapshots.scanner import Limits
from appserver.snapshots.stretches import EVERYTHING, reaches
from appserver.snapshots.tracker import Tracker
from appserver.support.jsons import Json
from appserver.support.log import log
from appserver.support.text import legible

MOST_STORED = 1000  # Paths of one kind. With more than this, the whole folder is in doubt.
_MOST_REMEMBERED = 500  # Stretches whose times are kept.


class Claim(NamedTuple):
    """Some work that may change files from now on."""

    name: str
    owners: tuple[str, ...]  # For whom its snapshots are kept.
    turn: str
    roots: tuple[str, ...]  # The folders to take snapshots of, the main one first.
    writable: Mapping[str, bool]  # By real path, with "" for the root of the disk. The innermost decides.
    exact: bool = False  # `writable` names the very files that it changes.
    background: bool = False  # Nobody waits for it, so any change may as well be the user's.


class Recorded(NamedTuple):
    """Parts of stretches, by the name of the claim and the root. An opening and its closing make a stretch."""

    closings: dict[tuple[str, str], Json]
    openings: dict[tuple[str, str], Json]
    faults: dict[str, str]  # By root.


class Recording:
    """The stretches that are open. Each call of `record` ends them all, and begins the next with the same snapshot."""

    def __init__(self, store: SnapshotStore, tracker_of: Callable[[str], Tracker]) -> None:
        self._store = store
        self._tracker_of = tracker_of
        self._open: dict[str, _OpenStretch] = {}  # By root.
        self._times: deque[tuple[set[str], int, int]] = deque(
            maxlen=_MOST_REMEMBERED
        )  # The turns, and from when to when.

    def record(self, claims: Sequence[Claim], limits: Limits) -> Recorded:
        called, scanned = time.time_ns(), file_clock()
        result, earlier, self._open = Recorded({}, {}, {}), self._open, {}
        roots = {root: os.path.realpath(root) for root in (*earlier, *(r for claim in claims for r in claim.roots))}
        for root, folder in sorted(roots.items(), key=lambda each: len(each[1])):  # Outer folders first.
            here = [claim for claim in claims if root in claim.roots and self._is_due(claim, root, folder)]
            if not ((last := earlier.get(root)) or here):
                continue
            try:
                self._turn_over(root, last, here, limits, called, result)
            except Exception as error:
                if not isinstance(error, SnapshotError | OSError):
                    log("error", "a snapshot failed", exc_info=True)
                result.faults[root] = str(error)
                result.openings.update({(claim.name, root): _opening(claim, root, None) for claim in here})
            finally:
                if last:
                    last.mailbox.close()
        began = file_clock()
        for root, stretch in self._open.items():
            goes_on = root in earlier and earlier[root].sure  # Its tools did not wait for the snapshot.
            stretch.scanned, stretch.began = scanned, scanned if goes_on else began
            stretch.stamps = _stamps(stretch.claims)
        return result

    def close(self) -> None:
        for stretch in list(self._open.values()):
            stretch.mailbox.close()

    def _is_due(self, claim: Claim, root: str, folder: str) -> bool:
        """Not if the snapshot of another root holds this one. Files beyond all roots are named under the first."""
        for other in self._open.values():
            if claim in other.claims and (folder == other.tracker.folder or other.tracker.covers(folder)):
                return False
        return any(_reach(claim, folder).values()) or (claim.exact and root == claim.roots[0])

    def _turn_over(
        self, root: str, last: "_OpenStretch | None", claims: list[Claim], limits: Limits, called: int, result: Recorded
    ) -> None:
        tracker = last.tracker if last else self._tracker_of(root)
        owners = {owner for claim in (*claims, *(last.claims if last else ())) for owner in claim.owners}
        with tracker.lock:
            snapshot = tracker.take(owners, limits)
            following = _OpenStretch(self._store, tracker, snapshot, claims) if claims else None
            if last:
                tracker.trails.discard(last.trail)
                ended = time.time_ns() if following and following.sure else called
                closings = self._close(last, snapshot, ended)
                result.closings.update({(name, root): closing for name, closing in closings.items()})
                last.mailbox.close()
            if following:
                following.open()
                self._open[root] = following
                for claim in claims:
                    result.openings[claim.name, root] = _opening(claim, root, snapshot, tracker.folder)

    def _close(self, stretch: "_OpenStretch", after: str, ended: int) -> dict[str, Json]:
        tracker, turns = stretch.tracker, {claim.turn for claim in stretch.claims}

        def earlier(moment: int) -> bool:
            return any(began <= moment <= end for whose, began, end in self._times if whose & turns)

        moments = Moments(stretch.scanned, stretch.began, ended, earlier)
        found = examine(tracker.folder, stretch.trail, moments, tracker.left_out_at)
        if stretch.sure:
            self._times.append((turns, stretch.began, ended))
        if stretch.sure and after != stretch.before:
            found.disputed += stretch.mailbox.disputed()
            stretch.mailbox.tell(stretch.changed_paths(after))
        return {claim.name: stretch.closing(claim, after, found) for claim in stretch.claims}


class _OpenStretch:
    """A span of time, still running, in which tools may be writing to one folder."""

    def __init__(self, store: SnapshotStore, tracker: Tracker, before: str, claims: list[Claim]) -> None:
        self.tracker = tracker
        self.before = before
        self.claims = claims
        self.sure = any(not claim.background for claim in claims)
        self.trail = Trail()
        self.mailbox = WorkMailbox(store, tracker.folder)
        self.scanned = self.began = 0
        self.stamps: dict[str, int] = {}
        self._heads = {top: git_info(top) for top in tracker.git_repositories}

    def open(self) -> None:
        if self.sure:  # A server in the background must not put all that other threads do in doubt.
            self.mailbox.open()
        self.tracker.trails.add(self.trail)

    def changed_paths(self, after: str) -> Iterable[str]:
        """Git is asked only once they are wanted."""
        with self.tracker.repository.opened() as git:
            yield from (change.path for change in compare(git, [(self.before, after)])[0])

    def closing(self, claim: Claim, after: str, found: Findings) -> Json:
        folder, reach = self.tracker.folder, _reach(claim, self.tracker.folder)
        beyond = [f"{top}/.git/HEAD" for top, head in self._heads.items() if head and git_info(top) not in (head, None)]
        beyond += [f"{folder}/{path}" for path in outermost(found.altered)]
        for path, stamp in _stamps([claim]).items():
            inner = [root for root in map(os.path.realpath, claim.roots) if is_within(path, root)]
            is_ours = is_within(path, folder) or not inner
            if stamp != self.stamps.get(path) and is_ours and not self.tracker.covers(path):
                beyond.append(path)
        left_out = [legible(os.path.relpath(path, folder)) for path in beyond if reaches(claim.writable, path)]
        closing: Json = {"left_out": left_out[:MOST_STORED]}
        if after != self.before:
            moves = [list(move) for move in found.moves if all(reaches(reach, end) for end in move)]
            paths = {"foreign": found.foreign, "disputed": found.disputed, "brought": found.brought}
            whole = all(map(_can_store, [*paths.values(), [end for move in moves for end in move]]))
            closing |= paths | {"moves": moves} if whole else {}
            if claim.background or not whole:
                closing["disputed"] = [EVERYTHING]
        return {"after": after} | {key: value for key, value in closing.items() if value}


def _opening(claim: Claim, root: str, before: str | None, folder: str = "") -> Json:
    opening: Json = {"cwd": root, "before": before}
    if root != claim.roots[0]:
        opening["added"] = True
    if before and (reach := _reach(claim, folder)) != {EVERYTHING: True} and _can_store(list(reach)):
        opening["reach"] = reach
    return opening


def _reach(claim: Claim, folder: str) -> dict[str, bool]:
    inside = {path: allowed for path, allowed in claim.writable.items() if path.startswith(folder + "/")}
    return {EVERYTHING: reaches(claim.writable, folder)} | {path[len(folder) + 1 :]: inside[path] for path in inside}


def _stamps(claims: Iterable[Claim]) -> dict[str, int]:
    """Of the files that exact claims name, to tell whether one changed that no snapshot has."""
    stamps = {path: 0 for claim in claims if claim.exact for path in claim.writable}
    for path in stamps:
        with contextlib.suppress(OSError):
            stamps[path] = signature(os.lstat(path))
    return stamps


def _can_store(paths: list[str]) -> bool:
    return len(paths) <= MOST_STORED and all(legible(path) == path for path in paths)
