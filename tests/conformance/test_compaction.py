"""Compaction: manual and automatic, local and remote."""

import json
import threading

import pytest

from tests.harness.rig import call, items, message, output, response, say
from tests.harness.steps import finished, function, shell, told

LIMIT = "model_auto_compact_token_limit = 50000"
FULL = [
    {
        "type": "response.failed",
        "response": {"id": "resp", "error": {"code": "context_length_exceeded", "message": "too long"}},
    }
]


def compact(client, thread):
    """Compact on request and return the turn that did it."""
    client.forget()
    assert client.ask("thread/compact/start", threadId=thread) == {}
    return client.finish(client.expect("turn/started")["params"]["turn"]["id"])


def sealed(content):
    """The opaque item that a provider answers a remote compaction with."""
    return output({"type": "compaction", "encrypted_content": content})


def order(rig, *texts):
    """Those of the texts that the latest request holds, in the order it holds them."""
    seen = rig.model.saw()
    return sorted((text for text in texts if text in seen), key=seen.index)


def kinds(turn):
    return [item["type"] for item in turn["items"]]


def test_compacting_is_a_turn_of_its_own_that_leaves_the_visible_history_alone(rig, client):
    thread = client.thread()
    client.turn(thread, "hi")
    rig.model.will(say("THE-SUMMARY"))
    turn = compact(client, thread)
    assert turn["status"] == "completed"
    [started], [completed] = client.events("item/started"), client.events("item/completed")
    assert (started["item"]["type"], started["turnId"]) == ("contextCompaction", turn["id"])
    assert completed["item"]["id"] == started["item"]["id"]
    assert not client.events("item/agentMessage/delta")
    assert [kinds(t) for t in client.turns(thread)] == [["userMessage", "agentMessage"], ["contextCompaction"]]


def test_a_summary_replaces_answers_and_tool_calls_but_not_prompts_or_instructions(rig):
    rig.configure(top='compact_prompt = "SUM-IT-UP"')
    client = rig.start()
    thread = client.thread(developerInstructions="HOUSE-RULES")
    rig.model.will(call("exec_command", cmd="echo TOOL-WORK"), say("OLD-ANSWER"), say("THE-SUMMARY"))
    client.turn(thread, "OLD-PROMPT")
    compact(client, thread)
    before = ["OLD-PROMPT", "TOOL-WORK", "OLD-ANSWER", "SUM-IT-UP"]
    assert order(rig, *before) == before
    assert not rig.model.requests[-1].get("tools")
    client.turn(thread, "NEW-PROMPT")
    assert order(rig, *before, "THE-SUMMARY", "NEW-PROMPT") == ["OLD-PROMPT", "THE-SUMMARY", "NEW-PROMPT"]
    assert json.dumps(rig.model.requests[-1]).count("HOUSE-RULES") == 1


def test_only_the_newest_twenty_thousand_tokens_of_prompts_are_kept(rig, client):
    thread = client.thread()
    prompts = [letter * 30_000 for letter in "ABCD"]
    for prompt in prompts:
        client.turn(thread, prompt)
    compact(client, thread)
    client.turn(thread, "next")
    assert order(rig, *prompts) == prompts[2:]
    assert "B" * 9_000 in rig.model.saw() and "A" * 100 not in rig.model.saw()


def test_reaching_the_limit_compacts_ahead_of_the_next_prompt(rig):
    rig.configure(top=LIMIT)
    client = rig.start()
    thread = client.thread()
    rig.model.will(say("under", tokens=49_000), say("OLD-ANSWER", tokens=50_000), say("THE-SUMMARY"))
    for prompt in ("one", "two", "NEW-PROMPT", "four"):
        client.turn(thread, prompt)
    plain = ["userMessage", "agentMessage"]
    assert [kinds(t) for t in client.turns(thread)] == [plain, plain, ["contextCompaction", *plain], plain]
    assert "OLD-ANSWER" in rig.model.saw(2) and "NEW-PROMPT" not in rig.model.saw(2)
    assert order(rig, "OLD-ANSWER", "THE-SUMMARY", "NEW-PROMPT") == ["THE-SUMMARY", "NEW-PROMPT"]


def test_tool_output_that_crosses_the_limit_compacts_mid_turn_and_the_turn_goes_on(rig):
    rig.configure(top=LIMIT)
    client = rig.start()
    thread = client.thread()
    tool_call = call("exec_command", cmd="seq 10000 11000")[1]
    rig.model.will(response(tool_call, tokens=49_500), say("THE-SUMMARY"), say("done"))
    assert client.turn(thread, "THE-TASK")["status"] == "completed"
    assert kinds(client.turns(thread)[0]) == ["userMessage", "commandExecution", "contextCompaction", "agentMessage"]
    assert "10998\\n10999" in rig.model.saw(1)
    assert order(rig, "THE-TASK", "10998\\n10999", "THE-SUMMARY") == ["THE-TASK", "THE-SUMMARY"]


def test_remote_compaction_sends_a_trigger_and_reuses_the_returned_item(rig):
    rig.configure(provider_name="OpenAI")
    client = rig.start()
    thread = client.thread()
    rig.model.will(say("OLD-ANSWER"), response(*message("STRAY-TEXT"), sealed("SEALED")))
    client.turn(thread, "OLD-PROMPT")
    assert compact(client, thread)["status"] == "completed"
    normal, compaction = rig.model.requests
    assert compaction["input"][-1]["type"] == "compaction_trigger" and "OLD-ANSWER" in rig.model.saw()
    assert compaction["tools"] == normal["tools"]
    client.turn(thread, "NEW-PROMPT")
    texts = ["OLD-PROMPT", "OLD-ANSWER", "STRAY-TEXT", "compaction_trigger", "SEALED", "NEW-PROMPT"]
    assert order(rig, *texts) == ["OLD-PROMPT", "SEALED", "NEW-PROMPT"]
    assert [i["encrypted_content"] for i in rig.model.requests[-1]["input"] if i["type"] == "compaction"] == ["SEALED"]


@pytest.mark.parametrize(
    ("provider", "reply"),
    [("scripted", 400), ("OpenAI", say("BOGUS")), ("OpenAI", response(sealed("BOGUS"), sealed("BOGUS-TOO")))],
    ids=["local request refused", "no remote item", "two remote items"],
)
def test_a_failed_compaction_is_reported_and_loses_nothing(rig, provider, reply):
    rig.configure(provider_name=provider)
    client = rig.start()
    thread = client.thread()
    rig.model.will(say("OLD-ANSWER"), reply)
    client.turn(thread, "hi")
    turn = compact(client, thread)
    assert turn["status"] == "failed" and turn["error"]["message"]
    assert [error["willRetry"] for error in client.events("error")] == [False]
    assert client.turn(thread, "again")["status"] == "completed"
    assert order(rig, "OLD-ANSWER", "BOGUS") == ["OLD-ANSWER"]
    assert not list(items(client.turns(thread), "contextCompaction"))


@pytest.mark.parametrize("provider", ["scripted", "OpenAI"])
def test_a_resumed_thread_continues_from_the_compacted_context(rig, provider):
    rig.configure(provider_name=provider)
    first = rig.start()
    thread = first.thread()
    digest = response(sealed("DIGEST")) if provider == "OpenAI" else say("DIGEST")
    rig.model.will(say("OLD-ANSWER"), digest, say("LATER-ANSWER"))
    first.turn(thread, "OLD-PROMPT")
    compact(first, thread)
    first.turn(thread, "later")
    first.close()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    second.turn(thread, "resumed")
    assert order(rig, "OLD-PROMPT", "OLD-ANSWER", "DIGEST", "LATER-ANSWER") == ["OLD-PROMPT", "DIGEST", "LATER-ANSWER"]
    assert next(items(second.turns(thread), "agentMessage"))["text"] == "OLD-ANSWER"


def test_a_history_too_long_to_summarise_is_retried_without_its_oldest_items(rig, client):
    thread = client.thread()
    client.turn(thread, "OLD-PROMPT")
    rig.model.will(FULL, say("THE-SUMMARY"))
    assert compact(client, thread)["status"] == "completed"
    refused, retried = (request["input"] for request in rig.model.requests[1:])
    assert len(retried) < len(refused) and retried[-1]["content"] == refused[-1]["content"]
    client.turn(thread, "next")
    assert order(rig, "OLD-PROMPT", "THE-SUMMARY") == ["OLD-PROMPT", "THE-SUMMARY"]


def test_a_context_that_stays_full_fails_the_turn_but_not_the_thread(rig, client):
    thread = client.thread()
    rig.model.default = lambda body: FULL
    turn = client.turn(thread, "hi")
    assert (turn["status"], turn["error"]["codexErrorInfo"]) == ("failed", "contextWindowExceeded")
    rig.model.default = lambda body: say("ok")
    assert client.turn(thread, "again")["status"] == "completed"


@pytest.mark.beyond
def test_a_full_context_is_compacted_and_the_same_turn_goes_on(rig, client):
    thread = client.thread()
    rig.model.will(say("OLD-ANSWER"), FULL, say("THE-SUMMARY"), say("NEW-ANSWER"))
    client.turn(thread, "OLD-PROMPT")
    assert client.turn(thread, "NEW-PROMPT")["status"] == "completed"
    assert set(order(rig, "OLD-ANSWER", "THE-SUMMARY", "NEW-PROMPT")) == {"THE-SUMMARY", "NEW-PROMPT"}
    assert kinds(client.turns(thread)[-1]) == ["userMessage", "contextCompaction", "agentMessage"]


@pytest.mark.beyond
def test_an_empty_summary_fails_instead_of_discarding_the_context(rig, client):
    thread = client.thread()
    rig.model.will(say("FIRST-ANSWER"), say("second answer"), response())
    client.turn(thread, "one")
    client.turn(thread, "two")
    turn = compact(client, thread)
    client.turn(thread, "three")
    assert turn["status"] == "failed" and "FIRST-ANSWER" in rig.model.saw()


@pytest.mark.beyond
def test_a_context_compaction_item_is_installed_stored_and_sent_back(rig):
    rig.configure(provider_name="OpenAI")
    first = rig.start()
    thread = first.thread()
    item = output({"type": "context_compaction", "encrypted_content": "SEALED"})
    rig.model.will(say("OLD-ANSWER"), response(*message("STRAY-TEXT"), item))
    first.turn(thread, "OLD-PROMPT")
    assert compact(first, thread)["status"] == "completed"
    first.close()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    second.turn(thread, "NEW-PROMPT")
    texts = ["OLD-PROMPT", "OLD-ANSWER", "STRAY-TEXT", "SEALED", "NEW-PROMPT"]
    assert order(rig, *texts) == ["OLD-PROMPT", "SEALED", "NEW-PROMPT"]
    assert [i["type"] for i in rig.model.requests[-1]["input"] if "encrypted_content" in i] == ["context_compaction"]


@pytest.mark.beyond
def test_with_the_streamed_path_switched_off_the_compact_endpoint_is_used(rig):
    rig.configure(provider_name="OpenAI", features="remote_compaction_v2 = false")
    client = rig.start()
    thread = client.thread()
    kept = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "OLD-PROMPT"}]}
    rig.model.compacted = {"output": [kept, {"type": "compaction", "encrypted_content": "SEALED"}]}
    rig.model.will(say("OLD-ANSWER"))
    client.turn(thread, "OLD-PROMPT")
    assert compact(client, thread)["status"] == "completed"
    assert "OLD-ANSWER" in rig.model.saw() and "compaction_trigger" not in rig.model.saw()
    client.turn(thread, "NEW-PROMPT")
    assert order(rig, "OLD-PROMPT", "OLD-ANSWER", "SEALED", "NEW-PROMPT") == ["OLD-PROMPT", "SEALED", "NEW-PROMPT"]


@pytest.mark.parametrize("times", [1, 2])
def test_a_tool_call_is_not_taken_for_a_summary(rig, client, times):
    written = "<tool_call>\n<function=exec_command>\n<parameter=cmd>\nls\n</parameter>\n</function>\n</tool_call>"
    thread = client.thread()
    rig.model.will(say("The cause is FINDING-7."), *(say(written) for _ in range(times)))
    client.turn(thread, "Find the cause.")
    rig.model.default = lambda body: say("We found FINDING-7.")
    assert compact(client, thread)["status"] == ("completed" if times == 1 else "failed")
    client.turn(thread, "Go on.")
    assert "FINDING-7" in rig.model.saw() and "<tool_call>" not in rig.model.saw()


def test_a_running_sub_agent_is_known_after_a_compaction(rig, client):
    thread, gate = client.thread(), threading.Event()
    rig.model.default = lambda body: say("Work goes on.") if b"PARENT" in body else say(gate, "done")
    rig.model.will(response(function("spawn_agent", {"message": "Count the tests."}, namespace="multi_agent_v1")))
    try:
        client.turn(thread, "PARENT: hand it on.")
        [child] = finished(client, "collabAgentToolCall")[0]["receiverThreadIds"]
        client.forget()
        client.ask("thread/compact/start", threadId=thread)
        client.until(lambda m: m.get("method") == "turn/completed" and m["params"]["threadId"] == thread, "its end")
        client.turn(thread, "Is it done?")
    finally:
        gate.set()
    assert child in json.dumps([sent for sent in rig.model.requests if "Is it done?" in json.dumps(sent)])


def test_a_running_command_is_known_after_a_compaction(rig, client):
    thread = client.thread()
    rig.model.will(shell("sleep 600", yield_time_ms=300, login=False), say("Started."), say("Work goes on."))
    client.turn(thread, "Start it.")
    session = told(rig).partition("session ID ")[2].split()[0]
    compact(client, thread)
    client.turn(thread, "Stop it.")
    assert f"session ID {session}: sleep 600" in rig.model.saw()
