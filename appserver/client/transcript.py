"""A host's transcript: its format, and copying each message into it exactly once.

It uses the standard `json`, as the file is the host's: orjson would round its integers past 64 bits.
"""

import codecs
import contextlib
import copy
import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from appserver.support.clock import iso, new_id, now_ms
from appserver.support.jsons import Json
from appserver.support.private_files import append_line, make_folder, private, replacing

VERSION = 3


class Transcript:
    """`lines` are those of the file, with whatever they lacked. `mended` says whether they lacked anything."""

    def __init__(self, data: bytes, path: Path) -> None:
        self.lines = [line.removesuffix(b"\r") for line in data.removeprefix(codecs.BOM_UTF8).split(b"\n")]
        self.lines = [line for line in self.lines if line.strip()]
        self.mended = False
        self.keys: set[str] = set()
        self.messages: list[Json] = []
        self._last_id: object = None

        # A line that is no JSON object, such as one torn by a crash, is kept as it is and is no link in the chain.
        records = {index: record for index, line in enumerate(self.lines) if (record := _parse(line)) is not None}
        if not _is_transcript(self.lines, records.values()):
            raise ValueError(f"{path} is not a transcript")
        for index, record in records.items():
            missing = _missing_from_header(record) if record.get("type") == "session" else self._take_entry(record)
            if missing:
                self.lines[index] = _line(record | missing)
                self.mended = True
        if not any(record.get("type") == "session" for record in records.values()):
            header = {"type": "session", "version": VERSION, "id": new_id(), "timestamp": iso(now_ms())}
            self.lines.insert(0, _line(header))
            self.mended = True

    def add(self, message: Json) -> bytes:
        """Add an entry, and return its line."""
        entry = {"type": "message", "id": new_id(), "parentId": self._last_id, "timestamp": iso(now_ms())}
        self._last_id = entry["id"]
        self.lines.append(_line(entry | {"message": message}))
        return self.lines[-1]

    def _take_entry(self, entry: Json) -> Json:
        """Take note of an entry, and return the fields that it lacks."""
        missing: Json = {}
        if entry.get("id") in (None, ""):
            missing["id"] = new_id()
        if "parentId" not in entry:
            missing["parentId"] = self._last_id
        self._last_id = (entry | missing)["id"]
        if isinstance(message := entry.get("message"), dict):
            self.messages.append(message)
            if isinstance(key := message.get("idempotencyKey"), str):
                self.keys.add(key)
        return missing


def compact(value: object) -> bytes:
    """UTF-8 JSON with nothing escaped but what must be, which includes half a surrogate pair."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def _is_transcript(lines: list[bytes], records: Collection[Json]) -> bool:
    if records:
        return any("type" in record or "message" in record for record in records)
    opening = b"\n".join(lines)[:2]
    return opening in (b"", b"{", b'{"')  # It is empty, or its header was torn.


def _missing_from_header(header: Json) -> Json:
    version = header.get("version")
    return {} if isinstance(version, int) and version >= VERSION else {"version": VERSION}


def _line(record: Json) -> bytes:
    line = compact(record)
    for separator in "\x85\u2028\u2029":  # Some readers end a line at these.
        line = line.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return line


def _parse(line: bytes) -> Json | None:
    try:
        record = json.loads(line.decode())
    except ValueError:
        return None
    return record if isinstance(record, dict) else None


def mirror_transcript(
    path: str | os.PathLike[str],
    messages: Iterable[Mapping[str, Any]],
    scope: str,
    before_write: Callable[[Json], Mapping[str, Any] | None] | None = None,
) -> int:
    """Append the messages that the file does not hold yet, and return how many that was.

    `scope` names the thread, never one turn. `before_write` returns the message to store, or None to block it.
    """
    path = Path(os.path.realpath(path))
    # The hook runs before the lock is taken: it may be slow, and may block all that would have made the file.
    seen = path.read_bytes() if path.exists() else b""
    transcript = Transcript(seen, path)
    fresh: dict[str, Json] = {}
    for message in messages:
        key = _key(message, scope)
        if key not in transcript.keys and key not in fresh:
            stored = before_write(copy.deepcopy(dict(message))) if before_write else message
            if stored is not None:
                fresh[key] = {**stored, "idempotencyKey": key}
    outdated = bool(seen) and transcript.mended
    if not fresh and not outdated:
        return 0
    json.dumps(fresh, allow_nan=False)  # What is not JSON fails here, before there is a file.

    with _locked(path):
        if (current := path.read_bytes()) != seen:
            transcript = Transcript(current, path)
        added = [transcript.add(message) for key, message in fresh.items() if key not in transcript.keys]
        if transcript.mended:
            with replacing(path) as file:
                file.writelines(line + b"\n" for line in transcript.lines)
        elif added:
            append_line(path, b"\n".join(added))
    return len(added)


def _key(message: Mapping[str, Any], scope: str) -> str:
    if not isinstance(role := message.get("role"), str):
        raise ValueError(f"a message needs a role, and this one has only {list(message)}")
    if message.get("identity") not in (None, ""):
        return f"{scope}:{message['identity']}"
    digest = hashlib.sha256(compact({"role": role, "content": message.get("content")}))
    return f"{scope}:{role}:{digest.hexdigest()[:16]}"


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Lock the transcript itself, so that no lock file is left in the host's folder."""
    make_folder(path.parent)
    while True:
        with open(path, "ab", opener=private) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # The last holder may have replaced it.
                yield
                return
