"""What the author of a client's tests needs."""

import json
import subprocess
import sys

import pytest
from jsonschema import validators

from tests.harness.rig import RpcError, say
from tests.harness.steps import finished, shell

beyond = pytest.mark.beyond
A_CLIENTS_TEST = """
import subprocess

pytest_plugins = ["appserver.testing"]


def test_it(appserver):
    appserver.script({"calls": [{"name": "exec_command", "arguments": {"cmd": "touch made"}}]}, {"text": "Made it."})
    argv = [appserver.program, "exec", "--skip-git-repo-check", "-s", "workspace-write", "MAKE-IT"]
    ran = subprocess.run(argv, env=appserver.env, cwd=appserver.workspace, input="", capture_output=True, text=True)
    assert ran.stdout == "Made it.\\n" and (appserver.workspace / "made").exists()
    assert "MAKE-IT" in str(appserver.model_requests[0])
"""
SCRIPTED = """
model_provider = "script"
sandbox_mode = "danger-full-access"
model_providers.script = { wire_api = "scripted", script = "replies.jsonl", stream_max_retries = 0 }
"""


def scripted(rig, *lines):
    texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
    (rig.home / "replies.jsonl").write_text("\n".join(texts))
    (rig.home / "config.toml").write_text(SCRIPTED)
    return rig.start()


def said(client):
    return [item["text"] for item in finished(client, "agentMessage")]


@beyond
def test_a_reply_can_wait_for_its_prompt(rig):
    client = scripted(rig, {"when": "weather", "text": "Rain."}, {"when": "time", "text": "Noon."})
    for prompt in "What is the time?", "And the weather?":
        client.turn(client.thread(), prompt)
    assert said(client) == ["Noon.", "Rain."]


@beyond
@pytest.mark.parametrize(("status", "kind"), [(402, "usageLimitExceeded"), (500, "internalServerError")])
def test_a_scripted_failure_reads_as_the_real_one_would(rig, status, kind):
    client = scripted(rig, *[{"error": "No.", "status": status}] * 8)
    assert client.turn(client.thread(), "Hello.")["error"]["codexErrorInfo"] == kind


@beyond
def test_a_stored_thread_replays_with_no_model(rig, client):
    thread = client.thread()
    rig.model.will(shell("echo once >> log", login=False), say("Logged."), say("Bye."))
    for prompt in "Log it.", "Thanks.":
        client.turn(thread, prompt)
    script = subprocess.check_output([rig.binary, "export", "--format", "script", thread], env=rig.env, text=True)
    again = scripted(rig, *script.splitlines())
    thread = again.thread()
    for prompt in "Log it.", "Thanks.":
        again.turn(thread, prompt)
    assert said(again) == ["Logged.", "Bye."] and (rig.workspace / "log").read_text() == "once\nonce\n"


@beyond
def test_the_trace_has_both_directions_and_no_key(rig):
    rig.variables["APPSERVER_TRACE"] = str(trace := rig.root / "trace.jsonl")
    client = rig.start()
    client.turn(client.thread(), "Hello.")
    client.ask("account/login/start", type="apiKey", apiKey="sk-made-up-0123456789")
    with pytest.raises(RpcError):
        client.ask("no/such/method")
    client.close()
    lines = [json.loads(line) for line in trace.read_text().splitlines()]
    sent = [line["message"] for line in lines if line["direction"] == "out"]
    assert lines[0]["message"]["method"] == "initialize" and sent[: len(client.log)] == client.log
    assert "made-up-0123456789" not in trace.read_text() and trace.stat().st_mode & 0o077 == 0


@beyond
def test_a_clients_own_test_needs_only_the_fixture(rig):
    (rig.workspace / "test_mine.py").write_text(A_CLIENTS_TEST)
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    env = {"PATH": rig.env["PATH"], "HOME": str(rig.root)}
    ran = subprocess.run(argv, cwd=rig.workspace, env=env, capture_output=True, text=True, timeout=120)
    assert ran.returncode == 0, ran.stdout[-600:]
    assert not (rig.root / ".codex").exists()


def generate(rig, tool):
    folder = rig.root / "generated"
    done = subprocess.run([rig.binary, "app-server", tool, "--out", folder], env=rig.env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return folder


def test_typescript_bindings_can_be_generated(rig):
    assert '"turn/start"' in (generate(rig, "generate-ts") / "ClientRequest.ts").read_text()


def test_the_schema_rejects_a_request_that_lacks_its_required_params(rig):
    schema = json.loads((generate(rig, "generate-json-schema") / "ClientRequest.json").read_text())
    validator = validators.validator_for(schema)(schema)
    assert not validator.is_valid({"id": 1, "method": "turn/start"})
    assert validator.is_valid({"id": 1, "method": "account/logout"})


@beyond
def test_generated_typescript_is_handed_to_a_formatter(rig):
    argv = [rig.binary, "app-server", "generate-ts", "--out", "types", "--prettier", "echo"]
    flag, *files = subprocess.check_output(argv, env=rig.env, cwd=rig.workspace, text=True).split()
    assert flag == "--write" and set(files) == set(map(str, (rig.workspace / "types").iterdir()))
