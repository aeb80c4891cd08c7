"""The rollout is the truth: a live thread, the fold of its file and a checkpoint of that fold all agree."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from appserver.rollout.fold.fold import Fold
from appserver.rollout.format.header import Header
from appserver.rollout.log import MemoryLog
from appserver.rollout.rollout import Folded, Rollout
from appserver.rollout.wire_turns import shown_turn
from appserver.support.jsons import dumps
from tests.harness.steps import SAMPLES, fork, hold, shell
from tests.rollout.story import FROZEN, FROZEN_ADDITIONS, compact, steered

ROLLOUTS = sorted(path for home in (FROZEN, FROZEN_ADDITIONS, SAMPLES) for path in home.rglob("rollout-*"))
STEPS = ["prompt", "command", "failure", "steer", "interrupt", "compact", "inject", "revert", "fork", "settings"]
MODES = [{}, {"historyMode": "legacy"}, {"historyMode": "legacy", "persistExtendedHistory": True}]
seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def take(rig, client, thread, step):
    """Returns the thread to go on with."""
    match step:
        case "steer":
            steered(rig, client, thread)
        case "interrupt":
            turn, gate = hold(rig, client, thread)
            client.ask("turn/interrupt", threadId=thread, turnId=turn)
            client.finish(turn)
            gate.set()
        case "compact":
            compact(rig, client, thread)
        case "inject":
            call = {"type": "function_call", "call_id": "unanswered", "name": "lookup", "arguments": "{}"}
            client.ask("thread/inject_items", threadId=thread, items=[call])
        case "revert":
            client.ask("thread/rollback", threadId=thread, numTurns=2)
        case "fork":
            return fork(client, thread, excludeTurns=True)
        case _:
            rig.model.will(*{"command": [shell("echo hi", login=False)], "failure": [400]}.get(step, []))
            client.turn(thread, step, **{"model": "other", "effort": "low"} if step == "settings" else {})
    return thread


def test_a_live_thread_equals_the_fold_of_its_file(rig, client):
    reader = rig.start()

    @settings(seeded, max_examples=25)
    @given(st.sampled_from(MODES), st.lists(st.sampled_from(STEPS), min_size=2, max_size=8))
    def check(mode, steps):
        thread = client.thread(**mode)
        for step in ["prompt", *steps]:
            thread = take(rig, client, thread, step)
        live, folded = (each.ask("thread/read", threadId=thread, includeTurns=True) for each in (client, reader))
        live["thread"]["status"] = {"type": "notLoaded"}
        assert live == folded
        reader.turn(fork(reader, thread, excludeTurns=True), "next")
        client.turn(thread, "next")
        from_file, from_memory = rig.model.requests[-2:]
        assert (from_file["model"], from_file["input"]) == (from_memory["model"], from_memory["input"])
        client.forget()
        reader.forget()

    check()


def everything_in(rollout):
    fold = rollout.fold
    plain = {
        name: value
        for name, value in vars(fold).items()
        if name not in ("history", "context", "queue", "snapshots", "unfinished", "_unsettled")
    }
    turns = [shown_turn(rollout, turn, "full") for turn in fold.history.turns]
    return (
        plain,
        turns,
        rollout.fold.context.read(rollout.payload_at, "scripted"),
        fold.unsettled(),
        json.loads(dumps(fold.state())),
    )


@pytest.mark.parametrize("path", ROLLOUTS, ids=lambda path: path.stem[-12:])
def test_going_on_from_a_checkpoint_equals_folding_from_the_start(path):
    lines = path.read_bytes().splitlines(keepends=True)
    header, storage = Header.parse(json.loads(lines[0])["payload"], path.stem[-36:]), MemoryLog(b"".join(lines))
    expected = everything_in(Rollout(header, storage))
    for count in (*range(1, len(lines), 5), len(lines)):
        part = Rollout(header, MemoryLog(b"".join(lines[:count])))
        restored = Fold.restored(header, json.loads(dumps(part.fold.state())))
        assert everything_in(Rollout(header, storage, Folded(restored, part.log.size))) == expected
