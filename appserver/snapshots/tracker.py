"""Taking snapshots of one folder. Each is made from the one before, so it costs what changed."""

import contextlib
import itertools
import json
import os
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from appserver.snapshots.covered_files import MAX_SNAPSHOT_FILE, Coverage
from appserver.snapshots.entries import PathEntry, has_bytes
from appserver.snapshots.git import Git, SnapshotError
from appserver.snapshots.objects import Lender, TreeWriter, missing, writing
from appserver.snapshots.provenance import Trail
from appserver.snapshots.repository import SnapshotStore, write_whole
from appserver.snapshots.scanner import FolderListing, Limits, Scanner, Sighting, TooLarge
from appserver.support.ignore_rules import IgnoreFiles
from appserver.support.user_files import opened_folder, read_state

MAX_SECONDS = 60
REFUSAL_SECONDS = 600  # How long a folder that is past a limit is not looked at again.
_MANY = 200  # With so many sightings, or so many bytes, it pays to ask git which files it has already.
_MUCH = 1 << 20
_BATCH = 4000
_BATCH_SIZE = 32 << 20

Read = tuple[Sighting, bytes | None]


@lru_cache(maxsize=8)
def tracker_of(home: Path, variables: tuple[tuple[str, str], ...], folder: str) -> "Tracker":
    """Those of the folders that were used last are kept. `folder` is a real path."""
    return Tracker(SnapshotStore(home, dict(variables)), folder)


class Tracker:
    """All that this process knows of a folder: its newest snapshot, and how its files looked then."""

    def __init__(self, store: SnapshotStore, folder: str) -> None:
        self.folder = folder
        self.repository = store.repository(folder)
        self.written = 0  # Bytes given to git, for whoever keeps the store within its limit.
        self.lock = threading.RLock()  # Its holder sees no other snapshot taken.
        self.trails: weakref.WeakSet[Trail] = weakref.WeakSet()  # Each is extended by every scan.
        self._bytes_read = 0
        self._home = os.path.realpath(store.home)
        self._scanner: Scanner | None = None
        self._snapshot: str | None = None
        self._last_read: dict[str, PathEntry | None] = {}  # Files that are too new to be told by their times.
        self._generation = ""
        self._pinned: object = None
        self._refusal: tuple[str, Limits, float] | None = None

    def take(self, owners: Iterable[str], limits: Limits) -> str:
        """Take a snapshot, pin it for each owner, and return its id. Raises SnapshotError."""
        with self.lock:
            return self._take(owners, None, limits, renew=False)

    def prepare(self, owner: str, limits: Limits) -> None:
        """Do now whatever would make the next snapshot slow. A fault is left for that one to meet."""
        if self.lock.acquire(blocking=False):
            with contextlib.ExitStack() as stack, contextlib.suppress(SnapshotError):
                stack.callback(self.lock.release)
                if not self._scanner or self._scanner.wants_walk:
                    self._take([owner], "prepared", limits, renew=True)

    def left_out_at(self, path: str) -> str | None:
        """The left-out entry that the path is, or lies in."""
        with self.lock:
            return self._scanner.left_out_at(path) if self._scanner else None

    def covers(self, real_path: str) -> bool:
        path = real_path.removeprefix(self.folder + "/")
        with self.lock:
            return self._scanner is not None and path != real_path and not self.left_out_at(path)

    def ignores(self, real_path: str) -> bool:
        """Whether git ignores a covered file, or did at an earlier snapshot."""
        with self.lock:
            if not self._scanner:
                return IgnoreFiles(variables=self.repository.variables).ignores(real_path)
            return real_path.removeprefix(self.folder + "/") in self._scanner.ignored

    @property
    def git_repositories(self) -> list[Path]:
        """The user's: the one that holds the folder, and those inside it."""
        return list(self._scanner.coverage.repositories) if self._scanner else []

    def _take(self, owners: Iterable[str], pin: str | None, limits: Limits, renew: bool) -> str:
        if self.folder in ("/", self._home):
            raise TooLarge("it is the root of the disk" if self.folder == "/" else "it is appserver's own home")
        if self._refusal and self._refusal[1] == limits and time.monotonic() < self._refusal[2]:
            raise TooLarge(self._refusal[0])
        began, read_before = time.monotonic(), self._bytes_read
        try:
            with self.repository.opened(create=True) as git:
                scanner = self._resumed()
                self._scanner = None  # A scan that fails halfway leaves it ahead of the snapshot.
                sightings, trail = scanner.scan(git, limits, renew)
                for each in self.trails:
                    each.extend(trail)
                reads = self._news(self._read(scanner, sightings))
                if (first := next(reads, None)) or not self._snapshot:
                    reads = itertools.chain([first] if first else [], reads)
                    self._snapshot = self._write(git, reads, began + MAX_SECONDS)
                self._scanner = scanner
                self._pin(owners, pin or self._snapshot, self._snapshot)
                if len(sightings) >= _MANY or self._bytes_read - read_before >= _BATCH_SIZE:
                    self._save(scanner)
                return self._snapshot
        except TooLarge as error:
            self._refusal = str(error), limits, time.monotonic() + REFUSAL_SECONDS
            raise

    def _pin(self, owners: Iterable[str], name: str, snapshot: str) -> None:
        """Most calls change nothing, so the last pins are made again only once a minute, to keep their age true."""
        pinned = (sorted(owners), name, snapshot, self._generation, time.monotonic() // 60)
        for owner in pinned[0] if pinned != self._pinned else ():
            self.repository.pin(owner, name, snapshot)
        self._pinned = pinned

    def _resumed(self) -> Scanner:
        """Go on from memory, or else from what some process saved, or else from nothing."""
        generation = self.repository.generation
        if not (self._scanner and self._is_whole(self._snapshot, self._generation)):
            self._snapshot, listings = self._saved()
            coverage = Coverage(self.folder, self._home, self.repository.variables)
            self._scanner, self._last_read = Scanner(self.folder, coverage, listings), {}
        self._generation = generation
        return self._scanner

    def _news(self, reads: Iterable[Read]) -> Iterator[Read]:
        """Without the files that were read again only to be sure. If those are all, no git need be started."""
        for read in reads:
            path, was_there, now = read[0]
            if not (was_there and has_bytes(now) and self._last_read.get(path) == now):
                if len(self._last_read) >= _MANY:
                    self._last_read.clear()
                self._last_read[path] = now
                yield read

    def _is_whole(self, snapshot: str | None, generation: str) -> bool:
        repository = self.repository
        return generation == repository.generation or any(pin.snapshot == snapshot for pin in repository.pins())

    def _saved(self) -> tuple[str | None, dict[str, FolderListing]]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            snapshot, generation, listings = json.loads((self.repository.path / "marks").read_bytes())
            if self._is_whole(snapshot, generation):
                return snapshot, {folder: FolderListing(*fields) for folder, fields in listings}
        return None, {}

    def _save(self, scanner: Scanner) -> None:
        """It is only a cache. One that is out of date is still true of its own snapshot."""
        listings = ",".join(map(json.dumps, scanner.listings.items()))  # In pieces, so that other threads get to run.
        with contextlib.suppress(OSError):
            write_whole(self.repository.path / "marks", f'["{self._snapshot}","{self._generation}",[{listings}]]')

    def _write(self, git: Git, reads: Iterable[Read], deadline: float) -> str:
        lender: Lender | None = None
        with writing(git) as writer, writer.tree(self._snapshot):
            for batch in _batches(reads):
                if time.monotonic() > deadline:
                    raise TooLarge(f"reading it takes more than {MAX_SECONDS} seconds")
                blobs = {sighting.now.id: data for sighting, data in batch if sighting.now and data is not None}
                lacking = set(blobs)
                self._bytes_read += (size := sum(map(len, blobs.values())))
                if len(blobs) >= _MANY or size >= _MUCH:
                    lender = lender or self._lender()
                    lacking = set(itertools.filterfalse(lender.link_loose, missing(git, blobs)))
                self._put(writer, batch, lacking)
        return writer.trees[0]

    def _lender(self) -> Lender:
        lender = Lender(self.folder, self.repository.path)
        if not self._snapshot:  # Later packs of the user's would mostly repeat these.
            lender.link_packs()
        return lender

    def _put(self, writer: TreeWriter, batch: list[Read], lacking: set[str]) -> None:
        for sighting, data in batch:
            if sighting.was_there:
                writer.remove(sighting.path)
            if sighting.now:
                sent = data if sighting.now.id in lacking else None
                writer.put(sighting.path, sighting.now, sent)
                self.written += len(sent or b"")

    def _read(self, scanner: Scanner, sightings: list[Sighting]) -> Iterator[Read]:
        for parent, siblings in itertools.groupby(sightings, lambda sighting: os.path.dirname(sighting.path)):
            with contextlib.ExitStack() as stack:
                folder = None
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    folder = stack.enter_context(opened_folder(f"{self.folder}/{parent}"))
                for sighting in siblings:
                    yield (read := _with_bytes(sighting, folder))
                    if sighting.now and not read[0].now:
                        scanner.doubt(sighting.path)


def _with_bytes(sighting: Sighting, folder: int | None) -> Read:
    """A file that has changed again since the scan is taken as it is now, and read again next time."""
    if not sighting.now or sighting.now.kind != "file":
        return sighting, None
    try:
        state = None if folder is None else read_state(os.path.basename(sighting.path), MAX_SNAPSHOT_FILE, folder)
    except OSError as error:
        if error.errno and not isinstance(error, PermissionError | FileNotFoundError):
            raise
        return sighting._replace(now=PathEntry("left out")), None
    return sighting._replace(now=state and PathEntry.of(state)), state.data if state else None


def _batches(reads: Iterable[Read]) -> Iterator[list[Read]]:
    batch: list[Read] = []
    size = 0
    for read in reads:
        batch.append(read)
        size += len(read[1] or b"")
        if len(batch) >= _BATCH or size >= _BATCH_SIZE:
            yield batch
            batch, size = [], 0
    yield batch
