"""Structured logs on stderr. Some clients read anything there as a failure, so only real trouble is logged unasked."""

import contextlib
import io
import os
import select
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal, TextIO, cast

Level = Literal["debug", "info", "warning", "error"]

BACKLOG_BYTES = 1 << 20
LEFT_OUT = "\nappserver: stderr was not being read, so some of the log is left out here\n"
EXIT_SECONDS = 0.2  # For a reader who is behind.

_RANKS = {"debug": 0, "info": 1, "warning": 2, "error": 3, "off": 4}
_threshold = _RANKS.get(os.environ.get("APPSERVER_LOG", "").lower() or "warning", _RANKS["info"])
_ids: ContextVar[dict[str, str]] = ContextVar("ids")


def bind(**ids: str) -> None:
    """Put these ids on every line that this task and its children log."""
    _ids.set(_ids.get({}) | ids)


def bound(name: str) -> str | None:
    return _ids.get({}).get(name)


def log(level: Level, event: str, **fields: object) -> None:
    """Pass ids, counts and causes. Never prompts, params, headers or keys."""
    if _RANKS[level] >= _threshold:
        try:
            logger = _logger()
        except (OSError, ImportError):  # With no file left to open, the logger cannot be loaded.
            print(f"{level}: {event}", file=sys.stderr)
        else:
            getattr(logger, level)(event, **_ids.get({}) | fields)


class _Stderr(io.TextIOBase):
    """stderr, without ever waiting for its reader. A server that did could not even hear a signal.

    What the reader has no room for is kept, and written by a thread. Past a limit it is dropped, and a line says so.
    """

    def __init__(self) -> None:
        self._backlog = bytearray()
        self._dropping = False
        self._lock = threading.RLock()  # A signal's handler or a finalizer may write too.
        self._drainer: threading.Thread | None = None

    def write(self, text: str) -> int:
        with self._lock:
            if not self._dropping:
                self._dropping = len(self._backlog) > BACKLOG_BYTES
                self._backlog += (LEFT_OUT if self._dropping else text).encode(errors="backslashreplace")
            self._write_what_fits()
            if self._backlog and not self._drainer:
                self._drainer = threading.Thread(target=self._drain, daemon=True)
                self._drainer.start()
        return len(text)

    def close(self) -> None:
        if drainer := self._drainer:
            drainer.join(EXIT_SECONDS)

    def _write_what_fits(self) -> None:
        """The descriptor is shared with other processes, so it cannot be made non-blocking."""
        try:
            while self._backlog and select.select([], [2], [], 0)[1]:
                del self._backlog[: os.write(2, self._backlog[: select.PIPE_BUF])]
        except BlockingIOError:
            pass
        except OSError:  # Its reader has gone.
            self._backlog.clear()
        self._dropping &= bool(self._backlog)

    def _drain(self) -> None:
        while True:
            with contextlib.suppress(OSError):
                select.select([], [2], [])
            with self._lock:
                self._write_what_fits()
                if not self._backlog:
                    self._drainer = None
                    return


@contextlib.contextmanager
def unblocked_stderr() -> Iterator[None]:
    """For as long as a server runs. It also takes what libraries and warnings write there."""
    if sys.stderr is None:  # It was closed at the start, so its number may now be that of any file.
        yield
        return
    with contextlib.closing(_Stderr()) as stream, contextlib.redirect_stderr(cast(TextIO, stream)):
        yield


@cache
def _logger() -> Any:
    import structlog

    steps = structlog.processors
    return structlog.wrap_logger(
        structlog.WriteLogger(sys.stderr),
        processors=[steps.add_log_level, steps.TimeStamper("iso"), steps.format_exc_info, steps.JSONRenderer()],
    )
