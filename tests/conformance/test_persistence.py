"""What a rollout keeps at each level, and what may be read out of it for memories."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.harness.rig import call, message, output, response

beyond = pytest.mark.beyond

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "MUSING"}]}


def busy_thread(rig, client, **params):
    """A thread with a command, reasoning, an item of an unknown type, an answer and a failed turn."""
    thread = client.ask("thread/start", developerInstructions="HOUSE-RULES", **params)["thread"]
    answer = response(output(REASONING), output({"type": "novelty", "note": "UNKNOWN-ITEM"}), *message("AN", "SWER"))
    rig.model.will(call("exec_command", cmd="echo $((6 * 7))th"), answer, 400)
    client.turn(thread["id"], "QUESTION")
    client.turn(thread["id"], "fail")
    client.close()
    return thread["id"], [json.loads(line) for line in Path(thread["path"]).read_text().splitlines()]


def stored(records, kind):
    return {record["payload"]["type"] for record in records if record["type"] == kind}


def shown(rig, thread):
    turns = rig.start().ask("thread/resume", threadId=thread)["thread"]["turns"]
    return [item["type"] for item in turns[0]["items"]]


@pytest.mark.parametrize("mode", ["paginated", "legacy"])
def test_the_context_is_always_stored_and_passing_events_never(rig, client, mode):
    _, records = busy_thread(rig, client, historyMode=mode)
    assert records[0]["type"] == "session_meta" and "turn_context" in {record["type"] for record in records}
    assert stored(records, "response_item") == {"message", "reasoning", "function_call", "function_call_output"}
    assert "UNKNOWN-ITEM" not in json.dumps(records)
    events = stored(records, "event_msg")
    assert {"task_started", "task_complete", "token_count"} <= events
    assert not [kind for kind in events if kind.endswith(("_delta", "_begin", "item_started", "warning"))]


def test_limited_history_leaves_out_commands_and_error_events(rig, client):
    thread, records = busy_thread(rig, client, historyMode="legacy")
    events = stored(records, "event_msg")
    assert {"user_message", "agent_message", "agent_reasoning"} <= events
    assert not events & {"exec_command_end", "error", "item_completed"}
    assert shown(rig, thread) == ["userMessage", "reasoning", "agentMessage"]


@beyond
def test_extended_history_adds_them(rig, client):
    thread, records = busy_thread(rig, client, historyMode="legacy", persistExtendedHistory=True)
    assert {"user_message", "agent_message", "exec_command_end", "error"} <= stored(records, "event_msg")
    assert shown(rig, thread) == ["userMessage", "commandExecution", "reasoning", "agentMessage"]


def test_the_flag_never_lowers_a_paginated_thread(rig, client):
    thread, _ = busy_thread(rig, client, persistExtendedHistory=False)
    assert shown(rig, thread) == ["userMessage", "commandExecution", "reasoning", "agentMessage"]


@beyond
def test_the_memories_export_has_the_conversation_without_instructions_or_reasoning(rig, client):
    thread, _ = busy_thread(rig, client)
    command = [rig.binary, "export", thread, "--format", "memories"]
    ran = subprocess.run(command, env=rig.env, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True)
    assert {json.loads(line)["type"] for line in ran.stdout.splitlines()} == {
        "message",
        "function_call",
        "function_call_output",
    }
    found = [text for text in ("QUESTION", "42th", "ANSWER", "HOUSE-RULES", "MUSING") if text in ran.stdout]
    assert found == ["QUESTION", "42th", "ANSWER"]
