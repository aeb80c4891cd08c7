"""What a model that was not trained on OpenAI's tools needs. A scripted model plays the slips."""

import json

import pytest

from tests.harness.rig import call, items, output, response, say
from tests.harness.steps import PATCHING_MODEL, finished, function, offered
from tests.harness.vendors import chat, ok, on

pytestmark = pytest.mark.beyond


def test_a_turn_that_repeats_one_failing_call_is_stopped(rig):
    rig.model.will(*(call("apply_patch", input="PORT = 9000") for _ in range(200)))
    client = rig.start()
    client.turn(client.thread(sandbox="workspace-write"), "Change the port.")
    assert len(rig.model.requests) < 20


def test_a_patch_that_does_not_parse_is_shown_to_the_client(rig):
    rig.model.will(call("apply_patch", input="PORT = 9000"), say("Done."))
    client = rig.start()
    thread = client.thread(sandbox="workspace-write")
    client.turn(thread, "Change the port.")
    kinds = {item["type"] for turn in client.turns(thread) for item in turn["items"]}
    assert kinds - {"userMessage", "agentMessage"} or client.events("warning")


@pytest.mark.parametrize(
    "arguments",
    [
        json.dumps({"command": "echo hello"}),
        json.dumps({"cmd": ["echo", "hello"]}),
        json.dumps(json.dumps({"cmd": "echo hello"})),
        '{"cmd": "echo hello\necho again"}',
        json.dumps({"cmd": "echo hello", "prefix_rule": ""}),
    ],
    ids=["command for cmd", "a list", "encoded twice", "a raw newline", "an empty unused option"],
)
def test_a_slip_with_one_possible_meaning_still_runs(rig, arguments):
    item = {"type": "function_call", "call_id": "call_slip", "name": "exec_command", "arguments": arguments}
    rig.model.will(response(output(item)))
    client = rig.start()
    thread = client.thread(sandbox="workspace-write")
    client.turn(thread, "Say hello.")
    ran = [item["aggregatedOutput"] for item in items(client.turns(thread), "commandExecution")]
    assert ran and "hello" in ran[0], rig.model.requests[-1]["input"][-1]["output"]


def test_arguments_that_were_cut_off_are_never_completed_and_run(rig, client):
    rig.model.will(response(function("exec_command", '{"cmd": "touch made')))
    client.turn(client.thread(), "Go.")
    assert not list(rig.workspace.iterdir())


def test_each_model_is_offered_the_edit_tools_that_it_knows(rig, client):
    for model in PATCHING_MODEL, "qwen3-coder":
        client.turn(client.thread(model=model), "Hi.")
    theirs, others = (
        set(offered(request)) & {"apply_patch", "edit_file", "write_file"} for request in rig.model.requests
    )
    assert (theirs, others) == ({"apply_patch"}, {"edit_file", "write_file"})


def test_a_small_window_is_learned_and_gets_a_short_opening(rig, serve):
    server = serve(lambda *request: chat(), pages={"/v1/models": {"data": [{"id": "m", "meta": {"n_ctx": 4096}}]}})
    client, thread = on(rig, server, "chat")
    ok(client.turn(thread, "Hi."))
    assert client.events("thread/tokenUsage/updated")[-1]["tokenUsage"]["modelContextWindow"] <= 4096
    assert len(json.dumps(server.bodies[-1])) < 4500


def compactions_in_twelve_steps(rig):
    """The model counts four bytes to a token, and runs twelve commands that print nothing."""
    steps = iter(range(12))

    def reply(body):
        if json.loads(body).get("tools") and (step := next(steps, None)) is not None:
            return response(function("exec_command", {"cmd": f"true {step}", "login": False}), tokens=len(body) // 4)
        return say("so far, so good", tokens=len(body) // 4)

    rig.model.default = reply
    client = rig.start()
    client.turn(client.thread(), "go")
    return len(finished(client, "contextCompaction"))


def test_compaction_that_frees_nothing_is_not_repeated(rig):
    rig.configure(top="model_context_window = 8000")
    (rig.workspace / "AGENTS.md").write_text("Keep it tidy.\n" * 2300)
    assert compactions_in_twelve_steps(rig) <= 3
