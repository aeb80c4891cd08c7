"""Every turn names the root of the work it belongs to, whatever happens to it."""

from tests.harness.steps import both_modes, fork, hold, install, restart


def roots(turns):
    return [turn["rootTurnId"] for turn in turns]


def test_a_turn_is_its_own_root_unless_told_otherwise(client):
    thread = client.thread()
    for params in ({}, {"parentTurnId": "parent"}):
        started = client.begin(thread, "hi", **params)
        assert roots([started, client.finish(started["id"])]) == [started["id"]] * 2


@both_modes
def test_a_given_root_is_reported_at_every_stage_and_after_a_restart(rig, client, mode):
    thread = client.thread(historyMode=mode)
    started = client.begin(thread, "delegated", parentTurnId="parent", rootTurnId="root")
    done = client.finish(started["id"])
    assert roots([started, client.events("turn/started")[0]["turn"], done]) == ["root"] * 3
    own = client.turn(thread, "direct")["id"]
    client = restart(rig, client)
    assert roots(client.turns(thread)) == ["root", own]
    assert roots(client.ask("thread/resume", threadId=thread)["thread"]["turns"]) == ["root", own]


def test_steering_ignores_the_lineage_it_is_sent(rig, client):
    thread = client.thread()
    turn, gate = hold(rig, client, thread, rootTurnId="root")
    joined = client.begin(thread, "more", parentTurnId="intruder", rootTurnId="intruder")
    gate.set()
    assert roots([joined, client.finish(turn), *client.turns(thread)]) == ["root"] * 3


@both_modes
def test_an_interrupted_turn_keeps_its_root(rig, client, mode):
    thread = client.thread(historyMode=mode)
    turn, _ = hold(rig, client, thread, rootTurnId="root")
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    assert client.finish(turn)["rootTurnId"] == "root"
    assert roots(restart(rig, client).turns(thread)) == ["root"]


@both_modes
def test_a_turn_cut_short_by_a_crash_comes_back_interrupted_with_its_root(rig, client, mode):
    thread = client.thread(historyMode=mode)
    turn, _ = hold(rig, client, thread, rootTurnId="root")
    client.kill()
    client = rig.start()
    (found,) = client.ask("thread/resume", threadId=thread)["thread"]["turns"]
    assert (found["id"], found["status"], found["rootTurnId"]) == (turn, "interrupted", "root")
    client.turn(thread, "carry on")
    assert [t["status"] for t in client.turns(thread)] == ["interrupted", "completed"]


@both_modes
def test_a_fork_taken_mid_turn_shows_that_turn_interrupted_with_its_root(rig, client, mode):
    thread = client.thread(historyMode=mode)
    turn, gate = hold(rig, client, thread, rootTurnId="root")
    child = fork(client, thread)
    gate.set()
    assert client.finish(turn)["status"] == "completed"
    assert [(t["id"], t["status"], t["rootTurnId"]) for t in client.turns(child)] == [(turn, "interrupted", "root")]


def test_roots_survive_paging_through_a_fork_of_a_fork(rig, client):
    thread = client.thread()
    for root in ("a", "b", "c"):
        client.turn(thread, "hi", rootTurnId=root)
        thread = fork(client, thread)
    client = restart(rig, client)
    pages = [client.ask("thread/turns/list", threadId=thread, limit=1)]
    while pages[-1]["nextCursor"]:
        pages.append(client.ask("thread/turns/list", threadId=thread, limit=1, cursor=pages[-1]["nextCursor"]))
    assert [roots(page["data"]) for page in pages] == [["c"], ["b"], ["a"]]


def test_history_older_than_lineage_has_null_roots(rig):
    thread = install(rig, "release-0.133.0")["main"]["id"]
    client = rig.start()
    client.ask("thread/resume", threadId=thread, cwd=str(rig.workspace))
    new = client.turn(thread, "hi")["id"]
    assert roots(client.turns(thread)) == [None, None, None, None, new]
