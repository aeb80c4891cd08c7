"""The tests of small_client.py, against a real server with a scripted model. Run `pytest` in this folder."""

# mypy: allow-untyped-defs, no-check-untyped-defs

import contextlib
import json
import os
from pathlib import Path

import pytest
from small_client import Chat, TurnFailed

from appserver.testing import normalised

pytest_plugins = ["appserver.testing"]

SNAPSHOT = Path(__file__).with_name("one_turn.jsonl")


@pytest.fixture
def chat(appserver):
    appserver.configure('sandbox_mode = "danger-full-access"')  # So that the tests need no bubblewrap.
    with contextlib.closing(Chat(appserver.program, appserver.env, appserver.workspace)) as chat:
        yield chat


def test_an_answer_is_streamed(appserver, chat):
    appserver.script("Hello there.")
    chat.on_text = (pieces := []).append
    assert chat.ask("Hi.") == "".join(pieces) == "Hello there."


def test_only_an_approved_command_runs(appserver, chat):
    calls = [{"name": "exec_command", "arguments": {"cmd": f"touch {name}", "login": False}} for name in ("yes", "no")]
    appserver.script({"calls": calls}, "Done.")
    chat.may_run = lambda command: "yes" in command
    assert chat.ask("Make two files.") == "Done."
    assert os.listdir(appserver.workspace) == ["yes"]


def test_a_rate_limit_is_waited_out_and_a_spent_quota_is_not(appserver, chat):
    appserver.script({"status": 429, "error": "Slow down.", "retry_after": 0.01}, "Back.", {"status": 402})
    chat.on_retry = (causes := []).append
    assert chat.ask("Hi.") == "Back."
    assert len(causes) == 1 and "Slow down." in causes[0]
    with pytest.raises(TurnFailed) as failure:
        chat.ask("Again.")
    assert failure.value.kind == "usageLimitExceeded"


def test_the_answer_after_a_cut_stream_replaces_the_half(appserver, chat):
    appserver.script({"text": "Half an", "cut": True}, "A whole answer.")
    assert chat.ask("Hi.") == "A whole answer."
    assert len(appserver.model_requests) == 2


def test_the_conversation_outlives_a_crash(appserver, chat):
    appserver.script({"when": "Remember", "text": "Hmm", "stall": True}, {"when": "Which", "text": "The fern."})
    chat.on_text = lambda text: chat.server.kill()
    with pytest.raises(ConnectionError):
        chat.ask("Remember the fern.")
    chat.on_text = lambda text: None
    assert chat.ask("Which plant?") == "The fern."
    assert "Remember the fern." in json.dumps(appserver.model_requests[-1])


def test_a_turn_is_what_it_was(appserver, chat):
    """To accept a change, run with UPDATE_SNAPSHOT=1."""
    appserver.script({"reasoning": "A greeting.", "text": "Hello there."})
    chat.ask("Hi.")
    items = [message for message in normalised(chat.received) if message.get("method", "").startswith("item/")]
    if os.environ.get("UPDATE_SNAPSHOT"):
        SNAPSHOT.write_text("".join(json.dumps(message) + "\n" for message in items))
    assert items == list(map(json.loads, SNAPSHOT.read_text().splitlines()))
