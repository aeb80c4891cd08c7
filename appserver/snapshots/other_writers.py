"""Who else is changing a folder. Two snapshots cannot tell whose change is whose, so those at work tell each other.

Each has a mailbox, a file in the store, whose first line says where it works. Whoever changes files appends their
paths to the others' mailboxes. While it may be changing files that it has not told of yet, it locks its own.
"""

import contextlib
import fcntl
import json
import os
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from appserver.snapshots.repository import file_name, store_of, write_whole
from appserver.support.files import make_folder


def mailboxes_of(home: Path) -> Path:
    return store_of(home) / "working"


class WorkMailbox:
    """One stretch of work in a folder. It outlives a kill, and goes on collecting until it is removed."""

    def __init__(self, home: Path, name: str, folder: str, owner: str, principal: str) -> None:
        """`principal` is the owner on whose behalf this one works, and who counts its changes as its own."""
        self._path = mailboxes_of(home) / file_name(name)
        self._folder = folder
        self._owner = owner
        self._principal = principal
        self._busy: int | None = None  # The descriptor that holds the file locked.
        self._removed = False
        self._lock = threading.Lock()  # It may be removed while a worker that nobody waits for still uses it.

    def open(self) -> None:
        make_folder(self._path.parent)
        with self._lock:
            if not self._removed:
                write_whole(self._path, json.dumps([self._folder, self._owner, self._principal]) + "\n")

    def remove(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._removed = True
            self._path.unlink()
        self.set_busy(False)

    def set_busy(self, busy: bool) -> None:
        with self._lock:
            if busy and self._busy is None and not self._removed:
                self._busy = os.open(self._path, os.O_RDONLY)
                fcntl.flock(self._busy, fcntl.LOCK_EX)
            elif not busy and self._busy is not None:
                os.close(self._busy)
                self._busy = None

    @property
    def is_busy(self) -> bool:
        return self._busy is not None

    @property
    def has_company(self) -> bool:
        return any(self._others())

    def tell(self, paths: Iterable[str]) -> None:
        line = json.dumps([f"{self._folder}/{path}" for path in paths]).encode() + b"\n"
        for path, _, owner, _ in self._others():
            if owner not in (self._owner, self._principal):
                _append(path, line)

    def disputed(self) -> set[str]:
        """The paths that others have changed, and the folders that they are changing now. "" is the whole folder."""
        # In this order, since the others tell first and unlock afterwards.
        paths = [
            folder
            for path, folder, owner, principal in self._others()
            if self._owner not in (owner, principal) and _is_locked(path)
        ]
        with contextlib.suppress(FileNotFoundError):
            for line in self._path.read_bytes().splitlines()[1:]:
                try:
                    paths += json.loads(line)
                except ValueError:  # It was cut off, and could have named anything.
                    paths.append(self._folder)
        inside = {path.removeprefix(self._folder + "/") for path in paths if path.startswith(self._folder + "/")}
        return inside | {"" for path in paths if _holds(path, self._folder)}

    def _others(self) -> Iterator[tuple[Path, str, str, str]]:
        """The mailboxes of this folder, and of those inside or around it."""
        for path in self._path.parent.glob("[!.]*"):
            if path == self._path:
                continue
            with contextlib.suppress(FileNotFoundError, ValueError), open(path, "rb") as box:
                folder, owner, principal = json.loads(box.readline())
                if _holds(folder, self._folder) or _holds(self._folder, folder):
                    yield path, folder, owner, principal


def _append(path: Path, line: bytes) -> None:
    with contextlib.suppress(FileNotFoundError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as box:
        box.write(line)


def _holds(outer: str, inner: str) -> bool:
    return (inner + "/").startswith(outer + "/")


def _is_locked(path: Path) -> bool:
    try:
        with open(path, "rb") as box:
            fcntl.flock(box, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
