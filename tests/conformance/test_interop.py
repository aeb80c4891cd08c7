"""One home shared with the reference, and rollouts that neither server wrote.

The reference shows a paginated thread's turns only once it has loaded that thread itself,
so these checks resume before they read turns.
"""

import json

import pytest

from tests.harness.rig import call, say
from tests.harness.steps import both_modes, compact, fork, hold, install, listed, prompts, refusal, resumed, talk


@pytest.fixture(params=["ours-first", "reference-first"])
def servers(request, rig, reference):
    """The two executables, in both orders."""
    return (rig.binary, reference) if request.param == "ours-first" else (reference, rig.binary)


def resume(rig, client, thread_id):
    return client.ask("thread/resume", threadId=thread_id, cwd=str(rig.workspace))["thread"]["turns"]


def without_nulls(value):
    """To a client an absent field and a null one are the same."""
    return json.loads(json.dumps(value), object_hook=lambda d: {k: v for k, v in d.items() if v is not None})


@both_modes
def test_a_thread_passes_to_the_other_server_and_back(rig, servers, mode):
    first = rig.start(binary=servers[0])
    thread, _ = talk(first, "first leg", historyMode=mode)
    first.close()
    second = rig.start(binary=servers[1])
    assert listed(second) == [thread]
    read = second.ask("thread/read", threadId=thread)["thread"]
    assert (read["preview"], read["historyMode"]) == ("first leg", mode)
    assert prompts(resume(rig, second, thread)) == ["first leg"]
    second.turn(thread, "second leg")
    second.close()
    first = rig.start(binary=servers[0])
    assert prompts(resume(rig, first, thread)) == ["first leg", "second leg"]
    first.turn(thread, "third leg")
    assert [rig.model.saw().count(f"{leg} leg") for leg in ("first", "second", "third")] == [1, 1, 1]


def test_both_servers_see_the_same_turns_items_and_settings(rig, servers):
    writer = rig.start(binary=servers[0])
    thread = writer.thread(model="chosen-model", approvalPolicy="on-request")
    rig.model.will(call("exec_command", cmd="echo $((6 * 7))th"), say("done"), 500)
    writer.turn(thread, "run it", clientUserMessageId="mine", rootTurnId="root")
    writer.turn(thread, "fail")
    turn, _ = hold(rig, writer, thread)
    writer.ask("turn/interrupt", threadId=thread, turnId=turn)
    writer.finish(turn)
    written = writer.turns(thread)
    writer.close()
    reader = rig.start(binary=servers[1])
    resumed = reader.ask("thread/resume", threadId=thread)
    assert without_nulls(resumed["thread"]["turns"]) == without_nulls(written)
    assert (resumed["model"], resumed["approvalPolicy"]) == ("chosen-model", "on-request")
    reader.turn(thread, "again")
    assert "42th" in rig.model.saw()


def test_a_fork_is_resumed_by_the_other_server(rig, servers):
    writer = rig.start(binary=servers[0])
    parent, (kept, _) = talk(writer, "shared past", "CUT-OFF")
    child = fork(writer, parent, lastTurnId=kept)
    writer.turn(child, "own turn")
    writer.close()
    reader = rig.start(binary=servers[1])
    resume(rig, reader, parent)
    assert prompts(resume(rig, reader, child)) == ["shared past", "own turn"]
    reader.turn(child, "again")
    assert "shared past" in rig.model.saw()
    assert "CUT-OFF" not in rig.model.saw()


def test_only_one_server_writes_a_thread_until_it_dies(rig, servers):
    owner, other = (rig.start(binary=binary) for binary in servers)
    thread, _ = talk(owner, "mine")
    for method in ("thread/resume", "thread/archive", "thread/delete"):
        assert refusal(other, method, threadId=thread) == (-32600, f"thread {thread} already has an active writer")
    assert other.ask("thread/read", threadId=thread)["thread"]["preview"] == "mine"
    owner.kill()
    assert prompts(resume(rig, other, thread)) == ["mine"]


@pytest.mark.parametrize("name", ["minimal", "paginated", "legacy", "release-0.133.0"])
def test_sample_rollouts_are_listed_shown_and_continued(rig, name):
    threads = install(rig, name)
    threads.pop("reverted", None)  # The reference cannot show its turns; see the checks below.
    client = rig.start()
    for thread in threads.values():
        assert thread["id"] in listed(client)
        turns = resume(rig, client, thread["id"])
        assert [f"{t['status']}: " + " ".join(i["type"] for i in t["items"]) for t in turns] == thread["turns"]
        client.turn(thread["id"], "again")
        assert prompts(turns)[-1] in rig.model.saw()


def test_compacted_and_reverted_history_stays_out_of_the_context(rig):
    threads = install(rig, "paginated")
    client = rig.start()
    for name, kept, gone in (("main", "The user ran echo hi.", "It printed hi."), ("reverted", "Kept.", "Dropped.")):
        resume(rig, client, threads[name]["id"])
        client.turn(threads[name]["id"], "again")
        assert kept in rig.model.saw()
        assert gone not in rig.model.saw()


def test_unknown_records_and_a_torn_last_line_are_passed_over(rig):
    thread = install(rig, "minimal")["main"]["id"]
    with next(rig.home.rglob("rollout-*")).open("a") as file:
        file.write('{"timestamp": "2026-01-02T03:04:05Z", "ordinal": 7, "type": "novel", "payload": {}}\n{"time')
    client = rig.start()
    resume(rig, client, thread)
    client.turn(thread, "after the tear")
    client.close()
    assert prompts(resume(rig, rig.start(), thread)) == ["What is two plus two?", "after the tear"]


@pytest.mark.beyond
def test_copied_rollouts_show_their_whole_history_without_being_resumed(rig):
    thread = install(rig, "paginated")["reverted"]["id"]
    client = rig.start()
    assert prompts(client.turns(thread)) == ["Keep this.", "Fail now."]
    assert listed(client).count(thread) == 1


@pytest.mark.beyond
@pytest.mark.parametrize("compacted", [False, True])
def test_a_thread_from_the_reference_is_not_told_to_use_tools_that_are_absent(rig, reference, compacted):
    theirs = rig.start(binary=reference)
    thread, _ = talk(theirs, "first", model="gpt-6.1-sol", developerInstructions="FROM-THE-CLIENT")
    if compacted:
        compact(theirs, thread)
        theirs.turn(thread, "after", model="gpt-6.2-sol")
    theirs.close()
    ours = resumed(rig, thread)
    if compacted:  # The standing instructions are then told again, from what we take them to be.
        compact(ours, thread)
    ours.turn(thread, "second")
    request = rig.model.requests[-1]
    told = json.dumps([item["content"] for item in request["input"] if item.get("role") == "developer"])
    assert [words for words in ("functions.exec", "followup_task", "request_user_input_async") if words in told] == []
    assert "FROM-THE-CLIENT" in told and "first" in rig.model.saw()
