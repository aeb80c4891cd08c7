"""OpenTelemetry's SDK, set up from its own variables. Importing this module is slow, and needs the extra `otel`."""

import hashlib
import os
from collections import OrderedDict
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from appserver import __version__

REMEMBERED_TURNS = 10_000
Attributes = dict[str, Any]


class Recorder:
    """Starts spans, and holds the two histograms of the GenAI conventions."""

    def __init__(self) -> None:
        """Raises LookupError for an exporter that is not installed."""
        own = Resource.create({"service.name": "appserver", "service.version": __version__})
        resource = own.merge(OTELResourceDetector().detect())
        readers = [PeriodicExportingMetricReader(exporter) for exporter in _exporters("metrics")]
        self._ids = _ChosenIds()
        self._traces = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        for exporter in _exporters("traces"):
            self._traces.add_span_processor(BatchSpanProcessor(exporter))
        self._metrics = MeterProvider(readers, resource, shutdown_on_exit=False)
        self._tracer = self._traces.get_tracer("appserver", __version__)
        self._turns: OrderedDict[str, trace.SpanContext] = OrderedDict()
        meter = self._metrics.get_meter("appserver", __version__)
        self.tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=[4**n for n in range(14)]
        )
        self.durations = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=[2**n / 100 for n in range(14)]
        )
        self.wants_content = os.environ.get("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "").lower() == "true"

    def start_turn(self, name: str, attributes: Attributes, turn_id: str, parent_id: str | None, root_id: str) -> Any:
        """A span's ids are made from its turn's, so that a turn finds its parent's span on whatever server that ran."""
        parent_id = parent_id or (root_id if root_id != turn_id else None)
        trace_id = _number(root_id if root_id != turn_id else parent_id or turn_id, 16)
        context = self._under(self._turns.get(parent_id) or self._elsewhere(trace_id, parent_id)) if parent_id else None
        self._ids.chosen = trace_id, _number(turn_id, 8)
        span = self._tracer.start_span(name, context or Context(), attributes=attributes)
        self._ids.chosen = None
        self._turns[turn_id] = span.get_span_context()
        if len(self._turns) > REMEMBERED_TURNS:
            self._turns.popitem(last=False)
        return span

    def start_within(self, turn_id: str, name: str, attributes: Attributes, remote: bool) -> Any:
        """`remote` says that the work is done by another service."""
        parent = self._turns.get(turn_id)
        kind = trace.SpanKind.CLIENT if remote else trace.SpanKind.INTERNAL
        return self._tracer.start_span(name, self._under(parent) if parent else Context(), kind, attributes)

    @staticmethod
    def fail(span: Any, kind: str) -> None:
        """Only the kind of error is recorded, as its message may quote a prompt."""
        span.set_attribute("error.type", kind)
        span.set_status(trace.StatusCode.ERROR)

    def shut_down(self) -> None:
        """Send what is left. It blocks."""
        self._traces.shutdown()
        self._metrics.shutdown()

    def _elsewhere(self, trace_id: int, turn_id: str) -> trace.SpanContext:
        sampled = self._traces.sampler.should_sample(Context(), trace_id, "").decision is Decision.RECORD_AND_SAMPLE
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if sampled else trace.TraceFlags.DEFAULT)
        return trace.SpanContext(trace_id, _number(turn_id, 8), is_remote=True, trace_flags=flags)

    @staticmethod
    def _under(parent: trace.SpanContext) -> Context:
        return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


class _ChosenIds(RandomIdGenerator):
    """Random ids, but for the span that is starting while `chosen` holds a trace's and a span's."""

    chosen: tuple[int, int] | None = None

    def generate_trace_id(self) -> int:
        return self.chosen[0] if self.chosen else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self.chosen[1] if self.chosen else super().generate_span_id()


def _number(turn_id: str, size: int) -> int:
    return int.from_bytes(hashlib.sha256(turn_id.encode()).digest()[:size])


def _exporters(signal: str) -> list[Any]:
    """Those that `OTEL_<SIGNAL>_EXPORTER` names. Unless it is set, OTLP is used if the signal has an endpoint."""

    def otlp(setting: str) -> str | None:
        own, shared = f"OTEL_EXPORTER_OTLP_{signal.upper()}_{setting}", f"OTEL_EXPORTER_OTLP_{setting}"
        return os.environ.get(own) or os.environ.get(shared)

    found = []
    chosen = os.environ.get(f"OTEL_{signal.upper()}_EXPORTER") or ("otlp" if otlp("ENDPOINT") else "none")
    for name in {name.strip() for name in chosen.split(",")} - {"none"}:
        if name == "otlp":
            name = "otlp_proto_grpc" if otlp("PROTOCOL") == "grpc" else "otlp_proto_http"
        if not (installed := entry_points(group=f"opentelemetry_{signal}_exporter", name=name)):
            raise LookupError(f"no {signal} exporter `{name}` is installed")
        found.append(installed[name].load()())
    return found
