"""The turn loop by itself, with no manager, no store and no process."""

import json

import pytest

from appserver.config.layers import ConfigSource
from appserver.protocol.threads import OpenParams
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import Record, event
from appserver.rollout.log import MemoryLog
from appserver.rollout.rollout import Rollout
from appserver.rollout.wire_turns import shown_turn
from appserver.threads.audience.audience import Clients
from appserver.threads.setup import set_up
from appserver.threads.state import inputs
from appserver.threads.state.goals import Goals
from appserver.threads.state.servers import Servers
from appserver.threads.state.state import ThreadState
from appserver.threads.turn import run
from appserver.threads.turn.loop import RegularTurn
from appserver.threads.turn.turn import Parts

pytestmark = pytest.mark.anyio
SCRIPTED = {"model_provider": "script", "model_providers": {"script": {"wire_api": "scripted", "script": "replies"}}}


def empty_rollout():
    return Rollout(Header("thread", 0, "thread"), MemoryLog())


async def run_a_turn(tmp_path, monkeypatch):
    """The turn as it is stored."""
    monkeypatch.setenv("HOME", str(tmp_path))
    edit = {"name": "write_file", "arguments": {"path": "made", "content": "hello"}}
    (tmp_path / "replies").write_text(f"{json.dumps({'calls': [edit]})}\n{json.dumps({'text': 'Done.'})}")
    params = OpenParams.parse({"cwd": str(tmp_path), "sandbox": "danger-full-access"})
    setup = set_up(ConfigSource(tmp_path, SCRIPTED), params, {})
    state = ThreadState(rollout := empty_rollout(), setup, Clients(), "startup")
    turn = RegularTurn(Parts(state, Goals(state), Servers(state)))
    async with state.tasks:
        given = await inputs.prompt(state, str(tmp_path), [{"type": "text", "text": "Make it."}])
        await run.begin(turn, given, state.settings, [])
        await run.run(turn, agents=None, root=None)
        state.tasks.cancel_scope.cancel()
    return shown_turn(rollout, rollout.fold.history.turns[0], "full")


async def test_a_turn_calls_a_tool_and_answers(tmp_path, monkeypatch):
    shown = await run_a_turn(tmp_path, monkeypatch)
    assert [item["type"] for item in shown["items"]] == ["userMessage", "fileChange", "agentMessage"]
    assert (shown["status"], (tmp_path / "made").read_text()) == ("completed", "hello")


@pytest.mark.parametrize("step", ["changes.TurnChanges.closing_records", "loop.RegularTurn.conclude"])
async def test_a_bug_at_the_end_of_a_turn_fails_only_that_turn(tmp_path, monkeypatch, step):
    monkeypatch.setattr(f"appserver.threads.turn.{step}", None)
    shown = await run_a_turn(tmp_path, monkeypatch)
    assert shown["status"] == "failed" and "internal error" in shown["error"]["message"]


async def test_a_record_that_the_policy_does_not_list_is_an_error():
    with pytest.raises(LookupError, match="appserver_new_thing"):
        empty_rollout().append(Record("appserver_new_thing", {}))


async def test_a_record_of_ours_that_the_fold_cannot_take_raises_but_the_same_line_read_back_is_damage():
    rollout = empty_rollout()
    with pytest.raises(KeyError):
        rollout.append(event("thread_settings_applied"))
    assert len(Rollout(rollout.header, rollout.log).fold.damaged) == 1


async def test_a_bug_in_the_fold_is_not_taken_for_damage(monkeypatch):
    rollout = empty_rollout()
    rollout.append(event("task_started", turn_id="turn"))
    monkeypatch.delattr("appserver.rollout.fold.history.History.describe")
    with pytest.raises(AttributeError):
        Rollout(rollout.header, rollout.log)
