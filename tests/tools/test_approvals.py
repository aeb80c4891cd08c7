"""Grants, rules, typing outside the sandbox, and running again what the sandbox stopped."""

from tests.harness.rig import response
from tests.harness.steps import answer, finished, function, outputs, patch, shell
from tests.harness.tools import (
    CAUTIOUS,
    COMMAND,
    FILES,
    escalated,
    granular,
    perform,
    session_id,
    type_in,
    write,
)

HALF_DENIED = "echo ran >> runs; touch ../outside"


def statuses(client, kind="commandExecution"):
    return [item["status"] for item in finished(client, kind)]


def test_an_answer_that_is_no_decision_runs_nothing(rig, client):
    amendment = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": [1]}}
    results = [None, {}, {"decision": "yes"}, {"action": "accept"}, {"decision": amendment}]
    replies = [{"error": {"code": 1, "message": "no"}}, *({"result": result} for result in results)]
    rig.model.will(*(escalated("touch made") for _ in replies))
    turn = client.begin(client.thread(**CAUTIOUS), "go")
    for reply in replies:
        client.write({"id": client.expect(COMMAND)["id"], **reply})
    assert client.finish(turn["id"])["status"] == "completed"
    assert statuses(client) == ["failed"] * len(replies) and not (rig.workspace / "made").exists()


def test_a_grant_holds_for_the_same_words_place_sandbox_and_thread(rig, client):
    thread = client.thread(approvalPolicy="untrusted", sandbox="read-only")
    assert "Read-only" in perform(rig, client, thread, shell("touch a"), "acceptForSession")
    perform(rig, client, thread, shell("touch  'a'"))
    for other in (escalated("touch a"), shell("touch a", workdir=".."), shell("touch a", tty=True)):
        assert "declined" in perform(rig, client, thread, other, "decline")
    perform(rig, client, client.thread(approvalPolicy="untrusted"), shell("touch a"), "decline")

    perform(rig, client, thread, patch("*** Add File: a"), "acceptForSession", method=FILES)
    perform(rig, client, thread, patch("*** Update File: a", "+x"), method=FILES)
    perform(rig, client, thread, patch("*** Delete File: a", "*** Add File: b"), "decline", method=FILES)
    rig.model.will(patch("*** Add File: b"))
    turn = client.begin(thread, "go")
    answer(client, FILES, decision="cancel")
    assert client.finish(turn["id"])["status"] == "interrupted"
    assert statuses(client, "fileChange") == ["completed", "completed", "declined", "declined"]
    assert [path.name for path in rig.workspace.iterdir()] == ["a"]


def test_rules_are_appended_obeyed_at_once_and_never_skipped(rig, client):
    mine = '\ufeffprefix_rule(["date"], "prompt", justification="Mind the clock.")'
    write(rig.home, {"rules/default.rules": mine})
    thread = client.thread(**CAUTIOUS)
    perform(rig, client, thread, escalated("touch a", prefix_rule=["sudo"]), "decline")
    assert client.events(COMMAND)[0]["proposedExecpolicyAmendment"] == ["touch", "a"]
    amendment = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": ["touch"]}}
    perform(rig, client, thread, escalated("touch a", prefix_rule=["touch"]), amendment)
    assert client.events(COMMAND)[1]["availableDecisions"] == ["accept", amendment, "cancel"]
    saved = (rig.home / "rules" / "default.rules").read_text()
    assert saved == mine + '\nprefix_rule(pattern=["touch"], decision="allow")\n'
    perform(rig, client, thread, shell("touch b"))
    perform(rig, client, thread, shell("touch c && mkdir d"))
    perform(rig, client, thread, shell("touch e && date"), "accept")
    assert client.events(COMMAND)[-1]["reason"] == "Mind the clock."
    assert "`shell` must be" in perform(rig, client, thread, shell("touch f", shell="./mine"))
    write(rig.home, {"rules/more.rules": "\nprefix_rule("})
    assert "more.rules: line 2" in perform(rig, client, thread, shell("touch g"))
    assert sorted(path.name for path in rig.workspace.iterdir()) == ["a", "b"]


def test_typing_into_a_terminal_outside_the_sandbox_is_asked_about_every_time(rig, client):
    thread = client.thread(**CAUTIOUS)
    reader = escalated("read a; read b; echo $a$b > typed", tty=True, yield_time_ms=250)
    session = session_id(perform(rig, client, thread, reader, "acceptForSession"))
    perform(rig, client, thread, type_in(session, "1\n"), "decline")
    perform(rig, client, thread, type_in(session, "2\n"), "acceptForSession")
    assert "approvals are off" in perform(rig, client, thread, type_in(session, "3\n"), approvalPolicy="never")
    perform(rig, client, thread, type_in(session, "4\n", yield_time_ms=15_000), "accept", approvalPolicy="on-request")
    assert (rig.workspace / "typed").read_text() == "24\n"
    first, *later = client.events(COMMAND)
    assert {(asked["kind"], asked["itemId"]) for asked in later} == {("writeStdin", first["itemId"])}
    assert len({asked["approvalId"] for asked in later}) == 3


def test_a_granular_policy_asks_before_it_reruns_a_denied_command_outside(rig, client):
    thread = client.thread(approvalPolicy=granular(sandbox_approval=True), sandbox="workspace-write")

    def runs(*decisions):
        write(rig.workspace, {"runs": ""})
        said = perform(rig, client, thread, shell(HALF_DENIED), *decisions)
        return (rig.workspace / "runs").read_text().count("ran"), "Read-only file system" in said

    assert runs("decline") == (1, True) and not (rig.root / "outside").exists()
    assert runs("acceptForSession") == (2, False) and (rig.root / "outside").exists()
    assert runs() == (1, False)
    perform(rig, client, thread, shell("exit 1"))
    assert statuses(client) == ["failed", "completed", "completed", "failed"]
    assert client.events(COMMAND)[1]["itemId"] == finished(client, "commandExecution")[1]["id"]

    rig.model.will(shell("touch ../other"))
    turn = client.begin(thread, "go")
    answer(client, COMMAND, decision="cancel")
    assert client.finish(turn["id"])["status"] == "interrupted" and statuses(client)[4:] == ["failed"]


def test_no_other_policy_reruns_a_denied_command(rig, client):
    for policy, decisions in [("never", []), ("on-request", []), (granular(), []), ("untrusted", ["accept"])]:
        thread = client.thread(approvalPolicy=policy, sandbox="workspace-write")
        assert "Read-only file system" in perform(rig, client, thread, shell(HALF_DENIED), *decisions)
    assert (rig.workspace / "runs").read_text() == "ran\n" * 4 and not (rig.root / "outside").exists()


def test_a_script_that_is_not_plain_is_allowed_for_good_only_as_a_whole(rig, client):
    write(rig.home, {"rules/broad.rules": 'prefix_rule(["/bin/bash", "-lc"])\nprefix_rule(["echo"])'})
    thread = client.thread(**CAUTIOUS)
    perform(rig, client, thread, escalated("echo a >> log"), "decline")
    perform(rig, client, thread, escalated("echo a >> log"), client.events(COMMAND)[0]["availableDecisions"][1])
    perform(rig, client, thread, escalated("echo a >> log"))
    perform(rig, client, thread, escalated("echo b >> log"), "decline")
    assert (rig.workspace / "log").read_text() == "a\na\n"


def test_the_rules_of_a_project_hold_only_if_it_is_trusted(rig, client):
    write(rig.workspace, {".codex/rules/team.rules": 'prefix_rule(["date"], "forbidden")\nprefix_rule(["touch"])'})
    assert "Read-only" in perform(rig, client, client.thread(**CAUTIOUS), shell("touch a"))
    assert "is ignored until" in client.events("configWarning")[0]["summary"]
    rig.configure(tables=f'[projects."{rig.workspace}"]\ntrust_level = "trusted"')
    thread = client.thread(**CAUTIOUS)
    assert "exited with code 0" in perform(rig, client, thread, shell("touch a"))
    assert "Refused by the user's rules" in perform(rig, client, thread, shell("date"))


def test_pending_approvals_are_answered_in_any_order_and_a_cancel_withdraws_the_rest(rig, client):
    calls = [function("exec_command", {"cmd": f"touch {name}"}, call_id=name) for name in "abcd"]
    rig.model.will(response(*calls))
    turn = client.begin(thread := client.thread(approvalPolicy="untrusted"), "go")
    asked = {request["params"]["itemId"]: request["id"] for request in [client.expect(COMMAND) for _ in calls]}
    client.write({"id": asked["d"], "result": {"decision": "accept"}})
    client.until(lambda m: m.get("method") == "item/completed" and m["params"]["item"]["id"] == "d")
    client.write({"id": asked["b"], "result": {"decision": "cancel"}})
    assert client.finish(turn["id"])["status"] == "interrupted"
    client.write({"id": asked["a"], "result": {"decision": "accept"}})
    client.turn(thread, "next")
    assert statuses(client) == ["completed", "declined", "declined", "declined"]
    assert {event["requestId"] for event in client.events("serverRequest/resolved")} == set(asked.values())
    told = {output["call_id"]: "exited with code 0" in output["output"] for output in outputs(rig.model.requests[-1])}
    assert told == {"a": False, "b": False, "c": False, "d": True}
    assert [path.name for path in rig.workspace.iterdir()] == ["d"]


def test_a_broken_rules_file_is_reported_when_a_thread_opens(rig, client):
    write(rig.home, {"rules/a.rules": '\nprefix_rule(pattern=["x"], decision="deny")'})
    client.thread()
    assert "a.rules: line 2: `decision`" in client.expect("configWarning")["params"]["summary"]
