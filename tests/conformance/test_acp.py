"""`acp`: the Agent Client Protocol, version 1, as an editor speaks it."""

import json
import os
import sys
import threading
import time
import uuid

import psutil
import pytest

from tests.harness import tiny_mcp
from tests.harness.editor import CANCELLED, PERMISSION, TERMINALS, current, editors, error_of
from tests.harness.rig import call, items, message, output, response, say, text
from tests.harness.steps import PATCHING_MODEL, function, outputs, patch, running, shell, soon, told
from tests.harness.tools import escalated
from tests.harness.vendors import chat, table

pytestmark = pytest.mark.skipif(os.environ.get("SERVER") == "reference", reason="the reference has no such command")


@pytest.fixture
def launch(rig):
    with editors(rig) as start:
        yield start


@pytest.fixture
def editor(launch):
    return launch()


def test_the_agent_says_what_it_can_do_and_lists_its_commands_only_after_the_session_exists(editor):
    about, can = editor.about, editor.about["agentCapabilities"]
    assert about["protocolVersion"] == 1 and about["agentInfo"]["name"] and about["authMethods"]
    assert can["loadSession"] and can["mcpCapabilities"]["http"]
    assert can["promptCapabilities"]["image"] and can["promptCapabilities"]["embeddedContext"]
    served = {"list", "resume", "fork", "close", "delete", "title", "additionalDirectories"}
    assert served <= {name for name, value in can["sessionCapabilities"].items() if value is not None}
    session = editor.open("new")["sessionId"]
    assert not editor.events("session/update"), "editors drop updates for a session that they do not know yet"
    commands = {command["name"] for command in editor.update("available_commands_update")["availableCommands"]}
    assert {"compact", "review", "review-branch", "review-commit", "status"} <= commands
    assert editor.events("session/update")[0]["sessionId"] == session


def test_bad_requests_get_the_standard_codes_and_the_agent_goes_on(editor):
    session = editor.session()
    editor.write(b"{broken\n")
    editor.write({"method": "_editor/unknown", "params": {}})
    editor.cancel(session)
    assert editor.until(lambda m: "error" in m)["error"]["code"] == -32700
    assert error_of(editor.ask, "session/unknown").code == -32601
    assert error_of(editor.open, "new", cwd="relative").code == -32602
    assert error_of(editor.ask, "session/set_mode", sessionId=session, modeId="unknown").code == -32602
    assert error_of(editor.prompt, str(uuid.uuid4())).code == -32002
    assert editor.prompt(session) == "end_turn"


def test_thoughts_text_plan_and_usage_all_arrive_before_the_prompt_is_answered(rig, editor):
    gate = threading.Event()
    thought = output({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hmm."}]})
    steps = [{"step": "Look", "status": "completed"}, {"step": "Fix", "status": "in_progress"}]
    rig.model.will(call("update_plan", plan=steps), response(thought, *message("Déjà ", gate, "vu."), tokens=25))
    asked = editor.submit(editor.session())
    assert editor.update("agent_message_chunk")["content"] == {"type": "text", "text": "Déjà "}
    gate.set()
    assert editor.result(asked)["stopReason"] == "end_turn"
    assert (editor.said(), editor.said("agent_thought_chunk")) == ("Déjà vu.", "Hmm.")
    assert len({chunk["messageId"] for chunk in editor.updates("agent_message_chunk")}) == 1
    [plan], usage = editor.updates("plan"), editor.updates("usage_update")[-1]
    assert [{"step": entry["content"], "status": entry["status"]} for entry in plan["entries"]] == steps
    assert usage["used"] == 25 < usage["size"] and not editor.updates("user_message_chunk")


def test_a_command_runs_in_the_sessions_folder_and_streams_to_an_editor_that_shows_terminals(rig, launch):
    editor = launch(TERMINALS)
    rig.model.will(shell("sleep 1; pwd; sleep 0.3; echo second; exit 3"))
    editor.prompt(editor.session())
    [shown] = editor.calls()
    assert (shown["kind"], shown["status"]) == ("execute", "failed") and "echo second" in shown["title"]
    assert shown["content"] == [{"type": "terminal", "terminalId": shown["toolCallId"]}]
    metas = [update.get("_meta") or {} for update in editor.updates("tool_call", "tool_call_update")]
    assert metas[0]["terminal_info"]["terminal_id"] == shown["toolCallId"]
    streamed = "".join(meta["terminal_output"]["data"] for meta in metas if "terminal_output" in meta)
    assert streamed == f"{rig.workspace}\nsecond\n" and metas[-1]["terminal_exit"]["exit_code"] == 3


def test_a_command_and_a_patch_wait_for_permission_and_the_patch_shows_as_diffs(rig, editor):
    (rig.workspace / "old").write_text("before\n")
    edit = patch("*** Add File: new", "+fresh", "*** Update File: old", "@@", "-before", "+after")
    rig.model.will(escalated("touch made"), edit)
    asked = editor.submit(editor.session("read-only"))
    for name in ("made", "new"):
        request = editor.expect(PERMISSION)
        assert request["params"]["toolCall"]["toolCallId"] == editor.calls()[-1]["toolCallId"]
        assert {"allow_once", "allow_always", "reject_once"} <= {o["kind"] for o in request["params"]["options"]}
        assert not (rig.workspace / name).exists()
        editor.choose(request, "allow_once")
    assert editor.result(asked)["stopReason"] == "end_turn"
    assert (rig.workspace / "made").exists() and (rig.workspace / "old").read_text() == "after\n"
    command, edited = editor.calls()
    assert (command["status"], edited["status"], edited["kind"]) == ("completed", "completed", "edit")
    diffs = [(diff["path"], diff.get("oldText"), diff["newText"]) for diff in edited["content"]]
    assert diffs == [(str(rig.workspace / "new"), None, "fresh\n"), (str(rig.workspace / "old"), "before\n", "after\n")]


def test_cancel_ends_one_sessions_turn_and_neither_its_next_nor_its_neighbours(rig, editor):
    gate = threading.Event()
    first, second = editor.session("read-only"), editor.session()
    rig.model.will(say("slow ", gate, "and steady"), escalated("touch made"), say("again"))
    slow = editor.submit(second)
    editor.update("agent_message_chunk")
    asked, request = editor.submit(first), editor.expect(PERMISSION)
    editor.cancel(first)
    editor.write({"id": request["id"], **CANCELLED})
    assert editor.result(asked)["stopReason"] == "cancelled" and not (rig.workspace / "made").exists()
    assert editor.prompt(first) == "end_turn" and editor.said(session=first).endswith("again")
    gate.set()
    assert editor.result(slow)["stopReason"] == "end_turn" and editor.said(session=second) == "slow and steady"
    rig.model.default = lambda body: say("never ", threading.Event(), "finished")
    asked = editor.submit(first)
    editor.cancel(first)  # Before the turn can have started.
    assert editor.result(asked)["stopReason"] == "cancelled"


def test_mode_model_and_effort_are_options_that_hold_for_the_next_prompt(rig, editor):
    (extra := rig.root / "extra").mkdir()
    opened = editor.open("new", additionalDirectories=[str(extra)])
    session, options = opened["sessionId"], {option["category"]: option for option in opened["configOptions"]}
    modes = [mode["id"] for mode in opened["modes"]["availableModes"]]
    assert modes == [choice["value"] for choice in options["mode"]["options"]]
    assert modes == ["read-only", "workspace-write", "agent", "agent-full-access"]
    assert (options["model"]["currentValue"], options["thought_level"]["id"]) == (PATCHING_MODEL, "reasoning_effort")
    other = next(choice["value"] for choice in options["model"]["options"] if choice["value"] != PATCHING_MODEL)

    def choose(**wanted):
        for name, value in wanted.items():
            result = editor.ask("session/set_config_option", sessionId=session, configId=name, value=value)
        assert wanted.items() <= current(result).items()
        editor.prompt(session)
        return rig.model.requests[-1]

    rig.model.will(shell("touch inside ../extra/added ../outside"))
    assert choose(mode="workspace-write", reasoning_effort="high")["reasoning"]["effort"] == "high"
    assert (rig.workspace / "inside").exists() and (extra / "added").exists() and not (rig.root / "outside").exists()
    assert choose(model=other)["model"] == other


def test_slash_commands_are_carried_out_rather_than_sent_to_the_model(rig, editor):
    session = editor.session()
    assert editor.prompt(session, "/status") == "end_turn" and PATCHING_MODEL in editor.said()
    assert not rig.model.requests
    rig.model.will(say("LONG-ANSWER"), say("THE-SUMMARY"), say("THE-VERDICT"))
    for prompt in ("EARLIER", "/compact", "/review Check the loop"):
        assert editor.prompt(session, prompt) == "end_turn"
    assert "Check the loop" in rig.model.saw() and "EARLIER" not in rig.model.saw()
    assert editor.said().count("THE-VERDICT") == 1
    editor.prompt(session)
    assert "THE-SUMMARY" in rig.model.saw() and "LONG-ANSWER" not in rig.model.saw()


def test_the_editors_mcp_server_serves_the_first_prompt_and_is_not_written_to_the_config(rig, editor):
    args = [tiny_mcp.__file__, str(rig.root / "mcp.log")]
    server = {"name": "tiny", "command": sys.executable, "args": args, "env": [{"name": "GIVEN", "value": "handed-on"}]}
    uses = [("getenv", "GIVEN"), ("change", "it")]
    rig.model.will(*(response(function(tool, {"value": value}, namespace="mcp__tiny")) for tool, value in uses))
    asked = editor.submit(editor.session("workspace-write", mcpServers=[server]))
    editor.choose(editor.expect(PERMISSION), "allow_once")
    editor.result(asked)
    assert "handed-on" in rig.model.saw() and "change:it" in told(rig)
    [read] = [shown for shown in editor.calls() if "getenv" in shown["title"]]
    assert read["status"] == "completed" and "handed-on" in json.dumps(read)
    assert "tiny" not in (rig.home / "config.toml").read_text()


def test_load_replays_the_conversation_before_it_answers_and_resume_replays_nothing(rig, launch):
    first = launch()
    rig.model.will(shell("echo ran"), say("first ", "answer"))
    first.prompt(session := first.session(), "FIRST-QUESTION")
    first.close()
    second, visible = launch(), ("user_message_chunk", "tool_call", "agent_message_chunk")
    assert second.open("load", sessionId=session)["configOptions"]
    assert tuple(update["sessionUpdate"] for update in second.updates(*visible)) == visible
    assert (second.said("user_message_chunk"), second.said()) == ("FIRST-QUESTION", "first answer")
    [live], [replayed] = first.calls(), second.calls()
    assert (replayed["toolCallId"], replayed["title"]) == (live["toolCallId"], live["title"])
    assert replayed["status"] == "completed"
    second.close()
    third = launch()
    third.open("resume", sessionId=session)
    assert not third.updates(*visible)
    assert third.prompt(session) == "end_turn" and "first answer" in rig.model.saw()


def test_sessions_are_threads_that_can_be_listed_named_forked_closed_and_deleted(rig, editor):
    client = rig.start()
    client.turn(thread := client.thread(cwd=str(rig.workspace)), "FROM-A-THREAD")
    client.close()
    [listed] = editor.ask("session/list", cwd=str(rig.workspace))["sessions"]
    assert (listed["sessionId"], listed["cwd"], listed["title"]) == (thread, str(rig.workspace), "FROM-A-THREAD")
    assert editor.ask("session/list", cwd=str(rig.home))["sessions"] == []
    fork = editor.open("fork", sessionId=thread)["sessionId"]
    assert editor.prompt(fork, "IN-THE-FORK") == "end_turn" and "FROM-A-THREAD" in rig.model.saw()
    editor.ask("session/set_title", sessionId=fork, title="Named")
    editor.ask("session/close", sessionId=fork)
    editor.ask("session/delete", sessionId=thread)
    assert [(s["sessionId"], s["title"]) for s in editor.ask("session/list")["sessions"]] == [(fork, "Named")]
    client = rig.start()
    assert [found["id"] for found in client.ask("thread/list")["data"]] == [fork]
    assert len(list(items(client.turns(fork), "userMessage"))) == 2


def test_when_the_editor_goes_away_the_agent_and_its_command_end(rig, editor):
    rig.model.will(shell("echo $$ > tmp; mv tmp pid; exec sleep 40", yield_time_ms=30_000))
    editor.submit(editor.session())
    assert soon((rig.workspace / "pid").exists, 20)
    editor.process.stdin.close()
    assert editor.process.wait(10) == 0
    assert soon(lambda: not running(int((rig.workspace / "pid").read_text())), 20)


def test_a_new_session_starts_in_the_configured_mode(rig, editor):
    opened = editor.open("new")
    assert opened["modes"]["currentModeId"] == current(opened)["mode"] == "agent-full-access"
    rig.model.will(shell("touch ../outside"))
    editor.prompt(opened["sessionId"])
    assert (rig.root / "outside").exists()


def test_an_editor_without_terminals_gets_a_commands_output_as_text(rig, editor):
    rig.model.will(shell("echo $((6 * 7000))"))
    editor.prompt(editor.session())
    [shown] = editor.calls()
    assert [part["type"] for part in shown["content"]] == ["content"]
    assert "42000" in shown["content"][0]["content"]["text"]


def test_a_permission_request_holds_the_diff_and_after_a_no_the_model_carries_on(rig, editor):
    rig.model.will(patch("*** Add File: new", "+fresh"), say("Then I will not."))
    asked, request = editor.submit(editor.session("read-only")), editor.expect(PERMISSION)
    editor.choose(request, "reject_once")
    assert editor.result(asked)["stopReason"] == "end_turn" and len(outputs(rig.model.requests[-1])) == 1
    assert [shown["status"] for shown in editor.calls()] == ["failed"] and not (rig.workspace / "new").exists()
    about = request["params"]["toolCall"]
    assert "new" in about["title"] and [diff["newText"] for diff in about["content"]] == ["fresh\n"]


def test_a_failed_turn_is_an_error_and_not_an_answer(rig, editor):
    session = editor.session()
    rig.model.will(401, 400)
    assert error_of(editor.prompt, session).code == -32000
    assert error_of(editor.prompt, session).code == -32603 and editor.said() == ""
    assert editor.prompt(session) == "end_turn"


def test_cancel_ends_the_running_command_and_its_tool_call(rig, editor):
    rig.model.will(shell("echo $$ > tmp; mv tmp pid; exec sleep 40", yield_time_ms=30_000))
    asked = editor.submit(session := editor.session())
    editor.update("tool_call")
    assert soon((rig.workspace / "pid").exists, 20)
    editor.cancel(session)
    assert editor.result(asked)["stopReason"] == "cancelled"
    assert [shown["status"] for shown in editor.calls()] == ["failed"]
    assert soon(lambda: not running(int((rig.workspace / "pid").read_text())), 20)


def test_after_a_kill_load_shows_the_half_answer_and_restores_the_mode(rig, launch):
    first = launch()
    rig.model.will(say("half ", 1.5, "an answer", threading.Event(), " and the rest"))
    first.submit(session := first.session("read-only"), "QUESTION")
    for _ in range(2):
        first.update("agent_message_chunk")
    time.sleep(1.5)  # Streamed text is stored once a second.
    for process in [psutil.Process(first.process.pid), *psutil.Process(first.process.pid).children(recursive=True)]:
        process.kill()
    second = launch()
    loaded = second.open("load", sessionId=session)
    assert second.said("user_message_chunk") == "QUESTION" and second.said().startswith("half ")
    assert current(loaded)["mode"] == "read-only"


def test_a_slash_command_works_after_context_that_the_editor_put_first(rig, editor):
    """An editor that watches a buffer sends its changes ahead of what was typed, so after every edit of that file."""
    rig.model.will(shell("echo edited > code.py"))
    editor.prompt(session := editor.session("workspace-write"), "Edit it.")
    assert (rig.workspace / "code.py").exists()
    editor.prompt(session, [*text('<attachment filepath="code.py">+edited</attachment>'), *text("/undo")])
    assert "/undo" not in rig.model.saw(), "the command went to the model as text"
    assert not (rig.workspace / "code.py").exists()


def test_an_editor_hears_of_the_output_limit_as_a_stop_reason(rig, launch, serve):
    server = serve(lambda *request: chat({"content": "The first half"}, finish="length"))
    rig.configure(tables=table(server, "chat"))
    editor = launch({}, "-c", "model_provider=vendor")
    assert editor.prompt(editor.session()) == "max_tokens"
    assert "The first half" in editor.said()


@pytest.mark.parametrize("verb", ["load", "resume"])
def test_a_session_with_no_prompt_yet_survives_a_reload_of_the_agent(launch, verb):
    first = launch()
    session = first.session("read-only")
    first.kill()
    second = launch()
    assert second.ask("session/list")["sessions"] == []
    assert current(second.open(verb, sessionId=session))["mode"] == "read-only"
    assert second.prompt(session) == "end_turn"


@pytest.mark.parametrize("which", ["closed before its first prompt", "deleted already", "never made"])
def test_acp_deletes_a_session_that_has_nothing_stored(editor, which):
    session = editor.open("new")["sessionId"]
    if which == "deleted already":
        editor.prompt(session)
    editor.ask("session/delete" if which == "deleted already" else "session/close", sessionId=session)
    assert editor.ask("session/delete", sessionId=str(uuid.uuid4()) if which == "never made" else session) == {}


def test_a_cancel_is_heard_behind_many_waiting_prompts(rig, editor):
    rig.model.default = lambda body: say("working", threading.Event())
    running = editor.submit(session := editor.session())
    editor.update("agent_message_chunk")
    waiting = [editor.submit(session, "x") for _ in range(1100)]
    editor.cancel(session)
    assert editor.result(running)["stopReason"] == "cancelled"
    assert editor.result(waiting[0])["stopReason"] == "cancelled"
    assert "waiting already" in error_of(editor.result, waiting[600]).message


def test_the_question_in_an_editor_says_that_the_command_would_leave_the_sandbox(rig, editor):
    rig.model.will(escalated("echo hello"))
    editor.submit(editor.session("workspace-write"))
    assert "sandbox" in json.dumps(editor.expect(PERMISSION)["params"]["toolCall"]["content"]).lower()


def test_an_editor_with_one_key_for_each_kind_of_answer_saves_no_rule_by_accident(rig, editor):
    """Such an editor shows two answers of one kind under the same label, and its key takes the last."""
    rig.model.will(escalated("echo hello", prefix_rule=["echo"]))
    prompt = editor.submit(editor.session("workspace-write"))
    question = editor.expect(PERMISSION)
    assert [option["kind"] for option in question["params"]["options"]] == ["allow_once", "allow_always", "reject_once"]
    editor.choose(question, "allow_always")
    editor.result(prompt)
    assert "hello" in told(rig) and not list(rig.home.glob("rules/*"))
