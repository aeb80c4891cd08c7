"""Traces and metrics. They are off, and cost nothing, unless the standard `OTEL_*` variables name an exporter."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

import anyio

from appserver.support.log import log
from appserver.support.tasks import in_worker

if TYPE_CHECKING:
    from appserver.support.otel import Recorder

FLUSH_SECONDS = 0.5
_SWITCHES = (
    "OTEL_EXPORTER_OTLP_ENDPOINT",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT",
    "OTEL_TRACES_EXPORTER",
    "OTEL_METRICS_EXPORTER",
)

recorder: "Recorder | None" = None


@contextlib.asynccontextmanager
async def exporting() -> AsyncIterator[None]:
    """For the length of the block, `recorder` is set if telemetry is wanted. A fault in it never stops the server."""
    global recorder
    if any(map(os.environ.get, _SWITCHES)) and os.environ.get("OTEL_SDK_DISABLED", "").lower() != "true":
        try:
            from appserver.support.otel import Recorder

            recorder = Recorder()
        except ImportError:
            log("warning", "OTEL_* is set, but nothing is exported: install appserver with the extra `otel`")
        except (LookupError, ValueError) as error:
            log("warning", "nothing is exported, as an OTEL_* variable is wrong", cause=str(error))
    try:
        yield
    finally:
        if recorder:
            with anyio.move_on_after(FLUSH_SECONDS, shield=True):
                await in_worker(recorder.shut_down, urgent=True)
            recorder = None
