"""The agent's own tools."""

import base64
import json
import re

import pytest

from tests.harness.rig import call, response
from tests.harness.steps import (
    PATCHING_MODEL,
    answer,
    finished,
    function,
    item_event,
    offered,
    outputs,
    patch,
    shell,
    told,
)

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="


def test_the_model_is_offered_the_tools_it_was_trained_on(rig, client):
    client.turn(client.thread(model=PATCHING_MODEL), "hi")
    tools = offered(rig.model.requests[0])
    command, stdin = tools["exec_command"]["parameters"], tools["write_stdin"]["parameters"]
    assert (command["required"], stdin["required"]) == (["cmd"], ["session_id"])
    assert {"workdir", "tty", "yield_time_ms", "max_output_tokens", "sandbox_permissions"} <= set(command["properties"])
    assert (tools["apply_patch"]["type"], tools["apply_patch"]["format"]["syntax"]) == ("custom", "lark")


def test_a_command_reports_both_streams_and_its_exit_code(rig, client):
    (rig.workspace / "sub").mkdir()
    arguments = {"cmd": "pwd; echo oops >&2; exit 3", "workdir": "sub"}
    rig.model.will(response(function("exec_command", arguments, call_id="call_mine")))
    assert client.turn(client.thread(), "go")["status"] == "completed"
    [item] = finished(client, "commandExecution")
    folder = str(rig.workspace / "sub")
    assert (item["id"], item["status"], item["exitCode"], item["cwd"]) == ("call_mine", "failed", 3, folder)
    assert sorted(item["aggregatedOutput"].split()) == [folder, "oops"]
    header, _, body = told(rig).partition("Output:\n")
    assert "exited with code 3" in header and sorted(body.split()) == [folder, "oops"]


def test_output_is_streamed_while_the_command_still_runs(rig, client):
    rig.model.will(shell("until [ -e stop ]; do echo tick; sleep 0.1; done"))
    turn = client.begin(client.thread(), "go")
    delta = client.expect("item/commandExecution/outputDelta")["params"]
    (rig.workspace / "stop").touch()
    client.finish(turn["id"])
    [item] = finished(client, "commandExecution")
    assert (item["id"], item["status"]) == (delta["itemId"], "completed")
    assert delta["delta"] in item["aggregatedOutput"]


def test_the_model_gets_both_ends_of_long_output_and_the_client_gets_all(rig, client):
    rig.model.will(shell("seq 100000 130000"))
    client.turn(client.thread(), "go")
    assert len(told(rig)) < 50_000
    assert "100000\n" in told(rig) and "130000\n" in told(rig) and "115000\n" not in told(rig)
    assert len(finished(client, "commandExecution")[0]["aggregatedOutput"].split()) == 30_001


def test_a_terminal_session_outlives_its_turn_and_takes_input(rig, client):
    thread = client.thread()
    rig.model.will(shell("read name; echo hello-$name", tty=True, yield_time_ms=250))
    client.turn(thread, "start it")
    session = int(re.search(r"session ID (\d+)", told(rig))[1])
    rig.model.will(call("write_stdin", session_id=session, chars="you\n", yield_time_ms=10_000))
    client.turn(thread, "type into it")
    assert "hello-you" in told(rig)
    item = item_event(client, "item/completed", "commandExecution")
    typed = client.expect("item/commandExecution/terminalInteraction")["params"]
    assert (typed["itemId"], typed["stdin"], item["exitCode"]) == (item["id"], "you\n", 0)


def test_commands_of_one_response_run_together_and_answer_in_call_order(rig, client):
    waits = function("exec_command", {"cmd": "until [ -e flag ]; do sleep 0.1; done; echo saw-it"}, call_id="first")
    rig.model.will(response(waits, function("exec_command", {"cmd": "touch flag"}, call_id="second")))
    client.turn(client.thread(), "go")
    first, second = outputs(rig.model.requests[1])
    assert (first["call_id"], second["call_id"]) == ("first", "second")
    assert "saw-it" in first["output"]


def test_calls_that_cannot_run_are_answered_and_the_turn_goes_on(rig, client):
    calls = {"unknown": ("no_such_tool", {}), "garbled": ("exec_command", "{oops"), "short": ("exec_command", {})}
    rig.model.will(response(*(function(*spec, call_id=name) for name, spec in calls.items())))
    assert client.turn(client.thread(), "go")["status"] == "completed"
    replies = {item["call_id"]: item["output"] for item in outputs(rig.model.requests[1])}
    assert "no_such_tool" in replies["unknown"] and replies["garbled"] and "cmd" in replies["short"]
    assert not finished(client, "commandExecution")


def test_a_patch_adds_moves_and_deletes_files_and_reports_a_diff(rig, client):
    (rig.workspace / "a").write_text("one\ntwo\n")
    (rig.workspace / "b").write_text("bye\n")
    update = ["*** Update File: a", "*** Move to: moved", "@@", " one", "-two", "+2"]
    rig.model.will(patch("*** Add File: d/new", "+hello", *update, "*** Delete File: b"))
    client.turn(client.thread(model=PATCHING_MODEL), "go")
    files = {str(p.relative_to(rig.workspace)): p.read_text() for p in rig.workspace.rglob("*") if p.is_file()}
    assert files == {"d/new": "hello\n", "moved": "one\n2\n"}
    [item] = finished(client, "fileChange")
    assert item["status"] == "completed"
    assert {change["path"]: change["kind"] for change in item["changes"]} == {
        f"{rig.workspace}/a": {"type": "update", "move_path": f"{rig.workspace}/moved"},
        f"{rig.workspace}/b": {"type": "delete"},
        f"{rig.workspace}/d/new": {"type": "add"},
    }
    diff = client.events("turn/diff/updated")[-1]["diff"].splitlines()
    assert {"+++ b/d/new", "+hello", "-two", "+2", "--- a/b", "-bye"} <= set(diff)
    assert outputs(rig.model.requests[1])[0]["type"] == "custom_tool_call_output"


def test_a_patch_forgives_whitespace_and_typographic_punctuation(rig, client):
    (rig.workspace / "a").write_text("    keep  \n\ta \u2013 \u201cb\u201d\nlast")
    rig.model.will(patch("*** Update File: a", "@@", " keep", '-a - "b"', "+new"))
    client.turn(client.thread(model=PATCHING_MODEL), "go")
    assert (rig.workspace / "a").read_text() == "    keep  \nnew\nlast\n"


def test_a_patch_with_one_hunk_that_does_not_match_changes_nothing(rig, client):
    (rig.workspace / "a").write_text("one\n")
    rig.model.will(patch("*** Add File: new", "+x", "*** Update File: a", "@@", "-absent line", "+y"))
    assert client.turn(client.thread(model=PATCHING_MODEL), "go")["status"] == "completed"
    assert not (rig.workspace / "new").exists() and (rig.workspace / "a").read_text() == "one\n"
    assert "absent line" in told(rig)


def test_a_patch_sent_as_a_shell_heredoc_is_a_file_change_not_a_command(rig, client):
    (rig.workspace / "sub").mkdir()
    rig.model.will(shell("cd sub && apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: a\n+$x\n*** End Patch\nEOF"))
    client.turn(client.thread(), "go")
    assert (rig.workspace / "sub/a").read_text() == "$x\n"
    assert len(finished(client, "fileChange")) == 1 and not finished(client, "commandExecution")


def test_a_plan_update_reaches_the_client(rig):
    rig.configure(tables="[tools.update_plan]\nenabled = true")
    client = rig.start()
    rig.model.will(call("update_plan", explanation="why", plan=[{"step": "dig", "status": "in_progress"}]))
    turn = client.turn(client.thread(), "go")
    [event] = client.events("turn/plan/updated")
    assert (event["turnId"], event["explanation"]) == (turn["id"], "why")
    assert event["plan"] == [{"step": "dig", "status": "inProgress"}]


def test_a_viewed_image_goes_to_the_model_as_an_image(rig, client):
    (rig.workspace / "dot.png").write_bytes(base64.b64decode(PIXEL))
    rig.model.will(call("view_image", path="dot.png"))
    client.turn(client.thread(), "look")
    [part] = outputs(rig.model.requests[1])[0]["output"]
    assert part["type"] == "input_image" and part["image_url"].startswith("data:image/png;base64,")
    assert finished(client, "imageView")[0]["path"] == str(rig.workspace / "dot.png")


def test_in_plan_mode_the_model_can_put_a_question_to_the_user(rig, client):
    options = [{"label": "Tea", "description": "hot"}, {"label": "Juice", "description": "cold"}]
    question = {"id": "drink", "header": "Drink", "question": "Which?", "options": options}
    rig.model.will(call("request_user_input", questions=[question]))
    turn = client.begin(client.thread(), "go", collaborationMode={"mode": "plan", "settings": {"model": "scripted"}})
    answers = {"drink": {"answers": ["Tea"]}}
    request = answer(client, "item/tool/requestUserInput", answers=answers)
    client.finish(turn["id"])
    assert request["params"]["questions"][0].items() >= question.items()
    assert json.loads(told(rig)) == {"answers": answers}


def test_a_dynamic_tool_is_offered_to_the_model_and_run_by_the_client(rig, client):
    schema = {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]}
    tool = {"type": "function", "name": "lookup", "description": "Looks up.", "inputSchema": schema}
    rig.model.will(call("lookup", key="k"))
    turn = client.begin(client.thread(dynamicTools=[tool]), "go")
    content = [{"type": "inputText", "text": "found it"}]
    asked = answer(client, "item/tool/call", success=True, contentItems=content)["params"]
    client.finish(turn["id"])
    assert offered(rig.model.requests[0])["lookup"]["parameters"] == schema
    assert (asked["tool"], asked["arguments"], told(rig)) == ("lookup", {"key": "k"}, "found it")
    [item] = finished(client, "dynamicToolCall")
    assert (item["id"], item["status"], item["contentItems"]) == (asked["callId"], "completed", content)


@pytest.mark.beyond
def test_output_deltas_add_up_to_the_whole_output(rig, client):
    rig.model.will(shell("echo early; sleep 0.5; echo late", login=False))
    client.turn(client.thread(), "go")
    assert "".join(e["delta"] for e in client.events("item/commandExecution/outputDelta")) == "early\nlate\n"


@pytest.mark.beyond
@pytest.mark.parametrize(
    ("result", "status", "said"),
    [
        ({"success": True, "structuredContent": {"open": 3}}, "completed", '{"open":3}'),
        ({"success": False, "errorMessage": "No such board."}, "failed", "No such board."),
        ({"success": True, "errorMessage": "Both ways."}, "failed", "no valid answer"),
    ],
)
def test_a_dynamic_tool_may_answer_with_json_or_with_an_error(rig, client, result, status, said):
    schema = {"type": "object"}
    tool = {"name": "count", "description": "Counts.", "inputSchema": schema, "outputSchema": schema}
    rig.model.will(call("count"))
    turn = client.begin(client.thread(dynamicTools=[tool]), "go")
    assert answer(client, "item/tool/call", **result)["params"]["supportedResultFormat"] == "structuredContent"
    client.finish(turn["id"])
    assert said in told(rig) and finished(client, "dynamicToolCall")[0]["status"] == status
