"""Thread names, in the `session_index.jsonl` that we share with the reference."""

import contextlib
from pathlib import Path

from appserver.support.clock import iso, now_ms
from appserver.support.jsons import dumps, loads
from appserver.support.private_files import append_line, locked, replacing


class Names:
    """The name of each thread that has one. The last line for an id wins."""

    def __init__(self, home: Path) -> None:
        self._path = home / "session_index.jsonl"
        self._lock = home / "session_index.jsonl.lock"
        self._cached: tuple[object, dict[str, str]] = (None, {})

    def all(self) -> dict[str, str]:
        try:
            stat = self._path.stat()
        except FileNotFoundError:
            return {}
        if (signature := (stat.st_ino, stat.st_size, stat.st_mtime_ns)) != self._cached[0]:
            self._cached = signature, dict(filter(None, map(_entry, self._path.read_bytes().splitlines())))
        return self._cached[1]

    def set(self, thread_id: str, name: str) -> None:
        with locked(self._lock):
            append_line(self._path, dumps({"id": thread_id, "thread_name": name, "updated_at": iso(now_ms())}))

    def remove(self, thread_id: str) -> None:
        if thread_id in self.all():
            with locked(self._lock), replacing(self._path) as file:
                lines = self._path.read_bytes().splitlines(keepends=True)
                file.writelines(line for line in lines if (_entry(line) or ("",))[0] != thread_id)


def _entry(line: bytes) -> tuple[str, str] | None:
    with contextlib.suppress(ValueError):
        match loads(line.decode("utf-8-sig").encode()):
            case {"id": str(thread_id), "thread_name": str(name)}:
                return thread_id, name
    return None
