"""Noticing changes to a file, or to the entries of a folder.

It compares snapshots. Unlike the kernel's notifications, that works for a path that does not exist yet or is
replaced, and on network and container mounts.
"""

import contextlib
import os
import stat

import anyio.to_thread

INTERVAL = 0.2
REST = 20  # A snapshot that is slow to take is followed by this many times as long a pause.

Snapshot = dict[str, tuple[int, ...]]


class PathWatch:
    """Remembers how a path last looked. Making one takes the first snapshot, which blocks."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._seen = _snapshot(path)
        self._pause = INTERVAL

    async def changes(self) -> list[str]:
        """Wait for paths to be made, changed or removed."""
        while True:
            await anyio.sleep(self._pause)
            began = anyio.current_time()
            changed = await anyio.to_thread.run_sync(self._compare, abandon_on_cancel=True)
            self._pause = max(INTERVAL, REST * (anyio.current_time() - began))
            if changed:
                return changed

    def _compare(self) -> list[str]:
        before, self._seen = self._seen, _snapshot(self._path)
        return sorted({path for path, _ in before.items() ^ self._seen.items()})


def _snapshot(path: str) -> Snapshot:
    found: Snapshot = {}
    with contextlib.suppress(OSError):
        found[path] = _signature(os.stat(path))
        with os.scandir(path) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    found[entry.path] = _signature(entry.stat(follow_symlinks=False))
    return found


def _signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):  # Its times change with its entries, which speak for themselves.
        return status.st_mode, status.st_ino
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
