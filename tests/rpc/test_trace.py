"""`APPSERVER_TRACE`, and `appserver trace`, which shows it."""

import json
import os
import subprocess

import pytest

from appserver.rpc.trace import Trace
from appserver.testing import normalised
from tests.harness.editor import Editor
from tests.harness.rig import say
from tests.harness.sockets import Listening
from tests.harness.steps import refusal

SECRET = "made-up-0123456789"


@pytest.fixture
def trace(rig):
    rig.variables["APPSERVER_TRACE"] = str(path := rig.root / "trace.jsonl")
    return path


def messages(trace, direction):
    """By connection."""
    found = {}
    for line in map(json.loads, trace.read_text().splitlines()):
        if line["direction"] == direction:
            found.setdefault(line["connection"], []).append(line["message"])
    return found


def test_each_client_of_a_socket_is_a_connection_and_an_old_file_is_kept_and_made_private(rig, trace):
    trace.write_text('{"direction": "earlier"}\n')
    server = Listening(rig, f"unix://{rig.root}/socket")
    clients = [server.connect() for _ in range(2)]
    server.stop()
    assert list(messages(trace, "out").values()) == [client.log for client in clients]
    assert trace.read_text().startswith('{"direction": "earlier"}') and trace.stat().st_mode & 0o077 == 0


def test_acp_is_traced_as_the_editor_sees_it(rig, trace):
    editor = Editor(rig, {}, [], {})
    editor.session()
    editor.close()
    [taken], [sent] = messages(trace, "in").values(), messages(trace, "out").values()
    assert taken[0]["method"] == "initialize" and sent[: len(editor.log)] == editor.log


@pytest.mark.parametrize("path", ["missing/trace.jsonl", "/dev/full", "pipe"])
def test_a_trace_that_cannot_be_written_gives_one_warning(rig, path):
    os.mkfifo(rig.workspace / "pipe")
    rig.variables["APPSERVER_TRACE"] = path
    client = rig.start()
    assert client.turn(client.thread(), "Hello.")["status"] == "completed"
    [warning] = rig.stderr.splitlines()
    assert "the trace cannot be written" in warning and path in warning


@pytest.mark.parametrize(
    "lines",
    [
        [{"params": {"accessToken": SECRET}}],
        [{"params": {"config": {"model_providers.a.experimental_bearer_token": SECRET}}}],
        [{"params": {"config": {"mcp_servers": {"a": {"http_headers": {"X-Tenant": SECRET}}}}}}],
        [{"params": {"config": {"mcp_servers.a.env.ANYTHING": SECRET}}}],
        [{"params": {"edits": [{"keyPath": "model_providers.a.experimental_bearer_token", "value": SECRET}]}}],
        [{"params": {"mcpServers": [{"env": [{"name": "ANYTHING", "value": SECRET}]}]}}],
        [{"result": {"config": {"store": f"postgresql://app:{SECRET}@host/db"}}}],
        [{"params": {"command": f"curl -H 'Authorization: Bearer {SECRET}'"}}],
        [{"params": {"url": f"https://host/mcp?api_key={SECRET}&x=1"}}],
        [{"params": {"apiKey": SECRET}}, {"error": {"message": f"{SECRET} is wrong"}}],
        [{"params": {"text": "it is from-the-environment"}}],
        [
            {"params": {"questions": [{"id": "q", "isSecret": True}]}},
            {"result": {"answers": {"q": {"answers": [SECRET]}}}},
        ],
        [f'{{"apiKey": "{SECRET}", oops'],
        [f'{{"apiKey": "{SECRET}", "deep": {"[" * 500}{"]" * 500}}}'],
    ],
)
def test_no_secret_reaches_the_file(tmp_path, monkeypatch, lines):
    monkeypatch.setenv("VENDOR_KEY", "from-the-environment")
    encoded = [(line if isinstance(line, str) else json.dumps(line)).encode() for line in lines]
    Trace(str(path := tmp_path / "trace")).record("one", "in", encoded)
    written = path.read_text()
    assert SECRET not in written and "from-the-environment" not in written
    assert "[redacted]" in written.splitlines()[-1]


def test_a_trace_is_shown_a_message_a_line(rig, trace):
    rig.model.will(say("Red \x1b[31m", 0.05, "alert."))
    client = rig.start()
    client.turn(client.thread(), "Hello.")
    client.write(b"{oops\n")
    refusal(client, "no/such")
    client.close()
    assert {"unparsed": "{oops"} in normalised(map(json.loads, trace.read_text().splitlines()))
    with trace.open("a") as file:
        file.write('\r\n{"at": "cut off')
    shown = subprocess.run([rig.binary, "trace", trace], env=rig.env, capture_output=True, text=True)
    assert shown.returncode == 1 and "not a line of a trace (1 in all)" in shown.stderr
    lines = shown.stdout.splitlines()
    assert "→ #1001 initialize" in lines[1] and "← #1001 (initialize, " in shown.stdout
    [delta] = [line for line in lines if "item/agentMessage/delta" in line]
    assert r"Red \u001b[31malert." in delta and 'unparsed "{oops"' in shown.stdout and "method not found" in lines[-1]
