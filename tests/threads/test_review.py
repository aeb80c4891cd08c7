"""Reviews."""

import json
import threading

import pytest

from tests.harness.rig import say, text
from tests.harness.steps import finished, offered, refusal, restart, shell, soon

CHANGES = {"type": "uncommittedChanges"}


def review(client, thread, target=CHANGES):
    return client.ask("review/start", threadId=thread, target=target)["turn"]["id"]


def test_a_review_is_one_read_only_turn_whose_work_the_thread_does_not_remember(rig):
    rig.configure(top='review_model = "critic"')
    client = rig.start()
    place = {"absolute_file_path": "/a.py", "line_range": {"start": 3, "end": 4}}
    verdict = {
        "findings": [{"title": "Off by one", "body": "Skips.", "code_location": place}],
        "overall_explanation": "Bad.",
    }
    rig.model.will(shell("touch made; echo REVIEWER-WORK"), say(f"```json\n{json.dumps(verdict)}\n```"))
    thread = client.thread(developerInstructions="HOUSE-RULES")
    done = client.finish(review(client, thread))
    assert done["items"][0]["text"] == "Bad.\n\nFindings:\n\n- Off by one — /a.py:3-4\n  Skips."
    assert not (rig.workspace / "made").exists() and not client.events("item/agentMessage/delta")
    assert rig.model.requests[0]["model"] == "critic" and "HOUSE-RULES" in rig.model.saw(0)
    assert not {"multi_agent_v1", "get_goal"} & set(offered(rig.model.requests[0]))

    live = [event["item"] for event in client.events("item/completed")]
    client = restart(rig, client)
    [turn] = client.ask("thread/resume", threadId=thread)["thread"]["turns"]
    kinds = ["enteredReviewMode", "userMessage", "commandExecution", "exitedReviewMode", "agentMessage"]
    assert [item["type"] for item in live] == kinds and turn["items"] == live
    client.turn(thread, "fix it")
    assert "Off by one" in rig.model.saw() and "REVIEWER-WORK" not in rig.model.saw()
    assert rig.model.requests[-1]["model"] == "scripted"


@pytest.mark.parametrize(
    ("target", "label"),
    [
        ({"type": "baseBranch", "branch": "main"}, "changes against 'main'"),
        ({"type": "commit", "sha": "0123456789", "title": "Mend it"}, "commit 0123456: Mend it"),
    ],
)
def test_an_interrupted_review_still_leaves_review_mode(rig, client, target, label):
    rig.model.will(say(threading.Event()))
    thread = client.thread()
    turn = review(client, thread, target)
    assert soon(lambda: rig.model.requests, rig.timeout)
    steer = {"threadId": thread, "expectedTurnId": turn, "input": text("x")}
    assert refusal(client, "turn/steer", **steer) == (-32600, "cannot steer a review turn")
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    assert client.finish(turn)["status"] == "interrupted"
    assert finished(client, "enteredReviewMode")[0]["review"] == label and finished(client, "exitedReviewMode")


def test_a_review_counts_towards_the_total_but_not_the_context(rig, client):
    thread = client.thread(config={"model_auto_compact_token_limit": 4000})
    rig.model.will(say("one"), say("fine", tokens=5000), say("two"))
    client.turn(thread, "hi")
    client.finish(review(client, thread))
    client.turn(thread, "again")
    assert [e["tokenUsage"]["total"]["totalTokens"] for e in client.events("thread/tokenUsage/updated")] == [
        10,
        5010,
        5020,
    ]
    assert not finished(client, "contextCompaction")
