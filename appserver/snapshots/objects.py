"""Writing, reading and comparing the objects of a repository, each with one git."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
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
from appserver.support.git_folders import common_git_folder, repository_of
from appserver.support.private_files import read_text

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


class Lender:
    """The repository that a folder lies in. What cannot be linked, as from another disk, is simply not borrowed.

    A first snapshot then neither compresses nor stores its objects again. Git never changes an object's file, so a hard
    link is as good as a copy, and outlasts `git gc`. Objects are asked for by the id of the bytes on the disk, since
    git's filters and line endings make the user's index no guide to those.
    """

    def __init__(self, folder: str, repository: Path) -> None:
        self._theirs = _objects_of(folder)
        self._ours = repository / "objects"

    def link_packs(self) -> None:
        for index in self._theirs.glob("pack/pack-*.idx") if self._theirs else ():
            with contextlib.suppress(OSError):
                for path in index.with_suffix(".pack"), index:  # Git takes a pack to be there once its index is.
                    os.link(path, self._ours / "pack" / path.name)

    def link_loose(self, blob: str) -> bool:
        if not self._theirs:
            return False
        theirs, ours = (f"{objects}/{blob[:2]}/{blob[2:]}" for objects in (self._theirs, self._ours))
        try:
            if not os.stat(theirs).st_size:  # As a power cut may leave one.
                return False
            with contextlib.suppress(FileExistsError):
                os.mkdir(os.path.dirname(ours), 0o700)
            os.link(theirs, ours)
        except OSError:
            return False
        return True


def _objects_of(folder: str) -> Path | None:
    if top := repository_of(folder):
        with contextlib.suppress(OSError):
            if (config := common_git_folder(top) / "config").is_file() and "sha256" not in read_text(config):
                return config.with_name("objects")
    return None
