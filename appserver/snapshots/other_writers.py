"""Who else is changing a folder. Two snapshots cannot tell whose change is whose, so those at work tell each other.

While its tools run, each has a mailbox: a locked file in the store, whose first line says where it works. Whoever has
changed files appends their paths to the others' mailboxes.
"""

import contextlib
import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from appserver.snapshots.entries import is_within
from appserver.snapshots.repository import SnapshotStore
from appserver.support.private_files import make_folder, private


class WorkMailbox:
    """One stretch of work in a folder."""

    def __init__(self, store: SnapshotStore, folder: str) -> None:
        self._path = _mailboxes_of(store) / os.urandom(8).hex()
        self._folder = folder
        self._held = contextlib.ExitStack()

    def open(self) -> None:
        """It is locked before it gets its name, so one that is found unlocked has lost its owner."""
        make_folder(self._path.parent)
        draft = self._path.with_name(f".{self._path.name}")
        box = self._held.enter_context(open(draft, "xb", 0, opener=private))  # noqa: SIM115
        fcntl.flock(box, fcntl.LOCK_EX)
        box.write(json.dumps([self._folder]).encode() + b"\n")
        draft.rename(self._path)

    def close(self) -> None:
        with self._held, contextlib.suppress(OSError):
            self._path.unlink()

    def tell(self, paths: Iterable[str]) -> None:
        if (others := list(self._others())) and (told := [f"{self._folder}/{path}" for path in paths]):
            for path, _ in others:
                with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as box:
                    box.write(json.dumps(told).encode() + b"\n")

    def disputed(self) -> set[str]:
        """The paths that others have changed, and the folders that they are changing now. "" is the whole folder."""
        paths = [folder for _, folder in self._others()]  # In this order, since the others tell first and then close.
        try:
            for line in self._path.read_bytes().splitlines()[1:]:
                paths += json.loads(line)
        except (OSError, ValueError):  # What is missing could have named anything.
            return {""}
        inside = {path.removeprefix(self._folder + "/") for path in paths if path.startswith(self._folder + "/")}
        return inside | {"" for path in paths if is_within(self._folder, path)}

    def _others(self) -> Iterator[tuple[Path, str]]:
        """The mailboxes of this folder, and of those inside or around it."""
        for path, folder in _in_use(self._path.parent):
            if path != self._path and (is_within(folder, self._folder) or is_within(self._folder, folder)):
                yield path, folder


def remove_abandoned(store: SnapshotStore) -> None:
    list(_in_use(_mailboxes_of(store)))


def _mailboxes_of(store: SnapshotStore) -> Path:
    return store.path / "working"


def _in_use(mailboxes: Path) -> Iterator[tuple[Path, str]]:
    """Each with its folder. Those that a kill has left behind are removed."""
    for path in mailboxes.glob("[!.]*"):
        with contextlib.suppress(OSError, ValueError), open(path, "rb") as box:
            try:
                fcntl.flock(box, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                yield path, json.loads(box.readline())[0]
            else:
                path.unlink()
