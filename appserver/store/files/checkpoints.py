"""A cache of the folds of long rollouts, so that opening one reads only what is new. Losing it loses nothing."""

import contextlib
import zlib
from pathlib import Path

from appserver import __version__
from appserver.rollout.fold.fold import Fold
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import MALFORMED
from appserver.rollout.rollout import Folded, Rollout
from appserver.store.files.storage import Storage
from appserver.support.files import replacing
from appserver.support.jsons import dumps, loads

# The new bytes that are worth a checkpoint. Opening asks for more, as a list may open thousands of rollouts.
AT_UNLOAD = 256 << 10
AT_OPENING = 2 << 20
TAIL = 4096
LAYOUT = 1  # Raise it with any change to what a fold keeps, so that older checkpoints are passed over.


class Checkpoint:
    """The file is a line with a checksum, and then the fold as JSON."""

    def __init__(self, home: Path, thread_id: str) -> None:
        self._path = home / "appserver" / "checkpoints" / thread_id

    def load(self, header: Header, storage: Storage) -> Folded | None:
        if storage.size >= AT_UNLOAD:
            with contextlib.suppress(OSError, *MALFORMED):
                checksum, _, data = self._path.read_bytes().partition(b"\n")
                size, number, modified, state = loads(data)
                only_grown = size < storage.size or (size, modified) == (storage.size, _modified(storage))
                if only_grown and int(checksum) == _checksum(data, header, storage, size):
                    return Folded(Fold.restored(header, state), size, number)
        return None

    def save(self, rollout: Rollout, least: int) -> None:
        """If it has grown by so many bytes since the last one."""
        storage, folded = rollout.storage, rollout.folded
        if not folded or folded.size - rollout.checkpointed < least:
            return
        with contextlib.suppress(OSError, *MALFORMED):
            if storage.read(folded.size - 1, 1) != b"\n":  # Its writer may be in the middle of this line.
                return
            data = dumps([folded.size, folded.number, _modified(storage), folded.fold.state()])
            with replacing(self._path) as file:
                file.write(b"%d\n%s" % (_checksum(data, rollout.header, storage, folded.size), data))
            rollout.checkpointed = folded.size

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()


def _modified(storage: Storage) -> int | None:
    return storage.path.stat().st_mtime_ns if storage.path else None


def _checksum(data: bytes, header: Header, storage: Storage, size: int) -> int:
    """It covers the last bytes that were folded, so it fails if anything before them has grown, shrunk or gone."""
    start = max(0, size - TAIL)
    return zlib.crc32(data, zlib.crc32(dumps([__version__, LAYOUT, header]) + storage.read(start, size - start)))
