"""What the model gets of a command that is long, is interrupted, or ends in the background."""

import os
import re
import time
from pathlib import Path

import pytest

from tests.harness.hooking import hook, install
from tests.harness.rig import call, say
from tests.harness.sandboxes import succeeding
from tests.harness.steps import answer, shell, soon, told
from tests.harness.tools import perform, printed, session_id, type_in, write

pytestmark = pytest.mark.beyond
LONG = "seq 40000; echo THE-$((6*7))-FAILURE; seq 40000"
BUILD = "until [ -e go ]; do sleep 0.05; done; seq 5000; echo BUILD-$((6*7))-FAILED; exit 3"


def saved(said):
    return Path(re.search("output (?:is|are) in `(.*)`", said)[1])


def test_a_model_with_a_large_window_can_read_a_400_line_file_when_it_asks_for_room(rig, client):
    lines = [f"value_{n} = compute(first, second, third)" for n in range(2000)]
    write(rig.workspace, {"short.py": "\n".join(lines[:400]), "long.py": "\n".join(lines)})
    thread = client.thread(model="claude-sonnet-5-6")
    assert lines[200] in perform(rig, client, thread, shell("cat short.py", max_output_tokens=8000))
    assert lines[1000] not in (said := perform(rig, client, thread, shell("cat long.py"))) and len(said) > 48_000
    assert lines[1000] in perform(rig, client, thread, shell("cat long.py", max_output_tokens=25_000))


def test_the_middle_of_a_long_log_can_be_had_without_running_the_command_again(rig, client):
    thread = client.thread(sandbox="read-only")
    file = saved(perform(rig, client, thread, shell(LONG)))
    assert "THE-42-FAILURE" in file.read_text() and not file.stat().st_mode & 0o77
    attempts = [f"grep THE-42 {file}", f"echo > {file}"]
    assert succeeding(rig, client, client.thread(sandbox="read-only"), attempts) == []
    client.close()
    client = rig.start()
    client.ask("thread/resume", threadId=thread)
    assert succeeding(rig, client, thread, attempts) == attempts[:1]
    client.ask("thread/delete", threadId=thread)
    assert not file.parent.parent.exists()


def test_a_cut_falls_between_lines_and_names_those_that_it_left_out(rig, client):
    thread = client.thread()
    waiting = shell("seq 9; until [ -e go ]; do sleep 0.05; done; seq 10 400000", yield_time_ms=250, login=False)
    said = perform(rig, client, thread, waiting)
    while "\n9\n" not in said:
        said += perform(rig, client, thread, type_in(session_id(said), "", yield_time_ms=0))
    (rig.workspace / "go").touch()
    said = perform(rig, client, thread, type_in(session_id(said), "", max_output_tokens=100, yield_time_ms=30_000))
    first, last = map(int, re.search(r"Lines (\d+) to (\d+) of it", said).groups())
    assert re.search(rf"\n{first - 1}\n…\d+ tokens truncated…\n{last + 1}\n", said)
    assert saved(said).read_text().split() == list(map(str, range(1, 400_001)))
    client.forget()


def test_outputs_do_not_outlast_an_ephemeral_thread_or_a_week_without_use(rig, client):
    write(old := rig.home / "appserver" / "threads" / "old", {"output/1.txt": ""})
    os.utime(old, (0, time.time() - 8 * 86400))
    assert saved(perform(rig, client, client.thread(ephemeral=True), shell(LONG))).exists()
    client.close()
    assert not list(old.parent.iterdir())


def interrupted(rig, client):
    rig.model.will(shell("echo stuck-in-test-$((6*7)); sleep 60", yield_time_ms=30_000))
    turn = client.begin(thread := client.thread(), "Run the tests.")["id"]
    printed(client, "stuck-in-test-42")
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    client.finish(turn)
    client.turn(thread, "Where did it hang?")
    return rig.model.saw()


def test_the_model_sees_what_a_hung_command_printed_before_the_user_stopped_it(rig, client):
    assert "stuck-in-test-42" in interrupted(rig, client)


def build_ended(message):
    return message.get("method") == "item/completed" and message["params"]["item"].get("exitCode") == 3


def built(rig, client):
    thread = client.thread()
    perform(rig, client, thread, shell(BUILD, yield_time_ms=250, login=False))
    (rig.workspace / "go").touch()
    client.until(build_ended)
    client.turn(thread, "How did it go?")
    client.turn(thread, "And now?")
    return rig.model.saw()


def test_the_model_hears_once_that_a_background_command_has_ended(rig, client):
    saw = built(rig, client)
    assert saw.count("BUILD-42-FAILED") == 1 and saw.index("exited with code 3") < saw.index("How did it go?")


def test_it_hears_within_a_turn_too(rig, client):
    waiting = shell("touch go; until [ -e done ]; do sleep 0.05; done", yield_time_ms=30_000, login=False)
    rig.model.will(shell(BUILD, yield_time_ms=250, login=False), waiting)
    turn = client.begin(client.thread(), "Build it.")
    client.until(build_ended)
    (rig.workspace / "done").touch()
    client.finish(turn["id"])
    assert len(rig.model.requests) == 3 and "BUILD-42-FAILED" in rig.model.saw()


def test_output_that_a_hook_must_check_does_not_get_round_it(rig):
    client = install(rig, PostToolUse=[hook("true")])
    assert "stuck-in-test-42" not in interrupted(rig, client)
    assert "exited with code 3" in (saw := built(rig, client)) and "BUILD-42" not in saw


def test_a_goal_that_only_waits_is_woken_when_its_command_ends(rig, client):
    thread = client.thread()
    perform(rig, client, thread, shell(BUILD, yield_time_ms=250, login=False))
    rig.model.will(say("Waiting for the build."))
    client.ask("thread/goal/set", threadId=thread, objective="Get it to build.")
    client.expect("turn/completed")
    time.sleep(0.5)
    assert len(rig.model.requests) == 3
    (rig.workspace / "go").touch()
    assert soon(lambda: len(rig.model.requests) > 3, 20) and "BUILD-42-FAILED" in rig.model.saw(3)
    client.ask("thread/goal/clear", threadId=thread)


def test_a_clients_long_result_is_kept_too(rig, client):
    tool = {"type": "function", "name": "count", "description": "Counts.", "inputSchema": {"type": "object"}}
    rig.model.will(call("count"))
    turn = client.begin(client.thread(dynamicTools=[tool]), "go")
    text = "".join(f"{number}\n" for number in range(1, 40_001))
    answer(client, "item/tool/call", success=True, contentItems=[{"type": "inputText", "text": text}])
    client.finish(turn["id"])
    first, last = map(int, re.search(r"Lines (\d+) to (\d+) of it", said := told(rig)).groups())
    assert f"\n{first - 1}\n…" in said and f"…\n{last + 1}\n" in said and saved(said).read_text() == text
