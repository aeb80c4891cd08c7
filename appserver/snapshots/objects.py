"""Writing, reading and comparing the objects of a repository, each with one git."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import IO

from appserver.snapshots.entries import (
    FILE_NOTE,
    NOTE,
    NOTE_MODE,
    Difference,
    PathEntry,
    decoded,
    differences,
    usual_mode,
)
from appserver.snapshots.git import Git, SnapshotError

_ID = re.compile("[0-9a-f]{40}")
_COMPARED = re.compile(rb"(\w{40} \w{40})\n|:(\d+) (\d+) (\w+) (\w+) \w\0([^\0]*)\0")  # A pair, or one of its rows.
_LISTED = re.compile(rb"(\d+) \w+ (\w+)\t([^\0]*)\0")

Rows = list[tuple[str, ...]]  # Of a comparison: a name, its two modes and its two ids.


class TreeWriter:
    """Speaks to `git fast-import`. That makes trees only inside commits, which we then let go of."""

    def __init__(self, commands: IO[bytes], answers: IO[bytes]) -> None:
        self._commands = commands
        self._answers = answers
        self._write = commands.write
        self.trees: list[str] = []  # Their ids. They are stored once git has ended.

    @contextlib.contextmanager
    def tree(self, base: str | None = None) -> Iterator[None]:
        self._write(b"commit refs/unkept\ncommitter - <> 0 +0000\ndata 0\ndeleteall\n")
        if base:
            self._write(b'M 040000 %s ""\n' % base.encode())
        self.put("", PathEntry("folder"))  # So that no tree is empty.
        yield
        self._write(b'ls ""\n\n')
        self._commands.flush()
        self.trees += [git_id.decode() for git_id in self._answers.readline().split()[2:3]]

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
        writer = TreeWriter(process.stdin, process.stdout)
        yield writer
        process.stdin.write(b"reset refs/unkept\n\ndone\n")
        process.stdin.close()


def write_sides(git: Git, lists: Sequence[list[Difference]], fresh: Mapping[str, bytes]) -> list[tuple[str, str]]:
    """For each list, two trees that hold only its paths. `fresh` has the bytes that the repository may lack."""
    if not lists:
        return []
    with writing(git) as writer:
        for found in lists:
            for side in [(each.path, each.before) for each in found], [(each.path, each.after) for each in found]:
                with writer.tree():
                    for path, entry in side:
                        if entry:
                            writer.put(path, entry, fresh.get(entry.id))
    return list(zip(writer.trees[::2], writer.trees[1::2], strict=True))


def compare(git: Git, pairs: Sequence[tuple[str, str]]) -> list[list[Difference]]:
    """The changes between each pair of snapshots."""
    if not all(_ID.fullmatch(snapshot) for pair in pairs for snapshot in pair):
        raise SnapshotError("there is no snapshot with the id that the thread has stored")
    unequal = {f"{before} {after}": Rows() for before, after in pairs if before != after}
    if unequal:
        asked = "".join(f"{pair}\n" for pair in unequal).encode()
        output = git.run("diff-tree", "--stdin", "-r", "-z", given=asked, most_status=128).stdout
        answered, rows = 0, Rows()
        for pair, *sides, name in _COMPARED.findall(output):
            if pair:
                answered, rows = answered + 1, unequal[pair.decode()]
            else:
                rows.append((os.fsdecode(name), *(side.decode() for side in sides)))
        if answered < len(unequal):
            raise SnapshotError("there is no snapshot of it here: it has expired, or is on another machine")
    return [_differences(git, unequal.get(f"{before} {after}", [])) for before, after in pairs]


def _differences(git: Git, rows: Rows) -> list[Difference]:
    """If only a file's permissions changed, its note is all that differs. That holds most of the id of its bytes."""
    names = {name for name, *_ in rows}
    notes = {
        name.removesuffix(NOTE): note
        for name, old_mode, new_mode, old_id, new_id in rows
        for mode, note in ((old_mode, old_id), (new_mode, new_id))
        if mode == NOTE_MODE and note.startswith(FILE_NOTE) and name.removesuffix(NOTE) not in names
    }
    if notes:
        asked = "".join(f"{note[4:]}\n" for note in notes.values()).encode()
        blobs = git.run("cat-file", "--batch-check=%(objectname)", given=asked).stdout.decode().splitlines()
        for (name, note), blob in zip(notes.items(), blobs, strict=True):
            if _ID.fullmatch(blob):
                rows.append((name, usual_mode(note), usual_mode(note), blob, blob))
    before = decoded((name, mode, git_id) for name, mode, _, git_id, _ in rows)
    return differences(before, decoded((name, mode, git_id) for name, _, mode, _, git_id in rows))


def entries_of(git: Git, snapshot: str, path: str | None = None) -> dict[str, PathEntry]:
    """All that a snapshot holds, or all at and below one path."""
    wanted = [f":(literal){each}" for each in (path, path + NOTE)] if path else []
    listed = git.run("ls-tree", "-r", "-z", snapshot, "--", *wanted).stdout
    return decoded(
        (os.fsdecode(name), mode.decode(), git_id.decode()) for mode, git_id, name in _LISTED.findall(listed)
    )


def missing(git: Git, ids: Iterable[str]) -> set[str]:
    answers = git.run("cat-file", "--batch-check=%(objectname)", "--buffer", given="\n".join([*ids, ""]).encode())
    return {line[:40] for line in answers.stdout.decode().splitlines() if line.endswith("missing")}


@contextlib.contextmanager
def reading(git: Git, fresh: Mapping[str, bytes]) -> Iterator[Callable[[str], bytes]]:
    """Gives a function from a blob's id to its bytes. Git is started only if it is needed."""
    with contextlib.ExitStack() as stack:
        started = cache(lambda: stack.enter_context(git.talking("cat-file", "--batch")))

        def read(blob: str) -> bytes:
            if blob in fresh:
                return fresh[blob]
            process = started()
            assert process.stdin and process.stdout
            process.stdin.write(blob.encode() + b"\n")
            process.stdin.flush()
            match process.stdout.readline().split():
                case [_, b"blob", size] if len(data := process.stdout.read(int(size) + 1)) > int(size):
                    return data[:-1]
            raise SnapshotError("a snapshot is damaged")

        yield read


def _quoted(path: str) -> bytes:
    return b'"%s"' % re.sub(rb'["\\\n]', lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
