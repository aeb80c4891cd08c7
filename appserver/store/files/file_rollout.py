"""Opening a stored rollout, whoever wrote it: compressed, built on others, or with a damaged header."""

import bisect
import contextlib
import itertools
import os
import tempfile
import time
from pathlib import Path
from typing import IO, NamedTuple

from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import MALFORMED, decode
from appserver.rollout.log import lines
from appserver.rollout.rollout import Rollout
from appserver.rollout.wire_turns import shown_items
from appserver.store.files.checkpoints import AT_OPENING, Checkpoint
from appserver.store.files.layout import RolloutFile, find_files
from appserver.store.files.log import FileLog, open_to_append
from appserver.support.clock import iso
from appserver.support.private_files import replacing

CHUNK = 64 << 10


class Bases(NamedTuple):
    """The rollouts that come before one of the reference's forks or reverts."""

    parts: list[tuple[IO[bytes], int]]  # Each file and how much of it counts, oldest first.
    ids: list[str]
    missing: str | None = None


class FileRollout(Rollout):
    """A rollout that was found in a home, with what opening it showed."""

    def __init__(self, home: Path, file: RolloutFile, writable: bool = False, cached: bool = True) -> None:
        """To write, hold the thread's writer lock. Unless `cached`, no checkpoint is read or written."""
        if writable and file.compressed:
            file = made_plain(file)
        self.file = file
        self.archived = file.archived
        own = open_to_append(Path(file.path)) if writable else _open(file)
        header, self.header_damaged = _read_header(file, own)
        parts, self.base_ids, self.missing_base = _open_bases(home, file, header)
        log = FileLog(Path(file.path), own, parts)
        self._inherited = log.inherited
        # A fork of the reference's is known by its own first prompt, not by one that it inherited.
        self.own_offset = log.inherited if header.forked_from and file.rollout_id == file.thread_id else 0

        checkpoint = Checkpoint(home, file.thread_id)
        super().__init__(header, log, checkpoint.load(header, log) if cached else None)
        self.opened_ms = min(self.opened_ms, os.stat(file.path).st_mtime_ns // 1_000_000)
        if cached:
            checkpoint.save(self, AT_OPENING)
        self.recover()

    @property
    def warning(self) -> str | None:
        """What to tell whoever is shown this thread, if it may not be whole."""
        if self.missing_base:
            return f"The earlier turns of this thread are in rollout {self.missing_base}, which is missing."
        if self.header_damaged or self.fold.damaged:
            return f"Damaged records in {self.file.path} were skipped. `appserver doctor` names their lines."
        return None

    def damaged_lines(self) -> list[int]:
        """The numbers of those in its own file. It reads every item."""
        offsets = {self._inherited} if self.header_damaged and self.log.size else set()
        for turn in self.fold.history.turns:
            shown = {item["id"] for item in shown_items(self, turn, turn.items)}
            places = (item.places[0] for item_id, item in turn.items.items() if item_id not in shown)
            offsets |= {place[0] for place in places if not isinstance(place, dict)}
        own = [offset - self._inherited for offset in (*offsets, *self.fold.damaged) if offset >= self._inherited]
        if not own:
            return []
        ends = list(itertools.accumulate(map(len, lines(self.log, self._inherited))))
        return sorted({bisect.bisect(ends, offset) + 1 for offset in own})


def _read_header(file: RolloutFile, opened: IO[bytes]) -> tuple[Header, bool]:
    """The header, and whether it had to be made up from the file's name and first records."""
    records = decode(lines(FileLog(Path(file.path), opened), chunk=16 << 10))
    first = next((line for _, line in records if line), None)
    stored = first["payload"] if first and first["type"] == "session_meta" else {}
    if stored.get("history_mode") in (None, "legacy", "paginated"):
        with contextlib.suppress(*MALFORMED):
            return Header.parse(stored, file.thread_id), False
    created = 0.0
    with contextlib.suppress(ValueError, OverflowError):
        created = time.mktime(time.strptime(file.stamp, "%Y-%m-%dT%H-%M-%S"))
    mode = "legacy" if first and "ordinal" not in first else "paginated"
    made_up = {"timestamp": iso(max(0, int(created * 1000))), "history_mode": mode}
    with contextlib.suppress(*MALFORMED):
        return Header.parse(stored | made_up, file.thread_id), True
    return Header.parse(made_up, file.thread_id), True


def _open_bases(home: Path, file: RolloutFile, header: Header) -> Bases:
    bases = Bases([], [])
    while header.history_base and header.history_base[0] not in (*bases.ids, file.rollout_id):
        base_id, length = header.history_base
        bases.ids.append(base_id)
        if not (base := next((found for found in find_files(home, base_id) if found.rollout_id == base_id), None)):
            return bases._replace(missing=base_id)
        opened = _open(base)
        bases.parts.insert(0, (opened, min(length, os.fstat(opened.fileno()).st_size)))
        header, _ = _read_header(base, opened)
    return bases


def _open(file: RolloutFile) -> IO[bytes]:
    if not file.compressed:
        return open(file.path, "rb", 0)

    return plain_copy(file)


def plain_copy(file: RolloutFile) -> IO[bytes]:
    """A file without a name, for reading."""
    _decompress(file, plain := tempfile.TemporaryFile())  # noqa: SIM115  It lives as long as its log.
    return plain


def made_plain(file: RolloutFile) -> RolloutFile:
    """The file that takes its place, for writing."""
    plain = file._replace(path=file.path.removesuffix(".zst"))
    with replacing(Path(plain.path)) as target:
        _decompress(file, target)
    os.unlink(file.path)
    return plain


def _decompress(file: RolloutFile, target: IO[bytes]) -> None:
    """Frame by frame, since zstandard's readers take a file that was cut short for a whole one."""
    import zstandard

    frame, unread = None, b""
    try:
        with open(file.path, "rb") as source:
            while data := unread or source.read(CHUNK):
                frame = frame or zstandard.ZstdDecompressor().decompressobj()
                target.write(frame.decompress(data))
                frame, unread = (None, frame.unused_data) if frame.eof else (frame, b"")
        if frame:
            raise zstandard.ZstdError("the file is cut short")
    except zstandard.ZstdError as error:
        raise RpcError(f"failed to read thread: {file.path}: {error}", INTERNAL_ERROR) from None
    target.flush()
