"""The order in which a model is sent what was stored."""

import json

import pytest

from appserver.protocol.responses_api import message
from appserver.rollout.fold.context import Context


def call(name):
    return {"type": "function_call", "call_id": name, "name": "look", "arguments": "{}"}


def output(name):
    return {"type": "function_call_output", "call_id": name, "output": "seen"}


@pytest.mark.parametrize("in_use", [False, True])
def test_a_steer_that_a_crash_left_before_an_output_is_sent_after_it(in_use):
    context, steer = Context(), message("user", "steer")
    if in_use:
        context.keep([], "provider")
    for item in call("a"), call("b"), output("a"), steer, output("b"):
        context.add(item, item, "provider")
    sent = context.kept_for("provider") or context.read(lambda item: item, "provider")
    assert [json.loads(item.data) for item in sent] == [call("a"), call("b"), output("b"), output("a"), steer]
