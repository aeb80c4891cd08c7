"""`APPSERVER_TRACE=FILE`: a copy of every message on the wire, with keys and tokens taken out."""

import itertools
import os
import re
import stat
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any, Literal

from appserver.rpc.messages import MAX_VALUES, has_more_values, too_deep
from appserver.support.jsons import dumps, loads

Direction = Literal["in", "out"]
Tap = Callable[[Direction, Iterable[bytes | None]], None]

REDACTED = "[redacted]"
SHORTEST_SECRET = 8  # A shorter one is hidden where it is given, but not sought in other text.
MOST_SECRETS = 256
UNPARSED_CHARACTERS = 2000

_SECRET_WORD = r"(?i:(?:api|access|private|secret)[_-]?key|token|secret|passw(?:or)?d|credentials?"
_SECRET_WORD += r"|authorization|cookie)|[_-]KEY"
_SECRET_NAME = rf"(?:{_SECRET_WORD})\"?\Z"
# Any member of these may be a secret, whatever it is called.
_SECRET_TABLE = r"(?:\A|\.)(?:env|headers|http_headers|query_params|shell_environment_policy\.set)(?:\.|\Z)"
# Secrets that text gives away by its form. A group is what comes before one.
_IN_TEXT = r"(://[^/\s:@]{0,200}:)[^/\s]{1,500}(?=@)|(\bBearer +)[\w.~+/=-]{8,}|\bsk-[\w-]{12,}"
_IN_TEXT += rf"|([?&][\w-]{{0,40}}(?:{_SECRET_WORD}|key)=)[^&\s]+"
_ASSIGNED = rf"""((?:{_SECRET_WORD})\\?["']?\s*[:=]\s*\\?["']?)[^\s"',}}&]+"""


class Trace:
    """The file that all of a process's connections append to. After a failure it warns once, and writes no more."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._fd: int | None = None
        self._failed = False
        self._numbers = itertools.count(1)
        self._secrets: dict[str, None] = {}  # The newest last.
        self._secret_questions: set[str] = set()
        for name, value in os.environ.items():
            if re.search(_SECRET_NAME, name):
                self._remember(value)

    def name_connection(self, kind: str) -> str:
        """Several servers may share a file, so the name has the process's id."""
        return f"{kind}-{os.getpid()}-{next(self._numbers)}"

    def record(self, connection: str, direction: Direction, lines: Iterable[bytes | None]) -> None:
        if self._failed:
            return
        head = {"at": datetime.now(UTC), "connection": connection, "direction": direction}
        data = b"".join(dumps(head | {"message": self._message(line)}) + b"\n" for line in lines)
        try:
            self._append(data)
        except OSError as error:
            from appserver.support.log import log

            self._failed = True
            log("warning", "the trace cannot be written, and is off", path=self._path, cause=error.strerror)

    def _append(self, data: bytes) -> None:
        if self._fd is None:  # Not blocking, so that a pipe with no reader cannot hold up the server.
            self._fd = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
            if stat.S_ISREG(os.fstat(self._fd).st_mode):
                os.fchmod(self._fd, 0o600)
        while data:
            data = data[os.write(self._fd, data) :]

    def _message(self, line: bytes | None) -> Any:
        """A line that cannot be read as JSON is given as a string."""
        if line is None:
            return "(a line over the limit on its size)"
        try:
            if not has_more_values(line, MAX_VALUES) and not too_deep(message := loads(line)):
                return self._scrubbed(self._masked(message))
        except ValueError:
            pass
        beginning = line[: 2 * UNPARSED_CHARACTERS].decode(errors="replace")
        return self._scrubbed(re.sub(_ASSIGNED, rf"\1{REDACTED}", beginning))[:UNPARSED_CHARACTERS]

    def _masked(self, value: Any, path: str = "", hidden: bool = False) -> Any:
        """Hides what its place shows to be a secret. `path` is the dotted names that lead to the value."""
        if isinstance(value, str):
            named = bool(re.search(_SECRET_NAME, path))
            if named:
                self._remember(value)
            return REDACTED if value and (hidden or named or re.search(_SECRET_TABLE, path)) else value
        if isinstance(value, list):
            return [self._masked(inner, path, hidden) for inner in value]
        if not isinstance(value, dict):
            return value
        if value.get("isSecret") is True:
            self._secret_questions.add(str(value.get("id")))
        # A config edit, and a variable or a header in ACP, give the name of their `value` beside it.
        label = value.get("keyPath") or value.get("name")
        masked = {}
        for key, inner in value.items():
            if key == "name" and "value" in value:
                masked[key] = inner
            else:
                name = label if key == "value" and isinstance(label, str) else key
                answers_secret = path.endswith("answers") and key in self._secret_questions
                masked[key] = self._masked(inner, f"{path[-200:]}.{name}", hidden or answers_secret)
        return masked

    def _scrubbed(self, value: Any) -> Any:
        """Hides the secrets that other text repeats, as an error or a command's output may."""
        if isinstance(value, dict):
            return {key: self._scrubbed(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._scrubbed(inner) for inner in value]
        if not isinstance(value, str):
            return value
        for secret in self._secrets:
            value = value.replace(secret, REDACTED)
        return re.sub(_IN_TEXT, lambda found: "".join(found.groups("")) + REDACTED, value)

    def _remember(self, secret: str) -> None:
        if len(secret := secret.removeprefix("Bearer ").strip()) >= SHORTEST_SECRET:
            self._secrets[secret] = None
            if len(self._secrets) > MOST_SECRETS:
                del self._secrets[next(iter(self._secrets))]


def trace_path() -> str | None:
    return os.environ.get("APPSERVER_TRACE") or None


def tap(kind: str) -> Tap | None:
    """For a new connection to give its messages to. None if the trace is off."""
    if not (path := trace_path()):
        return None
    trace = _trace_at(path)
    return partial(trace.record, trace.name_connection(kind))


@cache
def _trace_at(path: str) -> Trace:
    return Trace(path)
