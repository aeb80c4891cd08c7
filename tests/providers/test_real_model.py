"""The real server, the official SDK and a real model. It is too small to call tools, so only text is checked."""

import json
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from openai_codex import Codex, CodexConfig

from tests.harness.apis import APIS
from tests.harness.asking import ask, call, result, user
from tests.harness.steps import answers, restart, soon

pytestmark = pytest.mark.real_model

BRIEF = "Answer briefly."
# Without tools the prompt is short enough for the model to follow, and for one core to read quickly.
CONFIG = """\
model = "smol"
model_provider = "responses"
approval_policy = "never"
sandbox_mode = "read-only"
include_permissions_instructions = false
include_environment_context = false
features = { shell_tool = false, view_image = false, goals = false, multi_agent = false }
"""


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """The base URL of a llama.cpp server."""
    script = Path(__file__).parents[2] / "scripts/real_model.py"
    server, model = subprocess.check_output([sys.executable, script], text=True).splitlines()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --offline --no-ui -c 4096 -np 1 -n 200 -t 1 --temp 0".split()
    log = tmp_path_factory.mktemp("llama") / "log"

    def ready():
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
        except OSError:
            return False

    with log.open("w") as out, subprocess.Popen([server, "-m", model, *options], stdout=out, stderr=out) as process:
        try:
            assert soon(ready, 120), log.read_text()
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


@pytest.fixture
def rig(rig, llama):
    tables = (f'[model_providers.{name}]\nbase_url = "{llama}"\nwire_api = "{name}"\n' for name in APIS)
    (rig.home / "config.toml").write_text(CONFIG + "".join(tables))
    rig.timeout = 120
    return rig


def streamed(client, thread, prompt):
    client.forget()
    turn = client.turn(thread, prompt)
    assert (turn["status"], turn["error"]) == ("completed", None)
    text = "".join(event["delta"] for event in client.events("item/agentMessage/delta"))
    assert answers([turn]) == [text]
    assert client.events("thread/tokenUsage/updated")[-1]["tokenUsage"]["last"]["outputTokens"] > 1
    return text


def test_the_sdk_gets_a_streamed_answer_before_and_after_a_restart(rig):
    def deltas(thread, prompt):
        events = list(thread.turn(prompt).stream())
        assert events[-1].payload.turn.status.value == "completed"
        return [event.payload.delta for event in events if event.method == "item/agentMessage/delta"]

    config = CodexConfig(codex_bin=rig.binary, env=rig.env, cwd=str(rig.workspace))
    with Codex(config) as codex:
        thread = codex.thread_start(base_instructions=BRIEF)
        before = deltas(thread, "What is the capital of France?")
    with Codex(config) as codex:
        after = deltas(codex.thread_resume(thread.id), "What is the capital of Italy?")
    assert "Paris" in "".join(before) and "Rome" in "".join(after)
    assert len(before) > 1 and len(after) > 1


def test_each_api_streams_an_answer(client, wire_api):
    thread = client.thread(modelProvider=wire_api, baseInstructions=BRIEF)
    assert "Paris" in streamed(client, thread, "What is the capital of France?")


def test_one_thread_moves_across_all_three(rig, client):
    thread = client.thread(baseInstructions=BRIEF)
    said, taken = [], []
    for provider, country in ("responses", "France"), ("chat", "Italy"), ("anthropic", "Spain"), ("responses", "Japan"):
        if said:
            client = restart(rig, client)
            assert client.ask("thread/resume", threadId=thread, modelProvider=provider)["modelProvider"] == provider
        said.append(streamed(client, thread, f"What is the capital of {country}?"))
        taken.append(client.events("thread/tokenUsage/updated")[-1]["tokenUsage"]["last"]["inputTokens"])
    assert all(city in text for city, text in zip(("Paris", "Rome", "Madrid", "Tokyo"), said, strict=True)), said
    assert taken == sorted(set(taken)), "each request holds the turns before it"
    assert answers(client.turns(thread)) == said


def test_each_api_takes_every_tool_and_a_past_with_calls(rig, wire_api):
    config = rig.home / "config.toml"
    config.write_text(config.read_text().replace("false", "true"))
    client = rig.start()
    thread = client.thread(modelProvider=wire_api)
    calls = [call("a", "exec_command", cmd="ls"), call("b", "exec_command", cmd="pwd")]
    client.ask(
        "thread/inject_items", threadId=thread, items=[user("Look."), *calls, result("a", "x"), result("b", "/")]
    )
    assert streamed(client, thread, "What is the capital of France?")


def test_an_output_schema_is_enforced(client):
    """Only on chat: on the other two, llama.cpp ignores the schema."""
    city = {"city": {"type": "string", "enum": ["Paris", "Rome"]}}
    schema = {"type": "object", "properties": city, "required": ["city"], "additionalProperties": False}
    thread = client.thread(modelProvider="chat", baseInstructions=BRIEF)
    turn = client.turn(thread, "What is the capital of France?", outputSchema=schema)
    assert json.loads(answers([turn])[0]) == {"city": "Paris"}


def test_the_built_in_provider_needs_no_table_and_no_model(rig, llama, monkeypatch):
    monkeypatch.setattr(type(rig), "env", rig.env | {"CODEX_OSS_BASE_URL": llama})
    (rig.home / "config.toml").write_text(CONFIG.replace('model = "smol"\n', "").replace("responses", "llamacpp"))
    client = rig.start()
    assert any("SmolLM2" in model["id"] for model in client.ask("model/list")["data"])
    assert "Paris" in streamed(client, client.thread(baseInstructions=BRIEF), "What is the capital of France?")


@pytest.mark.anyio
async def test_each_api_says_when_the_context_is_full(connect, llama, wire_api):
    assert (await ask(connect(wire_api, base_url=llama), user("word " * 5000), tools=[])).error.context_full


@pytest.mark.anyio
@pytest.mark.parametrize("wire_api", ["chat", "anthropic"])  # On Responses, llama.cpp calls such an answer complete.
async def test_an_answer_that_is_cut_off_is_reported(connect, llama, wire_api):
    provider = connect(wire_api, {"model_max_output_tokens": 3}, base_url=llama)
    heard = await ask(provider, user("What is the capital of France?"), tools=[])
    assert heard.deltas("text") and "output limit" in heard.error.message
