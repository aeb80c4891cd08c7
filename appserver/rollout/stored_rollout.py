"""Opening a stored rollout, whoever wrote it: compressed, built on others, or with a damaged header."""

import bisect
import contextlib
import itertools
import os
import shutil
import time
from pathlib import Path
from typing import IO

from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.rollout.checkpoints import INTERVAL, Checkpoint
from appserver.rollout.header import Header
from appserver.rollout.layout import RolloutFile, find_files
from appserver.rollout.records import MALFORMED, decode
from appserver.rollout.rollout import Folded, Rollout
from appserver.rollout.storage import FileStorage, lines, open_to_append
from appserver.support.clock import iso
from appserver.support.files import replacing


class StoredRollout(Rollout):
    def __init__(self, home: Path, file: RolloutFile, writable: bool = False, cached: bool = True) -> None:
        """To write, hold the thread's writer lock. Unless `cached`, no checkpoint is read or written."""
        self.file = file = _decompressed(file) if writable and file.compressed else file
        own = open_to_append(Path(file.path)) if writable else _open(file)
        header, self.header_damaged = _read_header(file, own)
        self.base_ids: list[str] = []
        self.missing_base: str | None = None
        bases: list[tuple[IO[bytes], int]] = []
        base = header.history_base
        while base and base[0] not in (*self.base_ids, file.rollout_id):
            self.base_ids.append(base[0])
            if not (found := next((f for f in find_files(home, base[0]) if f.rollout_id == base[0]), None)):
                self.missing_base = base[0]
                break
            opened = _open(found)
            bases.insert(0, (opened, min(base[1], os.fstat(opened.fileno()).st_size)))
            base = _read_header(found, opened)[0].history_base
        storage = FileStorage(Path(file.path), own, bases)
        self._inherited = storage.inherited
        # A fork of the reference's is known by its own first prompt, not by one that it inherited.
        self.own_offset = storage.inherited if header.forked_from and file.rollout_id == file.thread_id else 0
        checkpoint = Checkpoint(home, file.thread_id)
        super().__init__(header, storage, checkpoint.load(header, storage) if cached else None)
        if cached and storage.size - self._start >= INTERVAL:
            checkpoint.save(Folded(self.fold, storage.size, self._number), storage)
        if writable:
            self.append_later(*self.fold.unsettled())
        else:
            self.fold.settle()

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
        offsets = {self._inherited} if self.header_damaged and self.materialized else set()
        for turn in self.fold.history.turns:
            shown = {item["id"] for item in self.items(turn, turn.items)}
            places = (item.places[0] for item_id, item in turn.items.items() if item_id not in shown)
            offsets |= {place[0] for place in places if not isinstance(place, dict)}
        own = [offset - self._inherited for offset in (*offsets, *self.fold.damaged) if offset >= self._inherited]
        if not own:
            return []
        ends = list(itertools.accumulate(map(len, lines(self.storage, self._inherited))))
        return sorted({bisect.bisect(ends, offset) + 1 for offset in own})


def _read_header(file: RolloutFile, opened: IO[bytes]) -> tuple[Header, bool]:
    """The header, and whether it had to be made up from the file's name and first records."""
    records = decode(lines(FileStorage(Path(file.path), opened), chunk=16 << 10))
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


def _open(file: RolloutFile) -> IO[bytes]:
    if not file.compressed:
        return open(file.path, "rb", 0)
    import tempfile

    _decompress(file, plain := tempfile.TemporaryFile())  # noqa: SIM115  It lives as long as its storage.
    return plain


def _decompressed(file: RolloutFile) -> RolloutFile:
    plain = file._replace(path=file.path.removesuffix(".zst"))
    with replacing(Path(plain.path)) as target:
        _decompress(file, target)
    os.unlink(file.path)
    return plain


def _decompress(file: RolloutFile, target: IO[bytes]) -> None:
    import zstandard

    try:
        with zstandard.ZstdDecompressor().stream_reader(open(file.path, "rb"), read_across_frames=True) as source:
            shutil.copyfileobj(source, target)
    except zstandard.ZstdError as error:
        raise RpcError(f"failed to read thread: {file.path}: {error}", INTERNAL_ERROR) from None
    target.flush()
