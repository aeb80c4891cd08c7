"""An index of what was said in each thread, for searching. It catches up when it is asked, so no turn waits for it."""

import contextlib
import os
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from appserver.protocol.errors import RpcError
from appserver.rollout.format.records import MALFORMED
from appserver.rollout.message_search import caseless, first_snippet, utterances
from appserver.rollout.rollout import Rollout
from appserver.store.files.file_rollout import FileRollout
from appserver.store.files.layout import RolloutFile, current_files, file_stamp, find_folders
from appserver.store.files.sqlite_cache import SAVE_SECONDS, CacheDatabase
from appserver.support.jsons import dumps, loads
from appserver.support.log import log
from appserver.support.watcher import Watcher

T = TypeVar("T")
CHUNK = 64 << 10  # Characters. Messages are indexed in chunks, so that a common term finds few rows.
MAX_TRIGRAMS = 32  # More of a term's would rule out little more.
TAIL = 256
MAX_PURGES = 8  # Each rewrites the whole index. After so many in a row, it is cheaper to build it again.

# `trigrams` holds no text and no positions. It only rules chunks out, and each that is left is then read. `owners`
# repeats whose each chunk is, so that finding out reads none of their texts.
SCHEMA = """
create table if not exists threads_1 (id text primary key, stamp text, size int, mark int);
create table if not exists chunks_1 (id integer primary key, thread_id text, texts blob);
create index if not exists chunks_1_thread_id on chunks_1 (thread_id, id);
create table if not exists owners_1 (id integer primary key, thread_id text);
"""
TRIGRAMS = """
create virtual table if not exists trigrams_1 using fts5 (
    text, content = '', detail = none, columnsize = 0, tokenize = 'trigram case_sensitive 1'
);
"""
# SQLite has had that tokenizer since 3.34. An older one keeps the texts alone, and reads them all at each search. It
# has a file of its own, since a home may be shared with a newer one, whose trigrams it could not keep up.
HAS_TRIGRAMS = sqlite3.sqlite_version_info >= (3, 34)


class SurveyedFolder(NamedTuple):
    """The rollouts of one folder, as they were last seen."""

    stamps: dict[RolloutFile, str]
    inode: int | None  # The folder's. None if a change might go unreported, so that it is listed each time.


class Survey:
    """The file that each thread goes on in, and its stamp. It blocks, and serves one caller at a time."""

    def __init__(self, home: Path) -> None:
        self.files: dict[str, RolloutFile] = {}
        self.stamps: dict[str, str] = {}
        self._home = home
        self._watcher = Watcher()
        self._listings: dict[str, SurveyedFolder] = {}

    def refresh(self) -> None:
        changed, before, listings = self._watcher.changed(), self._listings, {}
        self._listings = {}  # The events are used up, so nothing is trusted after a failure.
        for folder in find_folders(self._home):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                status, known = os.stat(path := f"{self._home}/{folder}"), before.get(folder)
                unchanged = changed is not None and folder not in changed and known and known.inode == status.st_ino
                listings[folder] = before[folder] if unchanged else self._list(folder, path, status)
        if listings != before or not before:
            stamps = {file: stamp for listing in listings.values() for file, stamp in listing.stamps.items()}
            self.files = current_files(stamps)
            self.stamps = {thread_id: stamps[file] for thread_id, file in self.files.items()}
        self._listings = listings

    def _list(self, folder: str, path: str, status: os.stat_result) -> SurveyedFolder:
        self._watcher.watch(os.path.realpath(path), status.st_dev, folder)
        stamps, linked = {}, False
        with os.scandir(path) as entries:
            for entry in entries:
                if file := RolloutFile.at(entry.path):
                    stamps[file] = file_stamp(file.path)
                    linked |= entry.is_symlink()  # A write to its target is reported to the target's folder.
        return SurveyedFolder(stamps, None if linked else status.st_ino)


class Indexed(NamedTuple):
    """How much of a thread the index has."""

    stamp: str
    size: int
    mark: int  # It changes if anything in those bytes has changed or been reverted.


class Texts:
    """The messages of every thread in a home. Every method blocks, and is meant for a worker thread."""

    def __init__(self, home: Path) -> None:
        self._home = home
        indexed = CacheDatabase(home / "appserver" / "texts.sqlite", SCHEMA + TRIGRAMS)
        plain = CacheDatabase(home / "appserver" / "plain-texts.sqlite", SCHEMA)
        self._database, self._unused = (indexed, plain) if HAS_TRIGRAMS else (plain, indexed)
        self._purges = 0  # Since the last search.

    def search(self, term: str, choose: Callable[[set[str], Callable[[str], str | None]], T]) -> T:
        """`choose` gets the threads that may have the term, and a function that finds it in one or gives None."""

        def work(db: sqlite3.Connection) -> T:
            def snippet_of(thread_id: str) -> str | None:
                rows = db.execute("select texts from chunks_1 where thread_id = ? order by id", (thread_id,))
                return first_snippet((text for (texts,) in rows for text in loads(texts)), term)

            self._catch_up(db)
            return choose(_candidates(db, caseless(term)), snippet_of)

        self._purges = 0
        return self._database.use(work)

    def forget(self, thread_id: str) -> None:
        def removal(db: sqlite3.Connection) -> None:
            if db.execute("select 1 from threads_1 where id = ?", (thread_id,)).fetchall():
                _purge(db, [thread_id])
                self._purges += 1

        self._database.erase(removal if self._purges < MAX_PURGES else None)
        self._unused.erase(None)

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self._home)

    def _catch_up(self, db: sqlite3.Connection) -> None:
        stamps = dict(db.execute("select id, stamp from threads_1"))
        self._survey.refresh()
        saved = time.monotonic()
        with db:
            for thread_id, stamp in self._survey.stamps.items():
                if stamps.pop(thread_id, None) != stamp:
                    self._update(db, self._survey.files[thread_id], stamp)
                    if time.monotonic() - saved > SAVE_SECONDS:
                        db.commit()
                        saved = time.monotonic()
            if stamps:
                _purge(db, stamps)

    def _update(self, db: sqlite3.Connection, file: RolloutFile, stamp: str) -> None:
        """Add what is new, or start again if what was indexed no longer holds."""
        query = "select stamp, size, mark from threads_1 where id = ?"
        known = next((Indexed(*row) for row in db.execute(query, (file.thread_id,))), None)
        try:
            rollout = FileRollout(self._home, file)
            size = rollout.log.size
            if size and rollout.log.read(size - 1, 1) != b"\n":  # Its writer may be in the middle of this line.
                size = max(rollout.fold.damaged[-1:], default=size)
            since = known.size if known and known.size < size and known.mark == _mark(rollout, known.size) else 0
            texts = [said.text for said in utterances(rollout, since)]
            # What recovery supplied may yet be withdrawn, so it is not built upon.
            indexed = Indexed(stamp, size, _mark(rollout, size) if rollout.folded else -1)
        except (OSError, RpcError, *MALFORMED) as error:
            log("info", "a rollout cannot be searched", path=file.path, cause=str(error))
            return
        if known and not since:
            _remove(db, file.thread_id)
        for chunk in _chunks(texts):
            row = db.execute("insert into chunks_1 values (null, ?, ?)", (file.thread_id, dumps(chunk))).lastrowid
            db.execute("insert into owners_1 values (?, ?)", (row, file.thread_id))
            if HAS_TRIGRAMS:
                db.execute("insert into trigrams_1 (rowid, text) values (?, ?)", (row, _searchable(chunk)))
        db.execute("replace into threads_1 values (?, ?, ?, ?)", (file.thread_id, *indexed))


def _candidates(db: sqlite3.Connection, term: str) -> set[str]:
    """Each trigram is quoted, so nothing in a term is taken as syntax. A shorter term rules out no thread."""
    trigrams = list(dict.fromkeys(term[start : start + 3] for start in range(len(term) - 2)))[:MAX_TRIGRAMS]
    if not (trigrams and HAS_TRIGRAMS):
        return {thread_id for (thread_id,) in db.execute("select id from threads_1")}
    match = " ".join('"' + trigram.replace('"', '""') + '"' for trigram in trigrams)
    query = "select thread_id from trigrams_1 join owners_1 on id = trigrams_1.rowid where trigrams_1 match ?"
    return {thread_id for (thread_id,) in db.execute(query, (match,))}


def _purge(db: sqlite3.Connection, thread_ids: Iterable[str]) -> None:
    """FTS5 only marks trigrams as deleted, and keeps them until it merges its segments."""
    for thread_id in thread_ids:
        _remove(db, thread_id)
    if HAS_TRIGRAMS:
        db.execute("insert into trigrams_1 (trigrams_1) values ('optimize')")


def _remove(db: sqlite3.Connection, thread_id: str) -> None:
    for row, texts in db.execute("select id, texts from chunks_1 where thread_id = ?", (thread_id,)).fetchall():
        if HAS_TRIGRAMS:
            removal = "insert into trigrams_1 (trigrams_1, rowid, text) values ('delete', ?, ?)"
            db.execute(removal, (row, _searchable(loads(texts))))
        db.execute("delete from owners_1 where id = ?", (row,))
    db.execute("delete from chunks_1 where thread_id = ?", (thread_id,))
    db.execute("delete from threads_1 where id = ?", (thread_id,))


def _mark(rollout: Rollout, size: int) -> int:
    start = max(0, size - TAIL)
    return zlib.crc32(rollout.log.read(start, size - start), len(rollout.fold.reverted))


def _chunks(texts: Iterable[str]) -> list[list[str]]:
    chunks: list[list[str]] = []
    room = 0
    for text in filter(None, texts):
        if room <= 0:
            chunks.append([])
            room = CHUNK
        chunks[-1].append(text)
        room -= len(text)
    return chunks


def _searchable(chunk: list[str]) -> str:
    return caseless("\n".join(chunk))
