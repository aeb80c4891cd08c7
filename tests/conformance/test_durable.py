"""Turns and approvals that outlive their server."""

import json
import signal
import threading
import time
from functools import partial

import pytest

from tests.harness.delegating import play, spawn, wait
from tests.harness.hooking import hook, install
from tests.harness.rig import call, items, response, say, text
from tests.harness.steps import finished, refusal, shell

pytestmark = pytest.mark.beyond
APPROVAL = "item/commandExecution/requestApproval"
PAY = "echo paid >> ledger"
ACCEPT = {"decision": "accept"}


@pytest.fixture
def fleet(rig, fleet):
    rig.configure(top="store_lease_secs = 2")
    return fleet


@pytest.fixture(params=["files", "postgres"])
def start(rig, request):
    """Starts a server on each kind of store."""
    return rig.start if request.param == "files" else request.getfixturevalue("fleet").start


def eventually(look, seconds=40):
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def ledger(rig):
    path = rig.workspace / "ledger"
    return path.read_text().split() if path.exists() else []


def paid_and_talking(rig, client, turn_params=None, **params):
    """A turn whose command has ended, and whose model is in the middle of its next answer."""
    thread = client.thread(**params)
    rig.model.will(shell(PAY, login=False), say("So far", threading.Event()))
    turn = client.begin(thread, "Pay.", **turn_params or {})["id"]
    client.until(lambda message: message.get("params", {}).get("delta") == "So far")
    return thread, turn


def asking(rig, client):
    thread = client.thread(durable=True, approvalPolicy="untrusted")
    rig.model.will(shell(PAY, login=False))
    turn = client.begin(thread, "Pay.")["id"]
    client.expect(APPROVAL)
    return thread, turn


def ended(client, thread, status="completed"):
    return eventually(lambda: [turn for turn in client.turns(thread) if turn["status"] == status])


def test_a_killed_turn_goes_on_as_the_same_turn_with_the_same_root(rig, client):
    root = client.turn(client.thread(), "The origin.")["id"]
    thread, turn = paid_and_talking(rig, client, {"rootTurnId": root, "parentTurnId": root}, durable=True)
    client.kill()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    done = second.finish(turn)
    assert (done["status"], done["rootTurnId"], ledger(rig)) == ("completed", root, ["paid"])
    assert [each["id"] for each in second.turns(thread)] == [turn] and rig.model.saw().count('"Pay."') == 1


def test_an_ordinary_thread_goes_on_only_when_it_is_told_to(rig, client):
    thread, turn = paid_and_talking(rig, client)
    client.kill()
    second = rig.start()
    [stored] = second.ask("thread/resume", threadId=thread)["thread"]["turns"]
    assert (stored["status"], stored["cause"], len(rig.model.requests)) == ("interrupted", "crash", 2)
    assert second.ask("turn/continue", threadId=thread)["turn"]["id"] == turn
    assert second.finish(turn)["status"] == "completed" and ledger(rig) == ["paid"]


def test_a_command_that_had_begun_is_not_run_again(rig, client):
    thread = client.thread(durable=True)
    rig.model.will(shell(f"{PAY}; sleep 30", login=False, yield_time_ms=30_000))
    turn = client.begin(thread, "Pay.")["id"]
    eventually(lambda: ledger(rig))
    client.kill()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    assert second.finish(turn)["status"] == "completed" and ledger(rig) == ["paid"]
    assert [item["status"] for item in items(second.turns(thread), "commandExecution")] == ["failed"]


def test_an_approval_is_asked_again_after_a_kill_without_asking_the_model_again(rig, client):
    thread, turn = asking(rig, client)
    client.kill()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    question = second.expect(APPROVAL)
    assert question["params"]["turnId"] == turn and len(rig.model.requests) == 1 and not ledger(rig)
    second.write({"id": question["id"], "result": {"decision": "accept"}})
    assert second.finish(turn)["status"] == "completed" and ledger(rig) == ["paid"]


def test_a_turn_that_its_user_stopped_stays_stopped(rig, client):
    thread, turn = paid_and_talking(rig, client, durable=True)
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    client.kill()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    second.turn(thread, "Something else.")
    first = second.turns(thread)[0]
    assert (first["status"], first["cause"], len(rig.model.requests)) == ("interrupted", "user", 3)


def test_a_turn_that_keeps_killing_its_server_is_given_up(rig, client):
    rig.model.default = lambda body: [threading.Event()]
    thread = client.thread(durable=True)
    client.begin(thread, "Work.")
    for attempt in range(1, 5):
        eventually(lambda attempt=attempt: len(rig.model.requests) == attempt)
        client.kill()
        client = rig.start()
        client.ask("thread/resume", threadId=thread)
    assert ended(client, thread, "failed") and len(rig.model.requests) == 4


def test_limits_hold_across_a_recovery(rig, client):
    thread, turn = paid_and_talking(rig, client, {"limits": {"requests": 4}}, durable=True)
    client.kill()
    rig.model.default = lambda body: shell(f"echo {time.monotonic()}", login=False)
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    assert second.finish(turn)["status"] == "failed" and len(rig.model.requests) <= 5


def test_another_server_finishes_the_turn_of_a_lost_one_with_no_client_asking(rig, fleet):
    first = fleet.start()
    thread, turn = paid_and_talking(rig, first, durable=True)
    workers = [fleet.start("-c", "recover_turns=4") for _ in range(2)]
    fleet.lose(first)
    assert [each["id"] for each in ended(workers[0], thread)] == [turn]
    assert ledger(rig) == ["paid"] and len(rig.model.requests) == 3


def test_an_approval_is_listed_and_answered_on_a_server_that_never_saw_it(rig, fleet):
    first = fleet.start()
    thread, _ = asking(rig, first)
    first.close()
    second = fleet.start()
    [waiting] = second.ask("thread/requests/list")["data"]
    assert (waiting["threadId"], waiting["method"]) == (thread, APPROVAL) and PAY in waiting["params"]["command"]
    second.ask("thread/requests/answer", threadId=thread, id=waiting["id"], result={"decision": "accept"})
    assert ended(second, thread) and ledger(rig) == ["paid"]
    assert second.ask("thread/requests/list")["data"] == []


def test_an_interrupt_and_a_queued_message_reach_a_turn_on_another_server(rig, fleet):
    first, second = fleet.start(), fleet.start()
    thread, turn = paid_and_talking(rig, first, durable=True)
    second.ask("thread/queue/add", threadId=thread, clientUserMessageId="later-1", input=text("Later."))
    second.ask("turn/interrupt", threadId=thread, turnId=turn)
    assert first.finish(turn)["status"] == "interrupted"
    assert len(eventually(lambda: first.ask("thread/queue/list", threadId=thread)["data"])) == 1


def test_labels_find_a_jobs_thread(start):
    client, made = start(), {}
    for job in "7", "8":
        made[job] = client.thread(labels={"team": "a", "job": job})
        client.turn(made[job], "Work.")
    [found] = start().ask("thread/list", labels={"team": "a", "job": "7"})["data"]
    assert (found["id"], found["labels"]) == (made["7"], {"team": "a", "job": "7"})


def test_labels_are_text_within_limits_and_reach_forks_and_searches(start):
    client = start()
    labels = {"it's": '%_"{}\0 or 1=1', "a": "b"}
    client.turn(thread := client.thread(labels=labels), "Needle.")
    client.turn(client.thread(labels={"it's": "%", "a": "b"}), "Needle.")
    forked = client.ask("thread/fork", threadId=thread)["thread"]
    hits = client.ask("thread/search", searchTerm="needle", labels=labels)["data"]
    assert {hit["thread"]["id"] for hit in hits} == {thread, forked["id"]} and forked["labels"] == labels
    for bad in {"": "x"}, {"n" * 65: "x"}, {"n": "x" * 257}, {"n": 1}, {str(n): "" for n in range(33)}:
        assert "labels" in refusal(client, "thread/start", labels=bad)[1]


def test_the_model_is_told_which_calls_began_and_which_never_ran(rig, client):
    thread = client.thread(approvalPolicy="untrusted")
    first, second = (shell(cmd, login=False, yield_time_ms=30_000) for cmd in (f"{PAY}; sleep 30", "touch other"))
    rig.model.will(response(*first[1:-1], *second[1:-1]))
    client.begin(thread, "Pay.")
    asked = [client.expect(APPROVAL) for _ in range(2)]
    client.write({"id": next(one["id"] for one in asked if PAY in one["params"]["command"]), "result": ACCEPT})
    eventually(lambda: ledger(rig))
    client.kill()
    other = rig.start()
    assert [item["status"] for item in items(other.turns(thread), "commandExecution")] == ["failed"] * 2
    assert other.ask("thread/turns/list", threadId=thread, includeUsage=True)["data"][0]["usage"][0]["requests"] == 1
    other.ask("thread/resume", threadId=thread)
    other.turn(thread, "What happened?")
    told = [item["output"] for item in rig.model.requests[-1]["input"] if "output" in item]
    assert "outcome is unknown" in told[0] and "never ran" in told[1] and len(told) == 2
    assert "no turn to continue" in refusal(other, "turn/continue", threadId=thread)[1]


def test_a_turn_that_a_shutdown_cut_off_asks_its_question_when_it_is_continued(rig, client):
    thread = client.thread(approvalPolicy="untrusted")
    rig.model.will(shell(PAY, login=False))
    turn = client.begin(thread, "Pay.")["id"]
    client.expect(APPROVAL)
    client.close()
    second = rig.start()
    [stored] = second.ask("thread/resume", threadId=thread)["thread"]["turns"]
    assert (stored["status"], stored["cause"]) == ("interrupted", "shutdown")
    second.ask("turn/continue", threadId=thread)
    second.write({"id": second.expect(APPROVAL)["id"], "result": ACCEPT})
    assert second.finish(turn)["status"] == "completed" and ledger(rig) == ["paid"]
    assert [item["status"] for item in items(second.turns(thread), "commandExecution")] == ["completed"]


def test_a_fork_neither_continues_nor_waits_for_its_sources_turn(rig, client):
    thread, _ = asking(rig, client)
    forked = client.ask("thread/fork", threadId=thread)["thread"]
    assert (
        "durable" not in forked and "no turn to continue" in refusal(client, "turn/continue", threadId=forked["id"])[1]
    )
    assert [one["threadId"] for one in client.ask("thread/requests/list")["data"]] == [thread]


def test_an_answer_of_the_wrong_shape_is_refused_and_only_the_first_right_one_counts(rig, start):
    first, second = start(), start()
    thread, turn = asking(rig, first)
    first.write({"id": next(one["id"] for one in first.log if one.get("method") == APPROVAL), "result": {"ok": 1}})
    first.until(lambda message: "still waits" in json.dumps(message))
    [waiting] = second.ask("thread/requests/list", threadId=thread)["data"]
    names = {"threadId": thread, "id": waiting["id"]}
    assert "decision" in refusal(second, "thread/requests/answer", **names, result={"decision": "maybe"})[1]
    second.ask("thread/requests/answer", **names, result={"decision": "decline"})
    assert "has been answered" in refusal(second, "thread/requests/answer", **names, result=ACCEPT)[1]
    assert first.finish(turn)["status"] == "completed" and not ledger(rig) and first.expect("serverRequest/resolved")


def test_a_turn_that_only_waits_is_unloaded_and_its_client_can_still_answer(rig, start):
    client = start("-c", "durable_wait_secs=0")
    thread, turn = asking(rig, client)
    [question] = (one for one in client.log if one.get("method") == APPROVAL)
    eventually(lambda: not client.ask("thread/loaded/list")["data"])
    [stored] = client.turns(thread)
    assert stored["status"] == "inProgress" and not list(items([stored], "commandExecution"))
    client.write({"id": question["id"], "result": ACCEPT})
    assert client.finish(turn)["status"] == "completed" and ledger(rig) == ["paid"] and len(rig.model.requests) == 2


def test_a_turn_that_no_server_has_can_be_stopped(rig, start):
    first = start()
    thread, turn = asking(rig, first)
    first.close()
    second = start()
    second.ask("turn/interrupt", threadId=thread, turnId=turn)
    [stored] = second.turns(thread)
    assert (stored["status"], stored["cause"]) == ("interrupted", "user")
    assert second.ask("thread/requests/list")["data"] == []


def test_a_turn_asks_its_question_once_a_store_that_failed_just_then_is_back(rig, fleet):
    client = fleet.start()
    thread, go = client.thread(durable=True, approvalPolicy="untrusted"), threading.Event()
    rig.model.will([go, *shell(PAY, login=False)])
    turn = client.begin(thread, "Pay.")["id"]
    fleet.relay.refusing = True
    fleet.relay.cut()
    go.set()
    client.until(lambda message: message.get("params", {}).get("status") == {"type": "idle"})
    fleet.relay.refusing = False
    client.write({"id": client.expect(APPROVAL)["id"], "result": ACCEPT})
    assert client.finish(turn)["status"] == "completed" and ledger(rig) == ["paid"] and len(rig.model.requests) == 2
    assert [item["status"] for item in finished(client, "commandExecution")] == ["completed"]


def test_a_thread_is_not_unloaded_between_storing_its_question_and_sending_it(rig, fleet):
    client, arrive = fleet.start("-c", "durable_wait_secs=0"), threading.Event()
    fleet.relay.delay = b"appserver_request", arrive
    rig.model.will(shell(PAY, login=False))
    turn = client.begin(client.thread(durable=True, approvalPolicy="untrusted"), "Pay.")["id"]
    eventually(lambda: not fleet.relay.delay)
    time.sleep(1.2)  # The server looks for threads to unload twice a second.
    arrive.set()
    client.write({"id": client.expect(APPROVAL)["id"], "result": ACCEPT})
    assert client.finish(turn)["status"] == "completed" and ledger(rig) == ["paid"]


def test_an_interrupt_that_comes_while_the_turn_is_being_left_is_stored(rig, fleet):
    client, arrive = fleet.start("-c", "shutdown_drain_secs=60"), threading.Event()
    paid_and_talking(rig, client)  # It holds the drain up.
    thread, turn = asking(rig, client)
    fleet.relay.delay = b'"left":true', arrive
    client.process.send_signal(signal.SIGTERM)
    eventually(lambda: not fleet.relay.delay)
    stopping = client.send("turn/interrupt", threadId=thread, turnId=turn)
    client.ask("thread/loaded/list")
    arrive.set()
    client.result(stopping)
    client.kill()
    assert [(one["status"], one["cause"]) for one in fleet.start().turns(thread)] == [("interrupted", "user")]


def test_a_sub_agent_whose_lease_outlasts_its_parents_still_goes_on(rig, fleet):
    play(rig, Delegate=[spawn("Pay"), wait, say("All done.")], Pay=[shell(PAY, login=False), say("Paid.")])
    first, second = fleet.start(), fleet.start()
    thread = first.thread(durable=True, approvalPolicy="untrusted")
    turn = first.begin(thread, "Delegate")["id"]
    first.expect(APPROVAL)
    first.until(lambda message: message.get("params", {}).get("item", {}).get("tool") == "wait")
    first.ask("thread/read", threadId=thread)  # It waits for the thread's records to be sent.
    fleet.lose(first)
    leases = f"case when id = '{thread}' then now() else now() + interval '4 seconds' end"
    fleet.postgres.sql(f"update appserver.threads set leased_until = {leases}", fleet.database)
    second.ask("thread/resume", threadId=thread)
    second.write({"id": second.expect(APPROVAL)["id"], "result": ACCEPT})
    assert second.finish(turn)["status"] == "completed" and ledger(rig) == ["paid"]


def test_on_files_a_server_that_starts_before_the_old_one_has_gone_still_takes_its_work(rig, client):
    thread, _ = paid_and_talking(rig, client, durable=True)
    rig.variables["APPSERVER_LOG"] = "info"
    second = rig.start("-c", "recover_turns=1")
    eventually(lambda: "could not be loaded" in rig.stderr)
    client.kill()
    assert ended(second, thread) and ledger(rig) == ["paid"]


def test_waiting_requests_come_in_pages_and_by_label(rig, start):
    client = start()
    rig.model.default = lambda body: response(*(step for n in "ab" for step in shell(f"touch {n}")[1:-1]))
    threads = [client.thread(durable=True, approvalPolicy="untrusted", labels={"job": job}) for job in "123"]
    for thread in threads:
        client.begin(thread, "Work.")
        client.expect(APPROVAL), client.expect(APPROVAL)
    found, cursor = [], None
    for _ in range(2):
        page = client.ask("thread/requests/list", limit=3, cursor=cursor)
        found, cursor = found + page["data"], page["nextCursor"]
    assert [one["threadId"] for one in found] == sorted(threads * 2) and cursor is None
    assert client.ask("thread/requests/list", labels={"job": "2"})["data"] == found[2:4]


def test_a_dynamic_tools_call_is_answered_after_its_server_has_gone(rig, client):
    tool = {"name": "look_up", "description": "Looks up.", "inputSchema": {"type": "object"}}
    thread = client.thread(durable=True, dynamicTools=[tool])
    rig.model.will(call("look_up", word="fern"))
    client.begin(thread, "Look.")
    client.expect("item/tool/call")
    client.kill()
    second = rig.start()
    [waiting] = second.ask("thread/requests/list")["data"]
    result = {"success": True, "contentItems": [{"type": "inputText", "text": "a plant"}]}
    second.ask("thread/requests/answer", threadId=thread, id=waiting["id"], result=result)
    assert ended(second, thread) and "a plant" in rig.model.saw() and len(rig.model.requests) == 2


def test_a_drain_hands_a_turn_over_at_its_next_step_with_its_queue_and_config(rig, start):
    first = start("-c", "shutdown_drain_secs=60")
    thread = first.thread(durable=True, config={"shell_environment_policy.set.WORD": "paid"})
    rig.model.will(shell("touch began; until [ -e go ]; do sleep 0.05; done", login=False, yield_time_ms=30_000))
    rig.model.will(shell("echo $WORD >> ledger", login=False))
    first.begin(thread, "Pay.")
    eventually((rig.workspace / "began").exists)
    first.ask("thread/queue/add", threadId=thread, clientUserMessageId="later", input=text("Later."))
    idle = {"threadId": first.thread(), "command": "true"}
    first.process.send_signal(signal.SIGTERM)
    eventually(lambda: "error" in first.until(partial(_answers, first.send("thread/shellCommand", **idle))))
    (rig.workspace / "go").touch()
    assert first.process.wait(rig.timeout) == 0 and not ledger(rig)
    second = start("-c", "recover_turns=1")
    eventually(lambda: len(ended(second, thread)) == 2)
    assert ledger(rig) == ["paid"] and "outcome is unknown" not in rig.model.saw()


def _answers(request_id, message):
    return message.get("id") == request_id and "method" not in message


def test_a_sub_agents_turn_goes_on_under_its_parent(rig, client):
    play(rig, Delegate=[spawn("Pay"), wait, say("All done.")], Pay=[shell(PAY, login=False), say("Paid.")])
    thread = client.thread(durable=True, approvalPolicy="untrusted", labels={"job": "7"})
    turn = client.begin(thread, "Delegate")["id"]
    client.expect(APPROVAL)
    client.until(lambda message: message.get("params", {}).get("item", {}).get("tool") == "wait")
    client.kill()
    second = rig.start()
    [waiting] = second.ask("thread/requests/list", labels={"job": "7"})["data"]
    second.ask("thread/requests/answer", threadId=waiting["threadId"], id=waiting["id"], result=ACCEPT)
    assert ended(second, thread) and ledger(rig) == ["paid"] and "Paid." in rig.model.saw()
    assert [one["rootTurnId"] for one in ended(second, waiting["threadId"])] == [turn]


@pytest.mark.parametrize(
    "config",
    [
        {"model_providers.own": {"base_url": "http://127.0.0.1:1", "experimental_bearer_token": "made-up-1234"}},
        {"mcp_servers.one": {"command": "true", "env": {"API_TOKEN": "made-up-1234"}}},
        {"mcp_servers.one": {"command": "true", "args": ["--api-key", "made-up-1234"]}},
        {"mcp_servers.one": {"command": "true", "args": ["--header", "Authorization: Bearer made-up-1234"]}},
        {"mcp_servers.one": {"url": "http://127.0.0.1:1/mcp?v=2&api_key=made-up-1234"}},
        {"shell_environment_policy.set.DATABASE": "postgresql://me:made-up-1234@db/main"},
    ],
)
def test_a_durable_thread_with_a_secret_in_its_config_is_refused(rig, client, config):
    _, said = refusal(client, "thread/start", durable=True, config=config)
    assert "Name a variable" in said and "made-up" not in said and not list(rig.home.rglob("*.jsonl"))


def test_what_a_sub_agent_spent_still_counts_against_its_parents_limit(rig, client):
    parent = [spawn("Pay"), wait, *(shell(f"echo more {n}", login=False) for n in range(10))]
    child = [shell(f"echo {n}", login=False) for n in range(4)]
    play(rig, Delegate=parent, Pay=[*child, say("So far", threading.Event())])
    thread = client.thread(durable=True)
    turn = client.begin(thread, "Delegate", limits={"requests": 10})["id"]
    client.until(lambda message: message.get("params", {}).get("delta") == "So far")
    client.kill()
    play(rig, Delegate=parent, Pay=[*child, say("Paid.")])
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    assert second.finish(turn)["status"] == "failed" and len(rig.model.requests) <= 11  # One was cut off.


def test_a_sub_agent_keeps_a_restriction_that_its_parent_had_for_one_turn(rig, client):
    go = threading.Event()
    play(rig, Delegate=[[go, *shell("true")], spawn("Pay"), say("Sent.")], Pay=[say("So far", threading.Event())])
    thread = client.thread(durable=True)
    turn = client.begin(thread, "Delegate")["id"]
    client.ask("turn/settings/update", threadId=thread, turnId=turn, environments=[])
    go.set()
    said = client.until(lambda message: message.get("params", {}).get("delta") == "So far")
    client.kill()
    play(rig, Pay=[shell(PAY, login=False), say("Tried.")])
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    assert ended(second, said["params"]["threadId"]) and not ledger(rig)


def test_a_message_that_awaits_its_hook_is_kept_by_a_turn_that_waits_and_is_handed_over(rig):
    install(rig, UserPromptSubmit=[hook("true")]).close()
    client = rig.start("-c", "durable_wait_secs=0")
    thread, turn = asking(rig, client)
    client.ask("turn/steer", threadId=thread, expectedTurnId=turn, input=text("Keep the receipt."))
    later, _ = asking(rig, client)
    eventually(lambda: later not in client.ask("thread/loaded/list")["data"])
    loaded = client.ask("thread/loaded/list")["data"]
    client.close()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    second.write({"id": second.expect(APPROVAL)["id"], "result": ACCEPT})
    assert second.finish(turn)["status"] == "completed" and "Keep the receipt." in rig.model.saw()
    assert loaded == [thread]


def test_a_refusal_for_an_active_writer_says_when_to_try_again(rig, start):
    first, second = start(), start()
    thread, _ = paid_and_talking(rig, first)
    error = second.until(partial(_answers, second.send("thread/resume", threadId=thread)))["error"]
    assert 0 < error["data"]["retryAfterMs"] <= 2000


def test_a_resume_names_a_folder_that_has_gone(rig, client):
    (folder := rig.root / "gone").mkdir()
    client.turn(thread := client.thread(cwd=str(folder)), "Work.")
    client.close()
    folder.rmdir()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    second.until(lambda message: message.get("method") == "warning" and str(folder) in message["params"]["message"])


def test_the_reference_resumes_a_thread_that_was_continued(rig, client, reference):
    thread, turn = paid_and_talking(rig, client)
    client.close()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    second.ask("turn/continue", threadId=thread)
    second.finish(turn)
    second.close()
    theirs = rig.start(binary=reference)
    theirs.ask("thread/resume", threadId=thread)
    assert theirs.turn(thread, "More.")["status"] == "completed" and "Pay." in rig.model.saw()
    assert [one["id"] for one in theirs.turns(thread)][:-1] == [turn]
