"""`appserver` with no subcommand, at a terminal, and trusting a project."""

import os
import threading

import pytest

from tests.harness.execs import in_repository, run
from tests.harness.rig import say
from tests.harness.steps import shell, soon
from tests.harness.terminal import terminals

pytestmark = pytest.mark.skipif(os.environ.get("SERVER") == "reference", reason="the reference has its own")


@pytest.fixture
def terminal(rig):
    with terminals(rig) as start:
        yield start


def test_a_conversation_goes_on_is_undone_and_is_resumed(rig, terminal):
    rig.model.will(shell("touch made", login=False), say("FIRST-ANSWER"), say("SECOND-ANSWER"))
    screen = terminal()
    screen.shows("scripted")
    screen.type("FIRST-QUESTION")
    screen.shows("FIRST-ANSWER")
    assert (rig.workspace / "made").exists()
    screen.type("/undo")
    assert soon(lambda: not (rig.workspace / "made").exists(), 30)
    screen.type("/quit")
    screen.shows("appserver resume", "ENDED-WITH-0")
    screen = terminal("resume", "--last")
    screen.shows("> FIRST-QUESTION", "$ touch made", "FIRST-ANSWER")
    screen.type("SECOND-QUESTION")
    screen.shows("SECOND-ANSWER")
    assert "FIRST-QUESTION" in rig.model.saw()


def test_ctrl_c_stops_the_turn_and_not_the_conversation(rig, terminal):
    rig.model.will(say("HALF-WAY\n\n", threading.Event()), say("NEXT-ANSWER"))
    screen = terminal()
    screen.type("Go.")
    screen.shows("HALF-WAY")
    screen.press("C-c")
    screen.shows("nterrupted")
    screen.type("Again.")
    screen.shows("NEXT-ANSWER")


@pytest.fixture
def repository(rig):
    with in_repository(rig):
        yield


def test_exec_takes_the_flag_that_trusts_a_project(rig, repository):
    (rig.workspace / ".codex").mkdir()
    (rig.workspace / ".codex" / "config.toml").write_text('developer_instructions = "FROM-THE-PROJECT"\n')
    (inner := rig.workspace / "inner").mkdir()
    run(rig, "--trust", "--output-schema", "missing", "go", status=1)
    assert "trust_level" not in (rig.home / "config.toml").read_text()
    for flags, cwd in ((["--trust"], inner), ([], rig.workspace)):
        run(rig, *flags, "go", cwd=cwd)
        assert "FROM-THE-PROJECT" in rig.model.saw()
