"""Structured logs on stderr. Some clients read anything there as a failure, so only real trouble is logged unasked."""

import os
import sys
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal

Level = Literal["debug", "info", "warning", "error"]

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
        getattr(_logger(), level)(event, **_ids.get({}) | fields)


@cache
def _logger() -> Any:
    import structlog

    steps = structlog.processors
    return structlog.wrap_logger(
        structlog.PrintLogger(sys.stderr),
        processors=[steps.add_log_level, steps.TimeStamper("iso"), steps.format_exc_info, steps.JSONRenderer()],
    )
