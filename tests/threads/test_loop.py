"""The turn loop by itself, with no manager, no store and no process."""

import json
from dataclasses import asdict

import anyio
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
from appserver.threads.state import user_input
from appserver.threads.state.goals import Goals
from appserver.threads.state.mcp_servers import Servers
from appserver.threads.state.snapshot_recorder import FileRecorder
from appserver.threads.state.state import ThreadState
from appserver.threads.turn import lifecycle
from appserver.threads.turn.loop import RegularTurn
from appserver.threads.turn.turn import Options, Parts, Progress

pytestmark = pytest.mark.anyio
SCRIPTED = {"model_provider": "script", "model_providers": {"script": {"wire_api": "scripted", "script": "replies"}}}


def empty_rollout():
    return Rollout(Header("thread", 0, "thread"), MemoryLog())


class NoOtherThreads:
    def agents(self, turn):
        return None

    root_rollout = running = agents

    def recorder(self, state, settings):
        return FileRecorder()


def scripted_thread(folder, monkeypatch, rollout, **params):
    monkeypatch.setenv("HOME", str(folder))
    edit = {"name": "write_file", "arguments": {"path": "made", "content": "hello"}}
    (folder / "replies").write_text(f"{json.dumps({'calls': [edit]})}\n{json.dumps({'text': 'Done.'})}")
    opening = OpenParams.parse({"cwd": str(folder), "sandbox": "danger-full-access", **params})
    state = ThreadState(rollout, set_up(ConfigSource(folder, SCRIPTED), opening, {}), Clients(), "startup")
    return Parts(state, Goals(state), Servers(state), NoOtherThreads())


async def begin(turn):
    given = await user_input.prompt(turn.state, turn.settings, [{"type": "text", "text": "Make it."}])
    await lifecycle.begin(turn, given, turn.settings, [])


async def run_a_turn(tmp_path, monkeypatch):
    """The turn as it is stored."""
    turn = RegularTurn(scripted_thread(tmp_path, monkeypatch, rollout := empty_rollout()))
    async with turn.state.tasks as tasks:
        await begin(turn)
        await lifecycle.run(turn)
        tasks.cancel_scope.cancel()
    return shown_turn(rollout, rollout.fold.history.turns[0], "full")


async def test_a_turn_that_waits_for_an_approval_can_be_rebuilt_from_its_data_and_finished(tmp_path, monkeypatch):
    first = RegularTurn(scripted_thread(tmp_path, monkeypatch, empty_rollout(), approvalPolicy="untrusted"))
    asked = anyio.Event()

    async def never_answer(*_):
        asked.set()
        await anyio.sleep_forever()

    async def accept(*_):
        return {"decision": "accept"}

    first.state.audience.ask = never_answer
    async with first.state.tasks as tasks:
        await begin(first)
        tasks.start_soon(lifecycle.run, first)
        await asked.wait()
        log = first.state.rollout.log
        stored = log.read(0, log.size)
        data = json.loads(json.dumps({"options": asdict(first.options), "progress": asdict(first.progress)}))
        tasks.cancel_scope.cancel()
    assert not (tmp_path / "made").exists()

    rollout = Rollout(first.state.rollout.header, MemoryLog(stored))
    parts = scripted_thread(tmp_path, monkeypatch, rollout, approvalPolicy="untrusted")
    options, progress = Options(**data["options"]), Progress(**data["progress"])
    second = RegularTurn(parts, options, turn_id=first.id, started_ms=first.started_ms, progress=progress)
    second.state.audience.ask = accept
    async with second.state.tasks as tasks:
        await lifecycle.run(second)
        tasks.cancel_scope.cancel()
    [shown] = (shown_turn(rollout, turn, "full") for turn in rollout.fold.history.turns)
    assert [item["type"] for item in shown["items"]] == ["userMessage", "fileChange", "agentMessage"]
    assert (shown["id"], shown["status"], (tmp_path / "made").read_text()) == (first.id, "completed", "hello")


async def test_a_turn_calls_a_tool_and_answers(tmp_path, monkeypatch):
    shown = await run_a_turn(tmp_path, monkeypatch)
    assert [item["type"] for item in shown["items"]] == ["userMessage", "fileChange", "agentMessage"]
    assert (shown["status"], (tmp_path / "made").read_text()) == ("completed", "hello")


@pytest.mark.parametrize("step", ["file_changes.TurnChanges.close", "loop.RegularTurn.conclude"])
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
