"""Keeping the store within its limits of size and age, and handing on or freeing an owner's snapshots."""

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from appserver.snapshots.git import Git, SnapshotError
from appserver.snapshots.other_writers import remove_abandoned
from appserver.snapshots.repository import Pin, Repository, SnapshotStore, write_whole
from appserver.snapshots.tracker import Tracker
from appserver.support.log import log

TIDY_SECONDS = 3600
MOST_PACKS = 200  # Each snapshot adds one, and git looks through them all.
_LARGE_PACK = 16 << 20
_DAY = 24 * 3600
_tidying = threading.Lock()


def free(store: SnapshotStore, owner: str) -> None:
    """Drop an owner's snapshots. What another owner has pinned as well stays."""
    for repository in store.repositories():
        if repository.pins_of(owner).exists():
            with _logged(), repository.opened(alone=True) as git:
                held = {pin.snapshot for pin in repository.pins()}
                shutil.rmtree(repository.pins_of(owner))
                if held != {pin.snapshot for pin in repository.pins()} or not held:
                    _collect(repository, git, thorough=True)


def share(store: SnapshotStore, owner: str, heir: str) -> None:
    """Give `heir` pins of its own on all of an owner's snapshots. They keep their age."""
    for repository in store.repositories():
        if repository.pins_of(owner).exists():
            with _logged(), repository.opened():
                shutil.copytree(repository.pins_of(owner), repository.pins_of(heir), dirs_exist_ok=True)


def tidy_if_due(store: SnapshotStore, tracker: Tracker, most_bytes: int, most_days: float) -> None:
    """It returns at once. If the process ends before the tidying does, that is still due for the next."""
    with contextlib.suppress(OSError):
        if not _stamp(store).exists():
            write_whole(_stamp(store), "")
        stale = abs(time.time() - _stamp(store).stat().st_mtime) > TIDY_SECONDS
        if tracker.written > most_bytes // 20 or len(_packs(tracker.repository)) > MOST_PACKS:
            tracker.written, stale = 0, True
            os.utime(_stamp(store), (0, 0))
        if stale and not _tidying.locked():
            threading.Thread(target=tidy, args=(store, most_bytes, most_days), daemon=True).start()


def tidy(store: SnapshotStore, most_bytes: int, most_days: float) -> None:
    """Drop the snapshots that are too old, and then the oldest until the store is small enough."""
    with _tidying, _logged():
        now = time.time()
        _remove_older(store.path.glob("*.tmp"), now - TIDY_SECONDS)
        remove_abandoned(store)
        _drop(store, before=now - most_days * _DAY)
        # The two newest stay, so that the last change can be undone.
        times = _times(store)
        while len(times) > 2 and size_of(store) > most_bytes:
            times = times[min(len(times) // 4 + 1, len(times) - 2) :]
            _drop(store, before=times[0])
        write_whole(_stamp(store), "")


def size_of(store: SnapshotStore) -> int:
    """A file that is also the user's takes no room of ours."""
    size = 0
    for folder, _, names in os.walk(store.path):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(os.path.join(folder, name))
                size += status.st_blocks * 512 if status.st_nlink == 1 else 0
    return size


def _drop(store: SnapshotStore, before: float) -> None:
    for repository in store.repositories():
        with _logged(), repository.opened(alone=True) as git:
            pins = repository.pins()
            old = [pin for pin in pins if pin.made < before]
            for pin in old:
                _unpin(pin)
            if old or not pins or len(_packs(repository)) > MOST_PACKS:
                _collect(repository, git, thorough=bool(old))


def _collect(repository: Repository, git: Git, thorough: bool) -> None:
    """Remove the objects that no pin keeps. Unless `thorough`, large packs are spared the rewriting."""
    if not repository.pins():
        repository.remove()
        return
    repository.begin_generation()
    leftovers = ("*.tmp", "fast_import_crash_*", "objects/pack/tmp_*", "objects/pack/.tmp-*", "objects/pack/*.keep")
    _remove_older((path for pattern in leftovers for path in repository.path.glob(pattern)), float("inf"))
    statuses = {pack.name: pack.stat() for pack in _packs(repository)}
    borrowed = [name for name, status in statuses.items() if status.st_nlink > 1]
    large = [name for name, status in statuses.items() if status.st_size > _LARGE_PACK and not thorough]
    kept = [f"--keep-pack={name}" for name in borrowed + large]
    git.run("repack", "-a", "-d", "-n", "-q", "--window=0", "--no-write-bitmap-index", *kept)
    git.run("prune")


def _stamp(store: SnapshotStore) -> Path:
    return store.path / "tidied"


def _packs(repository: Repository) -> list[Path]:
    return list(repository.path.glob("objects/pack/*.pack"))


def _times(store: SnapshotStore) -> list[float]:
    return sorted({pin.made for repository in store.repositories() for pin in repository.pins()})


def _unpin(pin: Pin) -> None:
    pin.path.unlink()
    with contextlib.suppress(OSError):
        pin.path.parent.rmdir()


def _remove_older(paths: Iterable[Path], limit: float) -> None:
    for path in list(paths):
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < limit:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)


@contextlib.contextmanager
def _logged() -> Iterator[None]:
    """A fault in upkeep fails no request. The next tidying tries again."""
    try:
        yield
    except (SnapshotError, OSError) as error:
        log("info", "snapshots could not be tidied", cause=str(error))
