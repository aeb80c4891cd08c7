"""One writer for each thread, across processes. The reference keeps the same locks."""

import contextlib
import fcntl
from pathlib import Path
from typing import Self

from appserver.protocol.errors import RpcError
from appserver.support.files import locked, private


class WriterLock:
    """Lock files are opened under a shared lock on the folder, and removed only under an exclusive one."""

    def __init__(self, home: Path, thread_id: str) -> None:
        self._path = home / "thread-writer-locks" / f"{thread_id}.lock"
        self._coordination = self._path.with_name(".coordination.lock")
        with locked(self._coordination, fcntl.LOCK_SH):
            self._file = open(self._path, "ab", 0, opener=private)  # noqa: SIM115  Held until `release`.
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._file.close()
                raise RpcError(f"thread {thread_id} already has an active writer") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        # A file that cannot be removed just now does no harm, and a home that has been moved must not be made anew.
        with self._file, contextlib.suppress(OSError), open(self._coordination, "rb") as coordination:
            fcntl.flock(coordination, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._path.unlink()
