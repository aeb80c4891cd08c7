"""A cache of the folds of long rollouts, so that opening one reads only what is new. Losing it loses nothing."""

import contextlib
import zlib
from pathlib import Path

from appserver import __version__
from appserver.rollout.fold.fold import Fold
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import MALFORMED
from appserver.rollout.log import Log
from appserver.rollout.rollout import Folded, Rollout
from appserver.support.jsons import dumps, loads
from appserver.support.private_files import replacing

# The new bytes that are worth a checkpoint. Opening asks for more, as a list may open thousands of rollouts.
AT_UNLOAD = 256 << 10
AT_OPENING = 2 << 20
TAIL = 4096
LAYOUT = 7  # Raise it with any change to what a fold keeps, so that older checkpoints are passed over.


class Checkpoint:
    """One thread's checkpoint. The file is a line with a checksum, and then the fold as JSON."""

    def __init__(self, home: Path, thread_id: str) -> None:
        self._path = home / "appserver" / "checkpoints" / thread_id

    def load(self, header: Header, log: Log) -> Folded | None:
        if log.size >= AT_UNLOAD:
            with contextlib.suppress(OSError, *MALFORMED):
                checksum, _, data = self._path.read_bytes().partition(b"\n")
                size, number, modified, state = loads(data)
                only_grown = size < log.size or (size, modified) == (log.size, _modified(log))
                if only_grown and int(checksum) == _checksum(data, header, log, size):
                    return Folded(Fold.restored(header, state), size, number)
            self.remove()  # There is none, or it is of no use.
        return None

    def save(self, rollout: Rollout, least: int) -> None:
        """If it has grown by so many bytes since the last one."""
        log, folded = rollout.log, rollout.folded
        if not folded or folded.size < least or folded.size - self._saved_size() < least:
            return
        with contextlib.suppress(OSError, *MALFORMED):
            if log.read(folded.size - 1, 1) != b"\n":  # Its writer may be in the middle of this line.
                return
            data = dumps([folded.size, folded.number, _modified(log), folded.fold.state()])
            with replacing(self._path) as file:
                file.write(b"%d\n%s" % (_checksum(data, rollout.header, log, folded.size), data))

    def _saved_size(self) -> int:
        """How many bytes the checkpoint on disk covers. Its JSON starts with that."""
        with contextlib.suppress(OSError, ValueError), self._path.open("rb") as file:
            return int(file.read(64).partition(b"\n[")[2].partition(b",")[0])
        return 0

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()


def _modified(log: Log) -> int | None:
    return log.path.stat().st_mtime_ns if log.path else None


def _checksum(data: bytes, header: Header, log: Log, size: int) -> int:
    """It covers the last bytes that were folded, so it fails if anything before them has grown, shrunk or gone."""
    start = max(0, size - TAIL)
    return zlib.crc32(data, zlib.crc32(dumps([__version__, LAYOUT, header]) + log.read(start, size - start)))
