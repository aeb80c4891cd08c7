"""One writer for each thread, across processes. The reference keeps the same locks."""

import contextlib
import fcntl
from pathlib import Path
from typing import Self

from appserver.store.store import Busy
from appserver.support.private_files import locked, private

COORDINATION = ".coordination.lock"


class WriterLock:
    """The right to write one thread.

    Lock files are opened under a shared lock on the folder, and removed only under an exclusive one.
    """

    def __init__(self, home: Path, thread_id: str) -> None:
        self._path = _lock_file(home, thread_id)
        self._coordination = self._path.with_name(COORDINATION)
        with locked(self._coordination, fcntl.LOCK_SH):
            self._file = open(self._path, "ab", 0, opener=private)  # noqa: SIM115  Held until `release`.
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._file.close()
                raise Busy(thread_id) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def note_start(self, offset: int) -> None:
        """Say where this writer's records begin, for `writing_since`."""
        with contextlib.suppress(OSError):  # A thread can be read on a full disk.
            self._file.truncate(0)
            self._file.write(b"%d" % offset if offset else b"")

    def release(self) -> None:
        # A file that cannot be removed just now does no harm, and a home that has been moved must not be made anew.
        with self._file, contextlib.suppress(OSError), open(self._coordination, "rb") as coordination:
            fcntl.flock(coordination, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._path.unlink()


def writing_since(home: Path, thread_id: str) -> int | None:
    """The offset at which the thread's writer took it, or None if it has no writer. The reference does not say: 0."""
    path = _lock_file(home, thread_id)
    try:
        with open(path, "rb") as file, open(path.with_name(COORDINATION), "rb") as coordination:
            fcntl.flock(coordination, fcntl.LOCK_EX)  # Or this test of the lock could turn a writer away.
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0)
            fcntl.flock(file, fcntl.LOCK_UN)
    except (OSError, ValueError):
        pass
    return None


def _lock_file(home: Path, thread_id: str) -> Path:
    return home / "thread-writer-locks" / f"{thread_id}.lock"
