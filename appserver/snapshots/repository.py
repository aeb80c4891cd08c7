"""The bare git repository that holds one folder's snapshots, and the pins that keep them."""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from appserver.snapshots.git import Git, SnapshotError, find_git
from appserver.support.private_files import make_folder, private, sync_file


class SnapshotStore(NamedTuple):
    """The repositories of one home, and the variables by which git and the user's excludes are found."""

    home: Path
    variables: Mapping[str, str]

    @property
    def path(self) -> Path:
        return self.home / "appserver" / "snapshots"

    def repository(self, folder: str) -> "Repository":
        """`folder` is a real path."""
        name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]
        return Repository(self.path / f"{name}.git", self.variables, folder)

    def repositories(self) -> list["Repository"]:
        return [Repository(path, self.variables) for path in self.path.glob("*.git")]


class Pin(NamedTuple):
    """A git ref that keeps one snapshot from being collected. Its time is the snapshot's."""

    made: float
    path: Path

    @property
    def snapshot(self) -> str:
        return self.path.read_text().strip()


class Repository:
    """Whoever adds or reads objects shares its lock. Whoever removes any holds the lock alone."""

    def __init__(self, path: Path, variables: Mapping[str, str], folder: str = "") -> None:
        self.path = path
        self.variables = variables
        self.folder = folder  # A real path. It is not known to one who only tidies the store.
        self._program = ""

    @contextlib.contextmanager
    def opened(self, create: bool = False, alone: bool = False) -> Iterator[Git]:
        """Any OSError in the block becomes a SnapshotError."""
        try:
            if not os.path.exists(self._program):
                self._program = find_git(self.variables, self.folder or str(self.path))
            lock = self._lock(create, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            try:
                yield Git(self._program, self.path, lock)
            finally:
                os.close(lock)
        except OSError as error:
            raise SnapshotError(str(error)) from None

    @property
    def generation(self) -> str:
        """It changes before any object is removed. While it stays the same, a snapshot is whole even with no pin."""
        return (self.path / "generation").read_text()

    def begin_generation(self) -> None:
        write_whole(self.path / "generation", os.urandom(8).hex())

    def pin(self, owner: str, name: str, snapshot: str, durably: bool = False) -> None:
        self.pins_of(owner).mkdir(0o700, exist_ok=True)
        write_whole(self.pins_of(owner) / file_name(name), snapshot + "\n", durably)

    def pins_of(self, owner: str) -> Path:
        return self.path / "refs" / file_name(owner)

    def pins(self) -> list[Pin]:
        return [Pin(path.stat().st_mtime, path) for path in self.path.glob("refs/*/[!.]*")]

    def remove(self) -> None:
        """Renamed first, so that a kill leaves no part of a repository to be taken for a whole one."""
        shutil.rmtree(self.path.rename(self.path.with_name(f"{os.urandom(6).hex()}.tmp")), ignore_errors=True)

    def _lock(self, create: bool, mode: int) -> int:
        while True:
            try:
                fd = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
            except FileNotFoundError:
                if not create:
                    raise SnapshotError("there is no snapshot of it on this machine") from None
                self._create()
                continue
            fcntl.flock(fd, mode)
            with contextlib.suppress(FileNotFoundError):  # It may have been removed while we waited.
                if os.path.samestat(os.fstat(fd), self.path.stat()):
                    return fd
            os.close(fd)

    def _create(self) -> None:
        """By hand, which is quicker than `git init` and takes none of the machine's templates or defaults."""
        make_folder(self.path.parent)
        draft = self.path.with_name(f"{os.urandom(6).hex()}.tmp")
        try:
            for name in "", "refs", "objects", "objects/pack":
                (draft / name).mkdir(0o700)
            write_whole(draft / "HEAD", "ref: refs/heads/none\n", durably=True)
            write_whole(draft / "generation", os.urandom(8).hex())
            draft.rename(self.path)
        except OSError:
            shutil.rmtree(draft, ignore_errors=True)
            if not self.path.is_dir():  # Otherwise another server was first.
                raise


def write_whole(path: Path, text: str, durably: bool = False) -> None:
    """Git passes over a ref whose name starts with a dot, so the draft is never taken for one."""
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "x", opener=private) as file:
            file.write(text)
            if durably:
                file.flush()
                sync_file(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def file_name(name: str) -> str:
    """Names come from rollouts, which anyone may have written."""
    plain = name.isascii() and name.replace("-", "").isalnum()
    return name if plain else hashlib.sha256(name.encode()).hexdigest()
