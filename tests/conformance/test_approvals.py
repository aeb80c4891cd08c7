"""Asking the client before acting, and each answer it can give."""

import pytest

from tests.harness.steps import PATCHING_MODEL, answer, finished, outputs, patch, shell

COMMAND = "item/commandExecution/requestApproval"
FILES = "item/fileChange/requestApproval"
CAUTIOUS = {"approvalPolicy": "on-request", "sandbox": "read-only"}


def escalated(cmd, **arguments):
    return shell(cmd, sandbox_permissions="require_escalated", justification="May I?", **arguments)


def decide(client, thread, decision, method=COMMAND):
    """Runs a turn in which one approval is asked. Returns that request and the finished turn."""
    turn = client.begin(thread, "go")
    request = answer(client, method, decision=decision)
    return request, client.finish(turn["id"])


def test_an_accepted_command_runs_outside_the_sandbox_and_not_before(rig, client):
    rig.model.will(escalated("touch made"))
    thread = client.thread(**CAUTIOUS)
    turn = client.begin(thread, "go")
    request = client.expect(COMMAND)
    asked = request["params"]
    assert "touch made" in asked["command"] and (asked["reason"], asked["cwd"]) == ("May I?", str(rig.workspace))
    assert client.events("item/started")[-1]["item"]["id"] == asked["itemId"]
    assert client.ask("thread/read", threadId=thread)["thread"]["status"]["activeFlags"] == ["waitingOnApproval"]
    assert not (rig.workspace / "made").exists()
    client.write({"id": request["id"], "result": {"decision": "accept"}})
    client.finish(turn["id"])
    assert (rig.workspace / "made").exists()
    assert client.events("serverRequest/resolved") == [{"threadId": thread, "requestId": request["id"]}]


def test_a_declined_command_does_not_run_and_the_model_carries_on(rig, client):
    rig.model.will(shell("touch made"))
    request, turn = decide(client, client.thread(approvalPolicy="untrusted"), "decline")
    assert turn["status"] == "completed" and not (rig.workspace / "made").exists()
    assert [item["status"] for item in finished(client, "commandExecution")] == ["declined"]
    assert outputs(rig.model.requests[1])[0]["call_id"] == request["params"]["itemId"]


def test_cancelling_a_command_interrupts_the_turn(rig, client):
    rig.model.will(escalated("touch made"))
    _, turn = decide(client, client.thread(**CAUTIOUS), "cancel")
    assert turn["status"] == "interrupted" and len(rig.model.requests) == 1
    assert not (rig.workspace / "made").exists()


def test_accepting_for_the_session_covers_that_command_and_no_other(rig, client):
    thread = client.thread(**CAUTIOUS)
    rig.model.will(escalated("mktemp made.XXXX"), escalated("mktemp made.XXXX"))
    decide(client, thread, "acceptForSession")
    assert len(list(rig.workspace.glob("made.*"))) == 2
    rig.model.will(escalated("mktemp other.XXXX"))
    decide(client, thread, "decline")
    assert not list(rig.workspace.glob("other.*"))


def test_an_accepted_prefix_rule_still_holds_after_a_restart(rig, client):
    rig.model.will(escalated("mkdir -p one", prefix_rule=["mkdir", "-p"]))
    amendment = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": ["mkdir", "-p"]}}
    request, _ = decide(client, client.thread(**CAUTIOUS), amendment)
    assert request["params"]["proposedExecpolicyAmendment"] == ["mkdir", "-p"]
    client.close()
    client = rig.start()
    rig.model.will(escalated("mkdir -p two"))
    client.turn(client.thread(**CAUTIOUS), "go")
    assert (rig.workspace / "one").is_dir() and (rig.workspace / "two").is_dir()


def test_an_interrupt_withdraws_the_request_and_a_late_yes_runs_nothing(rig, client):
    rig.model.will(escalated("touch made"))
    thread = client.thread(**CAUTIOUS)
    turn = client.begin(thread, "go")
    request = client.expect(COMMAND)
    client.ask("turn/interrupt", threadId=thread, turnId=turn["id"])
    assert client.finish(turn["id"])["status"] == "interrupted"
    assert client.expect("serverRequest/resolved")["params"]["requestId"] == request["id"]
    client.write({"id": request["id"], "result": {"decision": "accept"}})
    assert client.turn(thread, "next")["status"] == "completed"
    assert not (rig.workspace / "made").exists()
    assert [item["call_id"] for item in outputs(rig.model.requests[-1])] == [request["params"]["itemId"]]


def test_only_a_patch_that_leaves_the_workspace_needs_approval(rig, client):
    thread = client.thread(model=PATCHING_MODEL, approvalPolicy="on-request", sandbox="workspace-write")
    rig.model.will(patch("*** Add File: inside", "+x"), patch("*** Add File: ../refused", "+x"))
    decide(client, thread, "decline", FILES)
    rig.model.will(patch("*** Add File: ../allowed", "+x"))
    decide(client, thread, "accept", FILES)
    assert [item["status"] for item in finished(client, "fileChange")] == ["completed", "declined", "completed"]
    assert (rig.root / "allowed").exists() and not (rig.root / "refused").exists()


def test_with_approvals_off_whatever_would_need_one_is_refused(rig, client):
    rig.model.will(escalated("touch ../by-command"), patch("*** Add File: ../by-patch", "+x"))
    turn = client.turn(client.thread(model=PATCHING_MODEL, approvalPolicy="never", sandbox="workspace-write"), "go")
    assert turn["status"] == "completed" and len(outputs(rig.model.requests[-1])) == 2
    assert not list(rig.root.glob("by-*"))


@pytest.mark.beyond
def test_an_item_that_waits_for_approval_is_completed_when_its_turn_is_interrupted(rig, client):
    rig.model.will(escalated("touch made"))
    thread = client.thread(**CAUTIOUS)
    turn = client.begin(thread, "go")
    client.expect(COMMAND)
    client.ask("turn/interrupt", threadId=thread, turnId=turn["id"])
    client.finish(turn["id"])
    assert [item["status"] for item in finished(client, "commandExecution")] in (["declined"], ["failed"])
