"""A cache of the folds of long rollouts, so that opening one reads only what is new. Losing it loses nothing."""

import contextlib
import zlib
from pathlib import Path

from appserver import __version__
from appserver.rollout.fold import Fold
from appserver.rollout.header import Header
from appserver.rollout.records import MALFORMED
from appserver.rollout.rollout import Folded, Rollout
from appserver.rollout.storage import Storage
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
                size, number, state = loads(data)
                if size <= storage.size and int(checksum) == _checksum(data, header, storage, size):
                    return Folded(Fold.restored(header, state), size, number)
        return None

    def save(self, rollout: Rollout, least: int) -> None:
        """If it has grown by so many bytes since the last one."""
        storage = rollout.storage
        folded = rollout.folded
        if not folded or folded.size - rollout.checkpointed < least:
            return
        if storage.read(folded.size - 1, 1) != b"\n":  # Its writer may be in the middle of this line.
            return
        with contextlib.suppress(OSError, *MALFORMED), replacing(self._path) as file:
            data = dumps([folded.size, folded.number, folded.fold.state()])
            file.write(b"%d\n%s" % (_checksum(data, folded.fold.header, storage, folded.size), data))
            rollout.checkpointed = folded.size

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def _checksum(data: bytes, header: Header, storage: Storage, size: int) -> int:
    """It covers the last bytes that were folded, so it fails if anything before them has grown, shrunk or gone."""
    start = max(0, size - TAIL)
    return zlib.crc32(data, zlib.crc32(dumps([__version__, LAYOUT, header]) + storage.read(start, size - start)))
