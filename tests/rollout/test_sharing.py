"""One home shared with the reference: each goes on from what the other stored."""

import pytest
import zstandard

from tests.harness.hooking import declare, hook, runs, trust
from tests.harness.rig import say, text
from tests.harness.steps import both_modes, fork, item_event, listed, prompts, refusal, restart, shell, talk
from tests.rollout.story import WORK, compact, context, delegate, marks, path_of, steered, work


@pytest.fixture(params=["ours-first", "reference-first"])
def servers(request, rig, reference):
    return (rig.binary, reference) if request.param == "ours-first" else (reference, rig.binary)


def resume(client, thread):
    return client.ask("thread/resume", threadId=thread)["thread"]["turns"]


def outline(turns):
    return [
        (turn["id"], turn["rootTurnId"], turn["status"], [i["type"] for i in turn["items"]], marks(turn))
        for turn in turns
    ]


@both_modes
def test_eventful_threads_have_the_same_history_and_context_in_the_other_server(rig, servers, mode):
    writer = rig.start(binary=servers[0])
    thread = work(rig, writer, historyMode=mode)
    forked, compacted = fork(writer, thread, model="scripted"), fork(writer, thread, model="scripted")
    writer.turn(forked, "[own]")
    compact(rig, writer, compacted)
    parent = writer.thread(historyMode=mode)
    child = delegate(rig, writer, parent)
    threads = [thread, forked, compacted, parent, child]
    told = [context(rig, writer, each) for each in threads[:-1]] + [["count", "counted"]]
    assert told[:3] == [WORK, [*WORK, "own"], ["work", "fail", "slow", "steer", "stop", "summary"]]
    shown = [outline(writer.turns(each)) for each in threads]
    writer.close()
    reader = rig.start(binary=servers[1])
    assert [outline(resume(reader, each)) for each in threads] == shown
    assert [context(rig, reader, each) for each in threads] == told
    assert reader.ask("thread/read", threadId=child)["thread"]["parentThreadId"] == parent
    assert child not in listed(reader)


@both_modes
def test_a_steer_that_was_waiting_at_a_crash_outlasts_a_visit_by_the_reference(rig, client, reference, mode):
    thread = client.thread(historyMode=mode)
    rig.model.will(shell("sleep 60", login=False))
    turn = client.begin(thread, "[prompt]")["id"]
    item_event(client, "item/started", "commandExecution")
    client.ask("turn/steer", threadId=thread, expectedTurnId=turn, input=text("[waiting]"))
    client.kill()
    visitor = rig.start(binary=reference)
    assert [turn["status"] for turn in resume(visitor, thread)] == ["interrupted"]
    visitor.turn(thread, "[visit]")
    assert marks(rig.model.requests[-1]["input"]) == ["prompt", "visit"]
    visitor.close()
    client = rig.start()
    assert [marks(turn) for turn in resume(client, thread)] == [["prompt", "waiting"], ["visit"]]
    assert context(rig, client, thread) == ["prompt", "waiting", "visit"]


@both_modes
def test_the_reference_rewinds_its_context_as_far_as_our_revert_did(rig, client, reference, mode):
    def injected(thread):
        turn = client.turn(thread, "[dropped]")["id"]
        item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "[injected]"}]}
        client.ask("thread/inject_items", threadId=thread, items=[item])
        return turn

    def unprompted_too(thread):
        turn = client.turn(thread, "[dropped]")["id"]
        rig.model.will(say("[unprompted]"))
        client.finish(client.ask("turn/start", threadId=thread, input=[])["turn"]["id"])
        compact(rig, client, thread)
        return turn

    threads = []
    for dropped in (lambda thread: steered(rig, client, thread), injected, unprompted_too):
        thread, _ = talk(client, "[one]", "[two]", historyMode=mode)
        client.ask("thread/revert", threadId=thread, beforeTurnId=dropped(thread))
        client.turn(thread, "[three]")
        assert [marks(turn) for turn in client.turns(thread)] == [["one"], ["two"], ["three"]]
        assert marks(rig.model.requests[-1]["input"]) == ["one", "two", "three"]
        threads.append(thread)
    client.close()
    reader = rig.start(binary=reference)
    for thread in threads:
        shown = [marks(turn) for turn in resume(reader, thread)]
        assert (shown == [["one"], ["two"], ["three"]]) == (mode == "legacy")  # Its paginated history keeps them.
        assert context(rig, reader, thread) == ["one", "two", "three"]


def test_forks_and_reverts_that_build_on_other_files_are_whole_and_keep_their_bases(rig, client, reference):
    writer = rig.start(binary=reference)
    base, (_, dropped) = talk(writer, "[one]", "[dropped]")
    writer.ask("thread/revert", threadId=base, beforeTurnId=dropped)
    writer.turn(base, "[two]")
    child = fork(writer, base)
    writer.turn(child, "[three]")
    writer.close()
    assert sorted(listed(client)) == [base, child]
    assert refusal(client, "thread/delete", threadId=base)[1].endswith("forked history still references it")
    client.ask("thread/archive", threadId=base)
    assert listed(client, archived=True) == [base]
    copy = fork(client, child)
    assert prompts(resume(client, child)) == ["[one]", "[two]", "[three]"]
    assert context(rig, client, child) == ["one", "two", "three"]
    for thread in (child, base):
        client.ask("thread/delete", threadId=thread)
    assert list(rig.home.rglob("rollout-*")) == [path_of(client, copy)]
    client.close()
    reader = rig.start(binary=reference)
    assert prompts(resume(reader, copy)) == ["[one]", "[two]", "[three]"]


@both_modes
def test_a_compressed_rollout_is_read_in_place_and_becomes_plain_when_resumed(rig, client, reference, mode):
    writer = rig.start(binary=reference)
    thread, _ = talk(writer, "[old]", historyMode=mode)
    child, plain = fork(writer, thread), path_of(writer, thread)
    writer.close()
    packed = plain.with_suffix(".jsonl.zst")
    packed.write_bytes(zstandard.compress(plain.read_bytes()))
    plain.unlink()
    assert thread in listed(client)
    assert prompts(client.turns(thread)) == prompts(resume(client, child)) == ["[old]"]
    assert not plain.exists()
    resume(client, thread)
    assert context(rig, client, thread) == ["old"]
    assert plain.exists() and not packed.exists()


@both_modes
def test_we_notice_the_archives_names_and_deletions_of_the_reference(rig, client, reference, mode):
    writer = rig.start(binary=reference)
    archived, named, deleted = (talk(writer, "hello", historyMode=mode)[0] for _ in range(3))
    assert listed(client) == [deleted, named, archived]
    writer.ask("thread/archive", threadId=archived)
    writer.ask("thread/name/set", threadId=named, name="Theirs")
    writer.ask("thread/delete", threadId=deleted)
    assert [(thread["id"], thread["name"]) for thread in client.ask("thread/list")["data"]] == [(named, "Theirs")]
    assert listed(client, archived=True) == [archived]
    client.ask("thread/unarchive", threadId=archived)
    assert prompts(resume(client, archived)) == ["hello"]


def test_a_compressed_rollout_that_is_cut_short_is_refused_and_kept(rig, client):
    thread, _ = talk(client, "[old]")
    plain = path_of(client, thread)
    client = restart(rig, client)
    data = plain.read_bytes()
    frames = zstandard.compress(data[:100]) + zstandard.compress(data[100:])
    (packed := plain.with_suffix(".jsonl.zst")).write_bytes(frames[:-3])
    plain.unlink()
    assert "cut short" in refusal(client, "thread/resume", threadId=thread)[1]
    assert list(plain.parent.iterdir()) == [packed]
    packed.write_bytes(frames)
    assert prompts(resume(client, thread)) == ["[old]"]


@pytest.mark.parametrize("step", ["nothing", "compact", "revert", "fork", "fork before"])
def test_the_developer_instructions_of_a_thread_of_the_reference_are_told_once(rig, client, reference, step):
    writer = rig.start(binary=reference)
    thread, (turn,) = talk(writer, "hello", developerInstructions="<rules>[french]</rules>")
    writer.close()
    resume(client, thread)
    if step == "compact":
        compact(rig, client, thread)
    elif step == "revert":
        client.ask("thread/revert", threadId=thread, beforeTurnId=turn)
    elif step != "nothing":
        thread = fork(client, thread, beforeTurnId=turn if step == "fork before" else None)
    assert context(rig, client, thread).count("french") == 1


def test_a_missing_base_is_warned_of_in_a_fork_and_noticed_when_it_is_back(rig, client, reference):
    writer = rig.start(binary=reference)
    base, _ = talk(writer, "[one]")
    child, path = fork(writer, base), path_of(writer, base)
    writer.turn(child, "[two]")
    writer.close()
    away = path.rename(rig.root / "away")
    fork(client, child)
    assert "which is missing" in client.expect("warning")["params"]["message"]
    away.rename(path)
    assert prompts(client.turns(child)) == ["[one]", "[two]"]


def test_hooks_that_the_reference_trusts_run_when_the_home_is_reached_by_a_link(rig, reference):
    declare(rig.home, Stop=[hook("true")])
    (link := rig.root / "link").symlink_to(rig.home)
    rig.home = link
    trust(rig.start(binary=reference))
    talk(client := rig.start(), "hello")
    assert [run["status"] for run in runs(client)] == ["completed"]
