"""Prompts that wait, break off or outlive their turn, and the questions that come up in them."""

import json
import sys
import threading

from tests.harness import tiny_mcp
from tests.harness.delegating import play, spawn, wait, wait_for_newest
from tests.harness.editor import CANCELLED, PERMISSION, TERMINALS, error_of, selected
from tests.harness.execs import git
from tests.harness.rig import message, response, say, text
from tests.harness.steps import function, running, shell, soon, told
from tests.harness.tools import escalated


def tiny(rig):
    return {"name": "tiny", "command": sys.executable, "args": [tiny_mcp.__file__, str(rig.root / "log")], "env": []}


def use(tool):
    return response(function(tool, {"value": "it"}, namespace="mcp__tiny"))


def test_prompts_wait_their_turn_and_a_cancel_takes_those_that_came_before_it(rig, editor):
    session, gate = editor.session(), threading.Event()
    rig.model.will(say("one ", gate), say("two "), say("three ", threading.Event()), say("five"))
    asked = [editor.submit(session, prompt) for prompt in ("ONE", "/not-a-command", "THREE", "FOUR")]
    editor.update("agent_message_chunk")
    gate.set()
    editor.until(lambda m: "three " in json.dumps(m))
    editor.cancel(session)
    asked.append(editor.submit(session, "FIVE"))
    stops = [editor.result(request)["stopReason"] for request in asked]
    assert stops == ["end_turn", "end_turn", "cancelled", "cancelled", "end_turn"]
    assert editor.said() == "one two three five"
    assert "/not-a-command" in rig.model.saw() and "FOUR" not in rig.model.saw()


def test_after_a_retry_the_answer_starts_a_new_paragraph(rig, launch):
    editor = launch({"session": {"notices": {}}}, "-c", "model_providers.scripted.stream_max_retries=1")
    rig.model.will(message("The ans")[:-1], say("The answer."))
    editor.prompt(editor.session())
    assert editor.said() == "The ans\n\nThe answer." and "1/1" in editor.update("notice")["title"]


def test_a_skill_is_a_command(rig, editor):
    (folder := rig.home / "skills" / "greet").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: greet\ndescription: Greets.\n---\nSKILL-BODY\n")
    editor.prompt(editor.session(), "/$greet the world")
    assert "$greet" in [command["name"] for command in editor.update("available_commands_update")["availableCommands"]]
    assert rig.model.saw().count("SKILL-BODY") == 1 and "$greet the world" in rig.model.saw()


def test_a_review_of_a_branch_or_commit_that_is_not_there_asks_no_model(rig, editor):
    git(rig, "init", "-b", "main")
    git(rig, "commit", "--allow-empty", "-m", "First")
    session = editor.session()
    for command in ("/review-branch mian", "/review-commit 123abc", "/review-branch --all"):
        error = error_of(editor.prompt, session, command)
        assert error.code == -32602 and command.split()[1] in error.message
    assert not rig.model.requests and editor.prompt(session, "/review-branch main") == "end_turn"


def test_a_command_that_outlives_its_turn_stops_spinning_and_is_updated_when_it_exits(rig, editor):
    rig.model.will(shell("until [ -e go ]; do sleep 0.05; done; echo late; exit 4", yield_time_ms=250))
    editor.prompt(editor.session())
    [shown] = editor.calls()
    assert shown["status"] == "completed" and "background" in json.dumps(shown["content"])
    (rig.workspace / "go").touch()
    editor.until(lambda m: m.get("params", {}).get("update", {}).get("status") == "failed")
    assert "late" in json.dumps(editor.calls()[0]["content"])


def test_only_an_option_that_was_offered_allows_and_a_prefix_holds_for_the_session(rig, launch):
    editor = launch(TERMINALS)
    rig.model.will(*(escalated(f"touch {name}", prefix_rule=["touch"]) for name in "abcde"))
    asked = editor.submit(editor.session("read-only"))
    for reply in (selected("acceptForSession"), {"error": {"code": -32603, "message": "no"}}, {"result": None}):
        editor.write({"id": editor.expect(PERMISSION)["id"], **reply})
    request = editor.expect(PERMISSION)
    assert request["params"]["toolCall"]["content"][0]["content"]["text"] == "May I?"
    [prefix] = [option for option in request["params"]["options"] if "`touch`" in option["name"]]
    editor.write({"id": request["id"], **selected(prefix["optionId"])})
    assert editor.result(asked)["stopReason"] == "end_turn"
    assert sorted(path.name for path in rig.workspace.iterdir()) == ["d", "e"]
    assert [shown["status"] for shown in editor.calls()] == ["failed"] * 3 + ["completed"] * 2
    rig.model.will(escalated("touch f"))
    editor.submit(editor.session("read-only"))
    assert editor.expect(PERMISSION) and not list(rig.home.glob("rules/*"))


def test_a_question_that_a_cancel_made_pointless_is_withdrawn(rig, editor):
    rig.model.will(escalated("touch made"))
    asked, request = editor.submit(session := editor.session("read-only")), editor.expect(PERMISSION)
    editor.cancel(session)
    assert editor.result(asked)["stopReason"] == "cancelled"
    assert editor.expect("$/cancel_request")["params"] == {"requestId": request["id"]}
    editor.choose(request, "allow_once")
    assert editor.prompt(session) == "end_turn" and not (rig.workspace / "made").exists()


def test_an_mcp_servers_form_goes_only_to_an_editor_that_shows_forms(rig, launch):
    plain, able = launch(), launch({"elicitation": {"form": {}}})
    rig.model.will(use("ask"))
    plain.prompt(plain.session("read-only", mcpServers=[tiny(rig)]))
    assert "decline" in told(rig)
    rig.model.will(use("ask"), use("change"))
    asked = able.submit(able.session("read-only", mcpServers=[tiny(rig)]))
    form = able.expect("elicitation/create")
    able.write({"id": form["id"], "result": {"action": "accept", "content": {"colour": "teal"}}})
    request = able.expect(PERMISSION)
    assert request["params"]["toolCall"]["title"] == "tiny: change" and "teal" in told(rig)
    able.write({"id": request["id"], **CANCELLED})
    assert able.result(asked)["stopReason"] == "cancelled"


def test_a_sub_agent_shows_only_what_it_asks_and_ends_with_its_session(rig, editor):
    child = [shell("true"), escalated("touch made"), say("CHILD-TEXT", threading.Event())]
    parent = [response(function("spawn_agent", {"message": "HELP"}, namespace="multi_agent_v1")), say("Sent.")]
    session = editor.session("read-only")
    rig.model.default = lambda body: (parent if b"PARENT" in body else child).pop(0)
    assert editor.prompt(session, "PARENT") == "end_turn"
    request = editor.expect(PERMISSION)
    assert request["params"]["sessionId"] == session
    editor.choose(request, "allow_once")
    editor.until(lambda m: "touch made" in json.dumps(m) and '"completed"' in json.dumps(m))
    editor.ask("session/close", sessionId=session)
    assert [(shown["kind"], shown["status"]) for shown in editor.calls()] == [
        ("other", "completed"),
        ("execute", "completed"),
    ]
    assert editor.said() == "Sent." and (rig.workspace / "made").exists()
    assert rig.start().ask("thread/resume", threadId=session)


def test_a_cancel_stops_the_sub_agents_too(rig, editor):
    child = shell("echo $$ > tmp; mv tmp pid; exec sleep 40", yield_time_ms=30_000)
    play(rig, PARENT=[spawn("CHILD"), wait], CHILD=[child])
    asked = editor.submit(session := editor.session(), "PARENT")
    assert soon((rig.workspace / "pid").exists, 20)
    editor.cancel(session)
    assert editor.result(asked)["stopReason"] == "cancelled"
    assert soon(lambda: not running(int((rig.workspace / "pid").read_text())), 20)
    play(rig, AGAIN=[spawn("SECOND"), wait_for_newest], SECOND=[shell("touch made")])
    assert editor.prompt(session, "AGAIN") == "end_turn" and (rig.workspace / "made").exists()


def test_an_editor_that_takes_no_notices_reads_warnings_among_the_messages_of_a_prompt(rig, launch):
    editor = launch({}, "-c", "model_providers.scripted.stream_max_retries=1")
    broken = {"name": "broken", "command": "/no/![such](x)/program", "args": [], "env": []}
    session = editor.session(mcpServers=[broken])
    assert editor.said() == ""
    rig.model.will(message("The ans")[:-1], say("The answer."))
    editor.prompt(session)
    failed, half, retried, whole = filter(None, editor.said().split("\n"))
    assert failed.startswith("> **Warning:** ") and "broken" in failed and "![" not in failed
    assert retried.startswith("> **Warning:** ") and "1/1" in retried
    assert (half, whole) == ("The ans", "The answer.")


def test_a_slash_after_a_mention_in_a_sentence_is_text_and_context_after_a_command_is_no_argument(rig, editor):
    link = {"type": "resource_link", "name": "a.py", "uri": "file:///a.py"}
    editor.prompt(session := editor.session(), [*text("What would "), link, *text(" /undo do?")])
    assert "/undo do?" in rig.model.saw()
    editor.prompt(session, [link, *text("/undo"), link])
    assert len(rig.model.requests) == 1 and "nothing to undo" in editor.said()
