"""Writing, reading and comparing the objects of a repository, each with one git."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import IO

from appserver.snapshots.entries import NOTE, NOTE_MODE, Difference, PathEntry, decoded, differences
from appserver.snapshots.git import Git, SnapshotError

_ID = re.compile("[0-9a-f]{40}")


class TreeWriter:
    """Speaks to `git fast-import`. That makes trees only inside commits, which we then let go of."""

    def __init__(self, commands: IO[bytes]) -> None:
        self._write = commands.write
        self.trees: list[str] = []  # Their ids, once git has ended.

    @contextlib.contextmanager
    def tree(self, base: str | None = None) -> Iterator[None]:
        self._write(b"commit refs/unkept\ncommitter - <> 0 +0000\ndata 0\ndeleteall\n")
        if base:
            self._write(b'M 040000 %s ""\n' % base.encode())
        self.put("", PathEntry("folder"))  # So that no tree is empty.
        yield
        self._write(b'ls ""\n\n')

    def remove(self, path: str) -> None:
        self._write(b"D %s\nD %s\n" % (_quoted(path), _quoted(path + NOTE)))

    def put(self, path: str, entry: PathEntry, data: bytes | None = None) -> None:
        """`data` is needed unless the repository has the entry's bytes."""
        if (mode := entry.git_mode) and data is None:
            self._write(b"M %s %s %s\n" % (mode.encode(), entry.id.encode(), _quoted(path)))
        elif mode and data is not None:
            self._write(b"M %s inline %s\ndata %d\n" % (mode.encode(), _quoted(path), len(data)))
            self._write(data)
        if note := entry.note:
            self._write(b"M %s %s %s\n" % (NOTE_MODE.encode(), note.encode(), _quoted(path + NOTE)))


@contextlib.contextmanager
def writing(git: Git) -> Iterator[TreeWriter]:
    with git.talking("fast-import", "--quiet", "--done", "--depth=0") as process:
        assert process.stdin and process.stdout
        writer = TreeWriter(process.stdin)
        yield writer
        process.stdin.write(b"reset refs/unkept\n\ndone\n")
        process.stdin.close()
        writer.trees = [line.split()[2].decode() for line in process.stdout]


def write_sides(git: Git, found: list[Difference], fresh: Mapping[str, bytes]) -> tuple[str, str]:
    """Two trees that hold only these paths, before and after. `fresh` has the bytes that the repository may lack."""
    with writing(git) as writer:
        for side in [(each.path, each.before) for each in found], [(each.path, each.after) for each in found]:
            with writer.tree():
                for path, entry in side:
                    if entry:
                        writer.put(path, entry, fresh.get(entry.id))
    return writer.trees[0], writer.trees[1]


def compare(git: Git, before: str, after: str) -> list[Difference]:
    if not (_ID.fullmatch(before) and _ID.fullmatch(after)):
        raise SnapshotError("there is no snapshot with the id that the thread has stored")
    if before == after:
        return []
    try:
        fields = git.run("diff-tree", "-r", "-z", before, after).stdout.split(b"\0")
    except SnapshotError:
        if missing(git, [before, after]):
            raise SnapshotError("there is no snapshot of it here: it has expired, or is on another machine") from None
        raise
    old, new = [], []
    for status, name in zip(fields[0::2], map(os.fsdecode, fields[1::2]), strict=False):
        old_mode, new_mode, old_id, new_id, _ = status.decode().removeprefix(":").split()
        old.append((name, old_mode, old_id))
        new.append((name, new_mode, new_id))
    return differences(decoded(old), decoded(new))


def missing(git: Git, ids: Iterable[str]) -> set[str]:
    answers = git.run("cat-file", "--batch-check=%(objectname)", "--buffer", given="\n".join([*ids, ""]).encode())
    return {line[:40] for line in answers.stdout.decode().splitlines() if line.endswith("missing")}


@contextlib.contextmanager
def reading(git: Git, fresh: Mapping[str, bytes]) -> Iterator[Callable[[str], bytes]]:
    """Gives a function from a blob's id to its bytes."""
    with git.talking("cat-file", "--batch") as process:

        def read(blob: str) -> bytes:
            assert process.stdin and process.stdout
            if blob in fresh:
                return fresh[blob]
            process.stdin.write(blob.encode() + b"\n")
            process.stdin.flush()
            match process.stdout.readline().split():
                case [_, b"blob", size] if len(data := process.stdout.read(int(size) + 1)) > int(size):
                    return data[:-1]
            raise SnapshotError("a snapshot is damaged")

        yield read


def _quoted(path: str) -> bytes:
    return b'"%s"' % re.sub(rb'["\\\n]', lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
