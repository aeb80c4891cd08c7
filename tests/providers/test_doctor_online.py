"""`appserver doctor --online`."""

import json

import pytest

from tests.harness.vendors import chat, chat_call, refusal, table
from tests.rollout.story import command

LISTED = {"/v1/models": {"data": [{"id": "scripted", "max_model_len": 65_536}]}}
CALLED = chat(chat_call("echo", text="ready"))


@pytest.mark.parametrize(
    ("reply", "pages", "levels", "words"),
    [
        (CALLED, LISTED, {"key": "ok", "model": "ok", "window": "ok", "tools": "ok"}, "65,536 tokens"),
        (
            chat({"content": "Hm."}),
            {},
            {"key": "ok", "model": "ok", "window": "warning", "tools": "fault"},
            "said: Hm.",
        ),
        (refusal("made-up-key is wrong", 401), {}, {"key": "fault"}, "[redacted] is wrong"),
        (refusal("No.", 404, code="model_not_found"), {}, {"model": "fault"}, "no such model"),
    ],
    ids=["sound", "no tools", "wrong key", "wrong model"],
)
def test_one_request_reports_the_key_the_model_the_window_and_tool_calling(rig, serve, reply, pages, levels, words):
    server = serve(lambda *request: reply, pages=pages)
    rig.configure(tables=table(server, "chat", more='experimental_bearer_token = "made-up-key"'))
    ran = command(rig, "doctor", "--online", "--json", "-c", 'model_provider="vendor"')
    found = [each for each in json.loads(ran.stdout) if each["subject"] in ("key", "model", "window", "tools")]
    assert {each["subject"]: each["level"] for each in found} == levels and words in json.dumps(found)
    assert (ran.returncode, len(server.bodies)) == ("fault" in levels.values(), 1)
