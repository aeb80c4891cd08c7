"""What a turn accepts, shows and keeps."""

import base64
import itertools
import json
import re
import threading
from pathlib import Path

import pytest

from tests.harness.asking import PIXEL
from tests.harness.rig import items, message, output, response, say, sse, text
from tests.harness.steps import (
    answers,
    finished,
    function,
    hold,
    item_event,
    outputs,
    prompts,
    refusal,
    resumed,
    shell,
    told,
)

WAITING = "until [ -e go ]; do sleep 0.02; done"


def steer(client, thread, turn, words, **params):
    return client.ask("turn/steer", threadId=thread, expectedTurnId=turn, input=text(words), **params)["turnId"]


def in_a_command(rig, client, thread):
    rig.model.will(shell(WAITING, yield_time_ms=30_000))
    turn = client.begin(thread, "work")["id"]
    item_event(client, "item/started", "commandExecution")
    return turn


def test_lineage_goes_to_the_model_and_the_parent_is_stored(rig, client):
    thread = client.ask("thread/start")["thread"]
    turn, _ = hold(rig, client, thread["id"], parentTurnId="parent", rootTurnId="root")
    client.begin(thread["id"], "more", parentTurnId="other", responsesapiClientMetadata={"turn_id": "forged"})
    client.finish(turn)
    own = client.turn(thread["id"], "mine", rootTurnId="")["id"]
    keys = ("turn_id", "root_turn_id", "parent_turn_id")
    assert [tuple(map(request["client_metadata"].get, keys)) for request in rig.model.requests] == [
        (turn, "root", "parent"),
        (turn, "root", "parent"),
        (own, own, None),
    ]
    assert '"parent_turn_id":"parent"' in Path(thread["path"]).read_text()


def test_a_steer_keeps_the_words_that_it_cut_short(rig, client):
    thread = client.thread()
    turn, _ = hold(rig, client, thread)
    steer(client, thread, turn, "go left")
    client.finish(turn)
    assert answers(client.turns(thread)) == ["half", "ok"] and rig.model.saw().index("half") < rig.model.saw().index(
        "go left"
    )


def test_without_instant_interrupt_the_reply_finishes_first(rig, client):
    thread = client.thread(config={"features.instant_interrupt": False})
    turn, gate = hold(rig, client, thread)
    steer(client, thread, turn, "go left")
    gate.set()
    client.finish(turn)
    assert answers(client.turns(thread)) == ["half done", "ok"]


@pytest.mark.parametrize("ending", ["the command ends", "interrupt", "kill"])
def test_a_steer_that_waits_for_a_command_follows_its_output_exactly_once(rig, client, ending):
    thread = client.thread()
    turn = in_a_command(rig, client, thread)
    for _ in range(2):
        assert steer(client, thread, turn, "STEER", clientUserMessageId="mine") == turn
    if ending == "interrupt":
        client.ask("turn/interrupt", threadId=thread, turnId=turn)
    elif ending != "kill":
        (rig.workspace / "go").touch()
    if ending != "kill":
        client.finish(turn)
    client.kill()
    client = resumed(rig, thread)
    assert steer(client, thread, turn, "STEER", clientUserMessageId="mine") == turn
    client.turn(thread, "next")
    assert [prompts([stored]) for stored in client.turns(thread)] == [["work", "STEER"], ["next"]]
    assert rig.model.saw().count("STEER") == 1 and rig.model.saw().index(
        "function_call_output"
    ) < rig.model.saw().index("STEER")


def test_pipelined_requests_take_effect_in_the_order_sent(rig, client):
    thread = client.thread()
    rig.model.default = lambda body: say(threading.Event())
    asked = [client.send("turn/start", threadId=thread, input=text(word)) for word in ("a", "b", "c")]
    asked += [client.send("turn/interrupt", threadId=thread, turnId="") for _ in range(2)]
    asked += [client.send("turn/start", threadId=thread, input=text("d"))]
    *_, last = map(client.result, asked)
    client.ask("turn/interrupt", threadId=thread, turnId=last["turn"]["id"])
    client.finish(last["turn"]["id"])
    assert [prompts([turn]) for turn in client.turns(thread)] == [["a", "b", "c"], ["d"]]


def test_the_response_comes_before_the_events_of_its_turn(client):
    client.turn(client.thread(), "hi")
    kinds = [m.get("method") or client.methods[m["id"]] for m in client.log]
    assert kinds.index("turn/start") < kinds.index("thread/status/changed")


def test_injected_items_follow_the_reply_and_cause_one_more_request(rig, client):
    thread = client.thread()
    turn, gate = hold(rig, client, thread)
    note = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "NOTE"}]}
    client.ask("thread/inject_items", threadId=thread, items=[note, {"type": "novelty"}])
    gate.set()
    client.finish(turn)
    assert [item["content"][0]["text"] for item in rig.model.requests[1]["input"][-2:]] == ["half done", "NOTE"]


def test_a_final_failure_keeps_the_text_but_a_retry_withdraws_it(rig):
    rig.configure(retries=1)
    client = rig.start()
    thread = client.thread()
    rig.model.will(say("first try")[:-2], say("second try")[:-2])
    assert client.turn(thread, "hi")["status"] == "failed"
    assert [item["text"] for item in finished(client, "agentMessage")] == ["", "second try"]
    assert answers(client.turns(thread)) == ["second try"]


def test_ids_that_a_model_repeats_or_omits_are_made_unique_in_the_turn(rig, client):
    said = output(
        {"type": "message", "role": "assistant", "id": "same", "content": [{"type": "output_text", "text": "x"}]}
    )
    run = function("exec_command", {"cmd": "true"}, call_id="same")
    rig.model.will(response(said, run, run), response(said, run))
    thread = client.thread()
    client.turn(thread, "go")
    [turn] = client.turns(thread)
    assert len({item["id"] for item in turn["items"]}) == 7
    assert len({item["call_id"] for item in outputs(rig.model.requests[-1])}) == 3


def test_arguments_that_are_no_object_are_not_sent_back(rig, client):
    rig.model.will(response(function("exec_command", "{oops"), function("exec_command", "[1]")))
    client.turn(client.thread(), "go")
    assert [item["arguments"] for item in rig.model.requests[1]["input"] if "arguments" in item] == ["{}", "{}"]
    assert "{oops" in outputs(rig.model.requests[1])[0]["output"]


def test_reasoning_streams_by_part_and_is_kept_if_cut_short(rig, client):
    def part(index, words):
        yield {"type": "response.reasoning_summary_part.added", "summary_index": index}
        yield {"type": "response.reasoning_summary_text.delta", "summary_index": index, "delta": words}

    added = {"type": "response.output_item.added", "item": {"type": "reasoning", "id": "rs_1", "summary": []}}
    rig.model.will(response(added, *part(0, "one"), *part(1, "two"), threading.Event(), *message("never")))
    thread = client.thread()
    turn = client.begin(thread, "think")["id"]
    client.until(lambda m: m.get("params", {}).get("delta") == "two")
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    client.finish(turn)
    assert [e["summaryIndex"] for e in client.events("item/reasoning/summaryTextDelta")] == [0, 1]
    assert [item["summary"] for item in items(client.turns(thread), "reasoning")] == [["one", "two"]]


def test_a_hosted_search_is_an_item(rig, client):
    rig.model.will(
        response(output({"type": "web_search_call", "id": "ws", "action": {"type": "search", "query": "ferns"}}))
    )
    thread = client.thread()
    client.turn(thread, "look")
    assert list(items(client.turns(thread), "webSearch")) == finished(client, "webSearch")
    assert finished(client, "webSearch")[0]["query"] == "ferns"


def test_images_reach_the_model_and_one_that_cannot_be_read_costs_only_itself(rig, client):
    (rig.workspace / "dot.jpg").write_bytes(base64.b64decode(PIXEL))
    given = [{"type": "localImage", "path": "dot.jpg"}, {"type": "localImage", "path": "gone.png"}]
    thread = client.thread()
    client.finish(client.ask("turn/start", threadId=thread, input=given)["turn"]["id"])
    image, apology = rig.model.requests[0]["input"][-1]["content"]
    assert image["image_url"] == f"data:image/png;base64,{PIXEL}" and "gone.png" in apology["text"]
    assert (
        "`url`" in refusal(client, "turn/start", threadId=thread, input=[{"type": "image", "url": "file:///a.png"}])[1]
    )


def test_members_that_the_wire_spells_in_snake_case_are_kept(client):
    granular = {"granular": {"sandbox_approval": True, "rules": False, "mcp_elicitations": True}}
    started = client.ask("thread/start", approvalPolicy=granular)
    given = [
        {"type": "text", "text": "hi", "text_elements": [{"byteRange": {"start": 0, "end": 2}, "placeholder": "p"}]}
    ]
    client.finish(client.ask("turn/start", threadId=started["thread"]["id"], input=given)["turn"]["id"])
    assert started["approvalPolicy"] == granular
    assert client.turns(started["thread"]["id"])[0]["items"][0]["content"] == given


def test_the_model_hears_of_a_setting_only_when_it_changes(rig, client):
    thread = client.thread()
    client.turn(thread, "one")
    client.turn(thread, "two")
    client.turn(thread, "three", sandboxPolicy={"type": "readOnly"}, cwd=str(rig.root))
    client.close()
    resumed(rig, thread).turn(thread, "four")
    told = [json.dumps(request["input"]) for request in rig.model.requests]
    assert [(seen.count("<permissions>"), seen.count("<cwd>")) for seen in told] == [(1, 1), (1, 1), (2, 2), (2, 2)]


def test_an_override_during_a_turn_waits_for_the_next_one(rig, client):
    thread = client.thread()
    turn, _ = hold(rig, client, thread)
    client.begin(thread, "more", model="other")
    client.finish(turn)
    client.kill()
    resumed(rig, thread).turn(thread, "next")
    assert [request["model"] for request in rig.model.requests] == ["scripted", "scripted", "other"]


def test_a_refused_prompt_changes_no_setting(rig, client):
    thread = client.thread()
    refusal(client, "turn/start", threadId=thread, input=text("x" * (2**20 + 1)), model="other")
    client.finish(client.ask("turn/start", threadId=thread, input=[])["turn"]["id"])
    assert rig.model.requests[0]["model"] == "scripted" and prompts(client.turns(thread)) == []


def test_a_stream_that_never_ends_fails_the_turn(rig):
    client = rig.spawn()
    client.initialize(optOutNotificationMethods=["item/agentMessage/delta", "item/completed"])
    created, added, delta = say("x" * (1 << 20))[:3]
    rig.model.will(itertools.chain([created, added], itertools.repeat(sse(delta))))
    assert "cut off" in client.turn(client.thread(ephemeral=True), "go")["error"]["message"]


def test_a_thread_is_not_unloaded_before_its_opener_has_subscribed(rig):
    rig.configure(top="thread_unload_delay_secs = 0")
    client = rig.start()
    thread = client.thread()
    client.turn(thread, "hi")
    copy = client.ask("thread/fork", threadId=thread)["thread"]["id"]
    assert client.turn(copy, "again")["status"] == "completed" and not client.events("thread/closed")


def test_a_parent_stays_loaded_until_its_child_has_reported(rig, client):
    gate, spawn = threading.Event(), function("spawn_agent", {"message": "count"}, namespace="multi_agent_v1")
    rig.model.will(response(spawn))
    rig.model.default = lambda body: say("ok") if b"delegate" in body else say(gate, "FORTY-TWO")
    parent = client.thread(config={"thread_unload_delay_secs": 0})
    client.turn(parent, "delegate")
    client.ask("thread/unsubscribe", threadId=parent)
    assert parent in client.ask("thread/loaded/list")["data"]
    gate.set()
    client.until(lambda m: m.get("method") == "thread/closed" and m["params"]["threadId"] == parent)
    client.ask("thread/resume", threadId=parent)
    client.turn(parent, "well?")
    assert "FORTY-TWO" in rig.model.saw()


def test_additional_context_is_compared_with_that_of_the_input_before(rig, client):
    def given(value):
        return {"additionalContext": {"k": {"kind": "application", "value": value}} if value else None}

    thread = client.thread()
    for value in ("1", "1", None, "1"):
        client.turn(thread, "go", **given(value))
    rig.model.will(shell("until [ -e go ]; do sleep 0.01; done"))
    turn = client.begin(thread, "wait", **given("1"))["id"]
    item_event(client, "item/started", "commandExecution")
    for value in ("2", "1"):
        client.ask("turn/steer", threadId=thread, expectedTurnId=turn, input=text("more"), **given(value))
    (rig.workspace / "go").touch()
    client.finish(turn)
    assert re.findall(r"<k>(\d)", rig.model.saw()) == ["1", "1", "2", "1"]


def test_a_tool_output_is_cut_for_the_model_and_refused_past_the_limit(rig, client):
    def given(size):
        return {"threadId": thread, "input": [], "toolOutput": {"name": "mail", "output": "x" * size}}

    thread = client.thread()
    assert refusal(client, "turn/start", **given(2**20 + 1))[0] == -32602
    client.finish(client.ask("turn/start", **given(200_000))["turn"]["id"])
    assert len(told(rig)) < 60_000 and len(finished(client, "functionCallOutput")[0]["output"]) == 200_000
