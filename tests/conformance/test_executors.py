"""Tools that work on another machine, through the reference's executor and through ours."""

import contextlib
import json

import pytest

from tests.harness.executors import running
from tests.harness.rig import RpcError, say
from tests.harness.steps import PATCHING_MODEL, patch, shell, soon, told

beyond = pytest.mark.beyond


@pytest.fixture(params=["the reference's executor", "our executor"])
def box(rig, reference, request):
    with running(rig, rig.binary if request.param == "our executor" else reference) as made:
        yield made


@pytest.fixture
def our_box(rig):
    with running(rig, rig.binary) as made:
        yield made


def works_there(rig, client, box):
    (box.folder / "AGENTS.md").write_text("RULES-OF-THE-BOX\n")
    (box.folder / "a.txt").write_text("old\n")
    rig.model.will(
        patch("*** Update File: a.txt", "@@", "-old", "+new"), shell("echo in-$WHERE | tee proof", login=False)
    )
    assert client.turn(box.thread(client, model=PATCHING_MODEL), "Go.")["status"] == "completed"
    assert "in-the-box" in told(rig) and "RULES-OF-THE-BOX" in rig.model.saw()
    assert (box.folder / "a.txt").read_text() == "new\n" and (box.folder / "proof").exists()
    assert not list(rig.workspace.iterdir())


def test_commands_patches_and_instructions_are_the_executors(rig, client, box):
    works_there(rig, client, box)


def test_the_reference_can_drive_our_executor(rig, reference, our_box):
    works_there(rig, rig.start(binary=reference), our_box)


def test_the_sandbox_holds_on_the_executor(rig, client, box):
    rig.model.will(shell("touch made; echo in-$WHERE", login=False))
    client.turn(box.thread(client, sandbox="read-only"), "Go.")
    assert "in-the-box" in json.dumps(rig.model.requests[-1]) and not (box.folder / "made").exists()


def test_an_executor_that_is_a_program_is_the_default_from_a_file(rig, box):
    program, *args = [*box.argv, "stdio"]
    table = f'[[environments]]\nid = "box"\nprogram = "{program}"\nargs = {json.dumps(args)}\n'
    (rig.home / "environments.toml").write_text(f'default = "box"\ninclude_local = false\n{table}')
    client = rig.start()
    rig.model.will(shell("echo in-$WHERE", login=False))
    client.turn(client.thread(), "Go.")
    assert "in-the-box" in told(rig)


@beyond
def test_a_remote_thread_never_falls_back_on_this_machine(rig, client, box):
    client.turn(thread := box.thread(client), "First.")
    client.close()
    second = rig.start()
    rig.model.will(shell("touch made", login=False))
    with contextlib.suppress(RpcError):
        second.ask("thread/resume", threadId=thread)
        second.turn(thread, "Again.")
    assert not (rig.workspace / "made").exists()


@beyond
def test_undo_works_on_our_executor(rig, client, our_box):
    (our_box.folder / "notes.txt").write_text("mine\n")
    thread = our_box.thread(client)
    rig.model.will(shell("rm notes.txt", login=False), say("Done."))
    turn = client.turn(thread, "Tidy.")["id"]
    assert not (our_box.folder / "notes.txt").exists()
    client.ask("thread/files/restore", threadId=thread, beforeTurnId=turn)
    assert (our_box.folder / "notes.txt").read_text() == "mine\n"


@beyond
def test_a_running_command_outlives_the_server_and_runs_once(rig, box):
    (rig.home / "environments.toml").write_text(f'default = "box"\n[[environments]]\nid = "box"\nurl = "{box.url}"\n')
    first = rig.start()
    thread = first.thread(durable=True)
    script = "echo began >> ledger; until [ -e go ]; do sleep 0.1; done; echo RESULT-$((6*7))"
    rig.model.will(shell(script, login=False, yield_time_ms=30_000))
    turn = first.begin(thread, "Run the suite.")["id"]
    soon((box.folder / "ledger").exists, 30)
    first.kill()
    (box.folder / "go").touch()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    assert second.finish(turn)["status"] == "completed"
    assert "RESULT-42" in told(rig) and (box.folder / "ledger").read_text() == "began\n"
