"""The real server on each API, with threads that have a past. The service fails a test by refusing any request."""

import itertools
import json
import re
import threading

import pytest

from tests.harness.apis import APIS, Answer, signed
from tests.harness.asking import PIXEL
from tests.harness.rig import items, text
from tests.harness.service import Plain
from tests.harness.steps import answer, answers, fork, restart, resumed, shell, soon
from tests.harness.tools import perform, with_env

KEY = "sk-made-up-for-tests"
CACHE_MARK = ', "cache_control": {"type": "ephemeral"}'


@pytest.fixture
def client(rig, service, wire_api):
    """A server with a provider named after each API, and `wire_api` as its default."""
    keys = f'base_url = "{service.url}"\nexperimental_bearer_token = "{KEY}"\nrequest_max_retries = 0\n'
    rig.configure(tables="".join(f'[model_providers.{name}]\nwire_api = "{name}"\n{keys}' for name in APIS))
    config = rig.home / "config.toml"
    config.write_text(config.read_text().replace('model_provider = "scripted"', f'model_provider = "{wire_api}"'))
    return rig.start()


def command(cmd):
    return "exec_command", {"cmd": cmd}


def completes(client, thread, prompt):
    turn = client.turn(thread, prompt)
    assert (turn["status"], turn["error"]) == ("completed", None)
    return turn


def mid_message(client, service, thread):
    service.will(Answer(["half said", threading.Event()], reasoning="Hmm"))
    turn = client.begin(thread, "talk")["id"]
    client.until(lambda m: m.get("method") == "item/agentMessage/delta" and m["params"]["turnId"] == turn)
    return turn


def mid_command(rig, client, service, thread):
    """A turn whose first command waits for the file `go`, with a second call beside it."""
    waiting = command("touch started; until [ -e go ]; do sleep 0.02; done; echo waited")
    service.will(Answer(["Running."], "Two commands", [waiting, command("echo second")]))
    turn = client.begin(thread, "work")["id"]
    assert soon((rig.workspace / "started").exists, 20)
    return turn


def test_parallel_commands_run_and_their_results_go_back_in_every_turn(client, service):
    thread = client.thread()
    for _ in range(2):
        service.will(Answer(["Looking."], "Two things", [command("echo one"), command("echo two")]), Answer(["Done."]))
        assert answers([completes(client, thread, "go")]) == ["Done."]
    assert [result.split()[-1] for _, _, result in service.seen[-1].calls] == ["one", "two"] * 2
    assert "Two things" in service.seen[-1].text
    assert client.events("thread/tokenUsage/updated")[-1]["tokenUsage"]["last"]["cachedInputTokens"] == 60


def test_a_namespaced_tool_is_called_and_its_image_goes_back(client, service):
    shot = {"type": "function", "name": "shot", "description": "A screenshot.", "inputSchema": {"type": "object"}}
    thread = client.thread(dynamicTools=[{"type": "namespace", "name": "ui", "description": "UI.", "tools": [shot]}])
    service.will(Answer(calls=[("ui.shot", {"window": 1})]))
    turn = client.begin(thread, "look")["id"]
    image = {"type": "inputImage", "imageUrl": f"data:image/png;base64,{PIXEL}"}
    asked = answer(client, "item/tool/call", success=True, contentItems=[image])["params"]
    assert (asked["namespace"], asked["tool"], asked["arguments"]) == ("ui", "shot", {"window": 1})
    assert client.finish(turn)["status"] == "completed" and PIXEL in service.seen[-1].text


def test_a_patch_is_applied(rig, client, service):
    service.will(Answer(calls=[("apply_patch", {"input": "*** Begin Patch\n*** Add File: a\n+hi\n*** End Patch"})]))
    completes(client, client.thread(), "edit")
    assert (rig.workspace / "a").read_text() == "hi\n"


def test_a_made_up_tool_and_broken_arguments_do_not_poison_the_thread(client, service):
    service.will(Answer(calls=[("no_such_tool", {}), ("exec_command", '{"cmd": ')]))
    completes(client, client.thread(), "go")
    assert [name for name, _, result in service.seen[-1].calls if result] == ["no_such_tool", "exec_command"]


def test_a_tool_output_with_no_call_reaches_the_model(client, service):
    turn = client.ask("turn/start", threadId=client.thread(), input=[], toolOutput={"name": "ci", "output": "it broke"})
    assert client.finish(turn["turn"]["id"])["status"] == "completed" and "it broke" in service.seen[-1].text


def test_after_a_steer_in_a_message(client, service):
    thread = client.thread()
    turn = mid_message(client, service, thread)
    client.ask("turn/steer", threadId=thread, expectedTurnId=turn, input=text("change course"))
    assert client.finish(turn)["status"] == "completed"
    assert re.search("half said.*change course", service.seen[-1].text) and service.hung_up.wait(10)


def test_after_a_steer_in_a_command(rig, client, service):
    thread = client.thread()
    turn = mid_command(rig, client, service, thread)
    client.ask("turn/steer", threadId=thread, expectedTurnId=turn, input=text("change course"))
    (rig.workspace / "go").touch()
    assert client.finish(turn)["status"] == "completed"
    assert len(service.seen[-1].calls) == 2 and "change course" in service.seen[-1].text


def test_after_interrupts(rig, client, service):
    thread = client.thread()
    for begin in lambda: mid_message(client, service, thread), lambda: mid_command(rig, client, service, thread):
        turn = begin()
        client.ask("turn/interrupt", threadId=thread, turnId=turn)
        assert client.finish(turn)["status"] == "interrupted"
    completes(client, thread, "carry on")
    assert len(service.seen[-1].calls) == 2 and "half said" in service.seen[-1].text


def test_after_crashes(rig, client, service):
    thread = client.thread()
    mid_command(rig, client, service, thread)
    client.kill()
    client = resumed(rig, thread)
    mid_message(client, service, thread)
    client.kill()
    completes(resumed(rig, thread), thread, "carry on")
    assert service.seen[-1].calls[0][0] == "exec_command"


def test_after_a_broken_stream_and_an_answer_that_was_cut_off(client, service, api):
    thread = client.thread()
    steps = api.stream(Answer(["Retracted", " unsent"], "Hmm"))
    broken = list(itertools.takewhile(lambda step: "unsent" not in str(step), steps))
    service.will(broken, Answer(["So far"], calls=[("exec_command", '{"cmd": "ec')], cut_off=True))
    assert "output limit" in client.turn(thread, "go")["error"]["message"]
    completes(client, thread, "carry on")
    assert "So far" in service.seen[-1].text and "Retracted" not in service.seen[-1].text
    assert "Retracted" in [event["delta"] for event in client.events("item/agentMessage/delta")]


@pytest.mark.parametrize("wire_api", ["anthropic"])
@pytest.mark.parametrize("said", [[], ["Looking."]])
def test_thinking_from_a_broken_stream_is_not_mixed_into_the_message_of_its_retry(client, service, api, said):
    steps = api.stream(Answer(said, "First try", [command("echo unsent")]))
    broken = list(itertools.takewhile(lambda step: "partial_json" not in str(step), steps))
    service.will(broken, Answer(reasoning="Second try", calls=[command("true")]))
    completes(client, client.thread(), "go")
    _, retried, last = (json.loads(seen.text.replace(CACHE_MARK, ""))["messages"] for seen in service.seen)
    *before, reply, _ = last
    assert before == retried and reply["content"][:-1] == [signed("Second try")]


REFUSED_REASONING = {
    "anthropic": "messages.1.content.0: Invalid `signature` in `thinking` block",
    "responses": "The encrypted content for item rs_1 could not be verified.",
}


@pytest.mark.parametrize("wire_api", REFUSED_REASONING)
def test_reasoning_that_the_provider_no_longer_takes_back_is_left_out(client, service, wire_api):
    thread = client.thread()
    refusal = Plain(400, {"error": {"type": "invalid_request_error", "message": REFUSED_REASONING[wire_api]}})
    service.will(Answer(["One."], "Stale"), refusal, Answer(["Two."], "Fresh"))
    for prompt in "one", "two", "three":
        completes(client, thread, prompt)
    assert [re.findall("Stale|Fresh", seen.text) for seen in service.seen] == [[], ["Stale"], [], ["Fresh"]]

    service.will(refusal, refusal)
    assert REFUSED_REASONING[wire_api] in client.turn(thread, "four")["error"]["message"]


@pytest.mark.parametrize("wire_api", ["chat", "anthropic"])
def test_a_whole_answer_counts_even_if_the_connection_breaks_before_the_closing_marker(client, service, api):
    *events, _ = api.stream(Answer(["Whole."]))
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    service.will(Plain(200, body, {"content-length": len(body) + 1, "connection": "close"}))
    assert answers([completes(client, client.thread(), "go")]) == ["Whole."] and len(service.seen) == 1


@pytest.mark.parametrize("wire_api", ["responses", "chat"])  # A provider named `anthropic` has a model of its own.
def test_with_no_model_the_default_of_the_model_list_is_used(rig, client, service):
    config = rig.home / "config.toml"
    config.write_text(config.read_text().replace('model = "scripted"\n', ""))
    service.listings.append(Plain(200, {"data": [{"id": "first"}, {"id": "second"}]}))
    assert soon(lambda: any(m["isDefault"] and m["id"] == "first" for m in client.ask("model/list")["data"]), 20)
    completes(client, client.thread(), "go")
    assert service.seen[-1].body["model"] == "first"


def test_a_full_context_is_compacted_and_the_turn_goes_on(client, service, api):
    thread = client.thread()
    service.will(Answer(reasoning="Hmm", calls=[command("echo $((6 * 7))000")]), Plain(400, api.context_full))
    service.will(Answer(["The summary."]), Answer(["Done."]))
    assert answers([completes(client, thread, "first prompt")]) == ["Done."]
    *_, compaction, after = service.seen
    assert "42000" in compaction.text and not compaction.body.get("tools")
    assert "The summary." in after.text and "first prompt" in after.text and "42000" not in after.text


def test_a_thread_keeps_its_calls_but_not_its_reasoning_across_providers(rig, client, service, wire_api):
    thread = client.thread()
    route = [wire_api, *(name for name in APIS if name != wire_api)]
    for count, name in enumerate(route, 1):
        if count == 2:
            client = restart(rig, client)
            client.ask("thread/resume", threadId=thread, modelProvider=name)
        elif count == 3:
            thread = fork(client, thread, modelProvider=name)
        service.will(Answer([f"said on {name}"], f"thought on {name}", [command(f"echo {name}")]))
        completes(client, thread, "go")
        seen = service.seen[-1]
        assert seen.path == APIS[name].path
        assert [result.split()[-1] for _, _, result in seen.calls] == route[:count]
        assert re.findall(r"said on (\w+)", seen.text) == route[:count]
        assert set(re.findall(r"thought on (\w+)", seen.text)) == {name}


@pytest.mark.parametrize("wire_api", ["chat", "anthropic"])
def test_what_a_remote_compaction_hid_is_rebuilt_for_another_provider(rig, client, service, wire_api):
    client.close()
    client = rig.start("-c", "model_providers.responses.name=OpenAI")
    thread = client.thread(modelProvider="responses")
    done = {"type": "response.output_item.done", "item": {"type": "compaction", "encrypted_content": "unreadable"}}
    service.will(Answer(["The early answer."]), [done, {"type": "response.completed", "response": {}}])
    completes(client, thread, "go")
    client.forget()
    client.ask("thread/compact/start", threadId=thread)
    assert client.expect("turn/completed")["params"]["turn"]["status"] == "completed"
    completes(client, fork(client, thread, modelProvider=wire_api), "again")
    assert "The early answer." in service.seen[-1].text and "unreadable" not in service.seen[-1].text


def test_a_refused_key_fails_the_turn_at_once_and_is_kept_nowhere(rig, client, service):
    service.will(Plain(401, {"error": {"message": f"Bad key {KEY}"}}))
    turn = client.turn(client.thread(), "go")
    assert "experimental_bearer_token" in turn["error"]["message"] and len(service.seen) == 1
    client.close()
    written = [path for path in rig.root.rglob("*") if path.is_file() and path.name != "config.toml"]
    assert KEY not in str(client.log) and not [path for path in written if KEY.encode() in path.read_bytes()]


def test_a_key_that_a_command_prints_is_neither_stored_nor_told(rig, monkeypatch):
    with_env(rig, monkeypatch, WORK_KEY="sk-made-up-for-this-test")
    rig.configure(tables='env_key = "WORK_KEY"')
    (rig.workspace / "notes").write_text("is sk-made-up-for-this-test")
    client = rig.start()
    thread = client.thread()
    assert "is [redacted], 0 inherited" in perform(
        rig, client, thread, shell('cat notes; echo ", ${#WORK_KEY} inherited"')
    )
    assert b"sk-made-up" not in next(rig.home.rglob("rollout-*")).read_bytes()


def test_a_script_plays_through_a_crash_and_a_compaction(rig):
    config = """
        approval_policy = "never"
        sandbox_mode = "danger-full-access"
        model_provider = "script"
        model_providers.script = { wire_api = "scripted", script = "replies.jsonl" }
    """
    script = """
        {"reasoning": "I should look first.", "calls": [{"name": "exec_command", "arguments": {"cmd": "echo hello"}}]}
        {"text": "It printed hello.", "delay": 0.05}
        {"error": "The model is down."}
        {"text": ["Back ", "again."]}
    """
    (rig.home / "config.toml").write_text(config)
    (rig.home / "replies.jsonl").write_text(script)
    client = rig.start()
    thread = client.thread()
    assert answers([completes(client, thread, "one")]) == ["It printed hello."]
    assert [item["aggregatedOutput"] for item in items(client.turns(thread), "commandExecution")] == ["hello\n"]
    client.kill()
    client = resumed(rig, thread)
    assert client.turn(thread, "two")["error"]["message"] == "The model is down."
    client.ask("thread/compact/start", threadId=thread)
    assert client.expect("turn/completed")["params"]["turn"]["status"] == "completed"
    assert answers([completes(client, thread, "three")]) == ["Back again."]
    assert "run out" in client.turn(thread, "four")["error"]["message"]
