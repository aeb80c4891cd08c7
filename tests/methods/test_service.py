"""What an operator expects of a service: health checks, a drain, traces and metrics."""

import http.client
import re
import subprocess

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.harness.delegating import play, spawn, wait
from tests.harness.rig import text
from tests.harness.steps import answers, hold, refusal, shell, soon
from tests.harness.vendors import launch


def test_health_checks_need_no_token_and_ready_means_that_the_store_answers(rig):
    (token := rig.root / "token").write_text("secret")
    flags = ["--listen", "ws://127.0.0.1:0", "--ws-auth", "capability-token", "--ws-token-file", token]
    with subprocess.Popen([rig.binary, "app-server", *flags], env=rig.env, stderr=subprocess.PIPE, text=True) as server:
        port = int(re.search(r":(\d+)$", server.stderr.readline())[1])

        def status(path):
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=rig.timeout)
            connection.request("GET", path)
            return connection.getresponse().status

        try:
            assert [status(path) for path in ("/healthz", "/readyz", "/other")] == [200, 200, 400]
            rig.home.rename(rig.root / "moved")
            rig.home.touch()
            assert [status(path) for path in ("/healthz", "/readyz")] == [200, 503]
        finally:
            server.terminate()


def drain(rig, seconds):
    """A server that has been told to stop during a turn."""
    client = launch(rig, f"shutdown_drain_secs={seconds}")
    thread = client.thread()
    turn, gate = hold(rig, client, thread)
    client.process.terminate()
    return client, thread, turn, gate


def test_a_drain_refuses_new_turns_and_lets_the_running_one_end(rig):
    client, thread, turn, gate = drain(rig, 600)
    other = client.thread()
    assert "shutting down" in refusal(client, "turn/start", threadId=other, input=text("new"))[1]
    gate.set()
    assert client.finish(turn)["status"] == "completed"
    assert client.process.wait(rig.timeout) == 0
    assert answers(rig.start().turns(thread)) == ["half done"]


@pytest.mark.parametrize("seconds, signals", [(0.2, 0), (600, 1)], ids=["its time", "a second signal"])
def test_a_drain_is_ended_by(rig, seconds, signals):
    client, _, turn, _ = drain(rig, seconds)
    for _ in range(signals):
        refusal(client, "thread/compact/start", threadId=client.thread())  # So the first has been heard.
        client.process.terminate()
    assert client.finish(turn)["status"] == "interrupted"
    assert client.process.wait(rig.timeout) == 0


def spans(collector):
    batches = map(ExportTraceServiceRequest.FromString, collector.bodies["/v1/traces"])
    return [s for batch in batches for part in batch.resource_spans for scope in part.scope_spans for s in scope.spans]


def attributes(span):
    return {entry.key: entry.value.string_value or entry.value.int_value for entry in span.attributes}


def span_of(collector, turn_id):
    def matching():
        return [span for span in spans(collector) if attributes(span).get("appserver.turn.id") == turn_id]

    assert soon(matching, 20)
    return matching()[0]


def test_spans_follow_lineage_across_servers_and_hold_no_text(rig, collector):
    play(rig, delegate=[spawn("errand"), wait], errand=[shell("echo private-words", login=False)])
    first, second = launch(rig, **collector.env), launch(rig, **collector.env)
    root_id = first.turn(first.thread(), "delegate")["id"]
    [child_id] = {event["turn"]["id"] for event in first.events("turn/started")} - {root_id}
    rig.model.will(500)
    later_id = second.turn(second.thread(), "private-words", rootTurnId=root_id, parentTurnId=child_id)["id"]
    root, child, later = (span_of(collector, turn_id) for turn_id in (root_id, child_id, later_id))

    assert (root.parent_span_id, child.parent_span_id, later.parent_span_id) == (b"", root.span_id, child.span_id)
    assert {span.trace_id for span in spans(collector)} == {root.trace_id}
    below = [span for span in spans(collector) if span.parent_span_id == child.span_id and span != later]
    assert sorted(span.name for span in below) == ["chat scripted", "chat scripted", "execute_tool exec_command"]
    assert attributes(child)["gen_ai.usage.input_tokens"] == 18
    assert (attributes(later)["error.type"], later.status.code) == (
        "internalServerError",
        later.status.STATUS_CODE_ERROR,
    )

    def metrics():
        batches = map(ExportMetricsServiceRequest.FromString, collector.bodies["/v1/metrics"])
        return {m.name for b in batches for part in b.resource_metrics for s in part.scope_metrics for m in s.metrics}

    assert soon(lambda: metrics() >= {"gen_ai.client.token.usage", "gen_ai.client.operation.duration"}, 20)
    assert not any(b"private-words" in body for bodies in collector.bodies.values() for body in bodies)


def test_prompts_are_exported_when_that_is_asked_for(rig, collector):
    client = launch(rig, **collector.env, OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")
    turn_id = client.turn(client.thread(), "my words")["id"]
    assert "my words" in attributes(span_of(collector, turn_id))["gen_ai.input.messages"]
