"""The automatic reviewer."""

import json

from openai_codex import ApprovalMode, Codex, CodexConfig, Sandbox

from tests.harness.rig import call, response, say
from tests.harness.steps import finished, patch, shell, told
from tests.harness.tools import CAUTIOUS, escalated, granular

ALLOW = json.dumps({"outcome": "allow", "rationale": "It was asked for."})
DENY = json.dumps({"outcome": "deny", "rationale": "It was not asked for."})
REVIEWED = "item/autoApprovalReview/completed"


def was_asked(client):
    return any("method" in message and "id" in message for message in client.log)


def test_anything_but_an_explicit_allow_denies_and_the_client_is_never_asked(rig, client):
    texts = [DENY, "allow", '"allow"', '{"outcome": "ALLOW"}', '{"outcome": true}', "{}", f"[{ALLOW}]", f"No: {ALLOW}"]
    verdicts = [*map(say, texts), response(), call("exec_command", cmd="touch made"), 500, 401, say(ALLOW)[:-1]]
    thread = client.thread(**CAUTIOUS, approvalsReviewer="auto_review")
    for verdict in verdicts:
        rig.model.will(escalated("touch made"), verdict)
        assert client.turn(thread, "go")["status"] == "completed" and "denied" in told(rig)
    assert [event["review"]["status"] for event in client.events(REVIEWED)] == ["denied"] * len(verdicts)
    assert {item["status"] for item in finished(client, "commandExecution")} == {"declined"}
    assert not was_asked(client) and not (rig.workspace / "made").exists()


def test_an_allow_covers_one_action_of_any_kind_and_the_reviewer_has_no_tools(rig, client):
    thread = client.thread(
        approvalPolicy=granular(sandbox_approval=True), sandbox="read-only", approvalsReviewer="auto_review"
    )
    rig.model.will(escalated("mktemp a.XXX"), say(f"```json\n{ALLOW}\n```"), escalated("mktemp a.XXX"), say(DENY))
    rig.model.will(patch("*** Add File: b"), say(ALLOW), shell("touch c"), say(ALLOW))
    client.turn(thread, "Make some files.")
    assert sorted(path.name[0] for path in rig.workspace.iterdir()) == ["a", "b", "c"] and not was_asked(client)
    review = rig.model.requests[1]
    evidence = json.loads(review["input"][-1]["content"][0]["text"])
    assert not review.get("tools") and evidence["user_messages"] == ["Make some files."]
    assert "mktemp a.XXX" in evidence["action"]["command"] and "It was asked for" not in rig.model.saw()


def test_the_official_sdk_which_accepts_everything_gets_no_say(rig):
    with Codex(CodexConfig(codex_bin=rig.binary, env=rig.env, cwd=str(rig.workspace))) as codex:
        thread = codex.thread_start(approval_mode=ApprovalMode.auto_review, sandbox=Sandbox.read_only)
        rig.model.will(escalated("touch a"), 500, patch("*** Add File: b"), say(DENY), escalated("touch c"), say(ALLOW))
        assert thread.run("go").final_response == "ok"
    assert [path.name for path in rig.workspace.iterdir()] == ["c"]
