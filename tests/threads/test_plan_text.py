"""Proposed plans."""

import pytest

from appserver.threads.turn.streamed_message import PlanSplitter
from tests.harness.rig import say
from tests.harness.steps import finished

CASES = [
    ("a\n<proposed_plan>\nb\n</proposed_plan>\nc", "a\nc", "b\n"),
    (" <proposed_plan> \r\nb\n</proposed_plan>", "", "b\n"),
    ("see <proposed_plan>\n<proposed_plan> x\n<prop", "see <proposed_plan>\n<proposed_plan> x\n<prop", None),
    ("<proposed_plan>\nopen to the end", "", "open to the end"),
    ("<proposed_plan>\n1\n</proposed_plan>\n\n<proposed_plan>\n2\n</proposed_plan>\n", "\n", "2\n"),
]


@pytest.mark.parametrize(("whole", "text", "plan"), CASES)
def test_a_message_splits_the_same_wherever_it_is_cut(whole, text, plan):
    for pieces in [list(whole), *([whole[:cut], whole[cut:]] for cut in range(len(whole)))]:
        splitter = PlanSplitter()
        streamed = [piece for part in pieces for piece in splitter.feed(part)] + splitter.close()
        assert "".join(part for kind, part in streamed if kind == "text") == "".join(splitter.text) == text
        assert (splitter.plan and "".join(splitter.plan)) == plan


def test_a_message_that_is_only_a_plan_is_no_message(rig, client):
    rig.model.will(say("\n<proposed_plan>\n", "1. Dig\n</proposed_plan>\n"))
    turn = client.turn(client.thread(), "plan", collaborationMode={"mode": "plan", "settings": {"model": "scripted"}})
    assert [event["item"]["type"] for event in client.events("item/started")] == ["userMessage", "plan"]
    assert [(item["id"], item["text"]) for item in finished(client, "plan")] == [(f"{turn['id']}-plan", "1. Dig\n")]
