"""A SQLite file that is only a cache."""

import contextlib
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from appserver.support.log import log
from appserver.support.private_files import make_folder

T = TypeVar("T")
SAVE_SECONDS = 0.1  # The most work that is lost if a first indexing is cut off.
# What is deleted must not linger in free pages, since it may be a deleted thread's words.
_SETTINGS = "pragma synchronous = off; pragma secure_delete = on;"


class CacheDatabase:
    """The SQLite file of one index. It is rebuilt if damaged, and kept in memory while the file cannot be used."""

    def __init__(self, path: Path, schema: str) -> None:
        self.path = path
        self._schema = _SETTINGS + schema
        self._lock = threading.Lock()
        self._memory: sqlite3.Connection | None = None

    def use(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """It blocks. `work` may be called again, on another database."""
        with self._lock:
            for _ in range(2):
                try:
                    with contextlib.closing(self._connect()) as db:
                        return work(db)
                except (sqlite3.OperationalError, OSError) as error:  # Locked, read-only or full.
                    log("info", "an index is unavailable", index=self.path.name, cause=str(error))
                    break
                except (sqlite3.DatabaseError, ValueError, TypeError, LookupError) as error:
                    log("info", "an index is damaged; rebuilding it", index=self.path.name, cause=str(error))
                    self._remove_files()
            if self._memory is None:
                self._memory = sqlite3.connect(":memory:", check_same_thread=False)
                self._memory.executescript(self._schema)
            return work(self._memory)

    def erase(self, removal: Callable[[sqlite3.Connection], None] | None) -> None:
        """For what must not stay on disk. Without `removal`, or if that cannot be done, the whole index goes."""
        with self._lock:
            self._memory = None
            if removal and self.path.exists():
                with contextlib.suppress(sqlite3.Error, OSError, ValueError, TypeError, LookupError):
                    with contextlib.closing(self._connect()) as db, db:
                        removal(db)
                    return
            self._remove_files()

    def _remove_files(self) -> None:
        for path in self.path.parent.glob(self.path.name + "*"):
            with contextlib.suppress(OSError):
                path.unlink()

    def _connect(self) -> sqlite3.Connection:
        make_folder(self.path.parent)
        if not self.path.exists():
            self.path.touch(0o600)
        db = sqlite3.connect(self.path, timeout=0.2)
        db.executescript(self._schema)
        return db
