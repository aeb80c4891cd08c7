"""Each event's payload and powers."""

import json
import sys
from pathlib import Path

import pytest

from tests.harness import tiny_mcp
from tests.harness.hooking import RECORD, hook, install, payloads, prints, runs, specific
from tests.harness.rig import call, response, say, text
from tests.harness.steps import (
    compact,
    finished,
    function,
    hold,
    item_event,
    patch,
    prompts,
    restart,
    resumed,
    shell,
    soon,
    talk,
    told,
)

STOP = prints(**{"continue": False})
WAIT = "touch waiting; until [ -e go ]; do sleep 0.02; done"


def test_model_requests_are_bracketed_and_tools_wait_for_the_closing_hook(rig):
    closing = RECORD + "; ls ran >> early 2> /dev/null; true"
    client = install(rig, PreModelRequest=[hook(RECORD)], PostModelRequest=[hook(closing)])
    rig.model.will(shell("touch ran"), 400)
    client.turn(client.thread(), "hi")
    assert [p.get("status") for p in payloads(rig)] == [None, "completed", None, "failed"]
    _, completed, _, failed = payloads(rig)
    assert completed["token_usage"]["total_tokens"] == 10 and "permission_mode" not in completed
    assert failed["error"] and (rig.workspace / "early").read_text() == "ran\n"


def test_session_start_names_why_the_context_is_new(rig):
    client = install(rig, SessionStart=[hook(RECORD)])
    thread = client.thread()
    for prompt in ("one", "two"):
        client.turn(thread, prompt)
    compact(client, thread)
    client.turn(thread, "three")
    client.turn(client.ask("thread/fork", threadId=thread)["thread"]["id"], "forked")
    client.close()
    client = resumed(rig, thread)
    client.turn(thread, "four")
    client.turn(client.thread(sessionStartSource="clear"), "cleared")
    assert [p["source"] for p in payloads(rig)] == ["startup", "compact", "fork", "resume", "clear"]


def test_a_session_start_hook_that_stops_drops_the_prompt_for_good(rig):
    client = install(rig, SessionStart=[hook(STOP, "startup")])
    thread = client.thread()
    assert client.turn(thread, "dropped")["status"] == "completed" and not rig.model.requests
    client.kill()
    client = resumed(rig, thread)
    client.turn(thread, "kept")
    assert prompts(client.turns(thread)) == ["kept"] and "dropped" not in rig.model.saw()


def test_a_prompt_that_waits_for_a_session_start_hook_survives_a_kill(rig):
    client = install(rig, SessionStart=[hook(WAIT, "startup")])
    thread = client.thread()
    client.begin(thread, "accepted")
    client.kill()
    assert prompts(resumed(rig, thread).turns(thread)) == ["accepted"]


def test_a_steer_is_screened_too(rig):
    client = install(rig, UserPromptSubmit=[hook("grep -q SECRET || exit 0; echo no >&2; exit 2")])
    thread = client.ask("thread/start")["thread"]
    turn, _ = hold(rig, client, thread["id"])
    client.ask("turn/steer", threadId=thread["id"], expectedTurnId=turn, input=text("SECRET"))
    assert client.finish(turn)["status"] == "completed"
    assert prompts(client.turns(thread["id"])) == ["slow"] and "SECRET" not in Path(thread["path"]).read_text()


def test_an_interrupt_ends_a_hook_and_says_that_its_prompt_was_dropped(rig):
    client = install(rig, UserPromptSubmit=[hook(WAIT)], Interrupt=[hook(prints(systemMessage="stopped"), timeout=3)])
    thread = client.thread()
    turn = client.begin(thread, "unscreened")["id"]
    assert soon((rig.workspace / "waiting").exists, rig.timeout)
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    assert client.finish(turn)["status"] == "interrupted"
    assert [(run["eventName"], run["status"]) for run in runs(client)] == [
        ("userPromptSubmit", "failed"),
        ("interrupt", "completed"),
    ]
    assert "dropped" in client.events("warning")[0]["message"] and prompts(client.turns(thread)) == []


@pytest.mark.parametrize(("event", "compacted"), [("PreCompact", False), ("PostCompact", True)])
def test_a_compaction_hook_that_stops_interrupts_the_turn(rig, event, compacted):
    client = install(rig, **{event: [hook(STOP, "manual")]})
    thread = client.thread()
    rig.model.will(say("OLD-ANSWER"))
    client.turn(thread, "hi")
    assert compact(client, thread)["status"] == "interrupted"
    client.turn(thread, "next")
    assert ("OLD-ANSWER" not in rig.model.saw()) == compacted


def test_stop_hooks_that_never_relent_end_the_turn_with_a_warning(rig):
    client = install(rig, Stop=[hook("echo '<again>' >&2; exit 2")])
    assert client.turn(client.thread(), "hi")["status"] == "completed"
    assert len(rig.model.requests) == 26 and "25" in client.events("warning")[0]["message"]
    assert "&lt;again&gt;</hook_prompt>" in rig.model.saw()


def test_stopping_outranks_blocking(rig):
    client = install(rig, Stop=[hook(prints(decision="block", reason="more")), hook(STOP)])
    client.turn(client.thread(), "hi")
    assert len(rig.model.requests) == 1


def test_a_command_that_yields_is_reported_when_it_ends_under_its_first_id(rig):
    client = install(rig, PreToolUse=[hook(RECORD)], PostToolUse=[hook(RECORD)])
    thread = client.thread()
    rig.model.will(shell("read line; echo got-$line", tty=True, login=False, yield_time_ms=250))
    client.turn(thread, "start")
    [terminal] = client.ask("thread/backgroundTerminals/list", threadId=thread)["data"]
    rig.model.will(call("write_stdin", session_id=int(terminal["processId"]), chars="it\n", yield_time_ms=30_000))
    client.turn(thread, "type")
    before, after = payloads(rig)
    assert (after["tool_use_id"], after["tool_input"]) == (before["tool_use_id"], before["tool_input"])
    assert "got-it" in after["tool_response"]


def test_a_patch_is_matched_by_its_aliases_and_context_precedes_its_output(rig):
    client = install(rig, PostToolUse=[hook(specific("PostToolUse", additionalContext="NOTE"), "Edit|Write")])
    rig.model.will(patch("*** Add File: a", "+x"))
    client.turn(client.thread(), "go")
    kinds = [item.get("role", item["type"]) for item in rig.model.requests[-1]["input"][-3:]]
    assert kinds == ["custom_tool_call", "developer", "custom_tool_call_output"]


def test_a_rewritten_command_is_the_one_that_is_judged(rig):
    rewrite = specific("PreToolUse", permissionDecision="allow", updatedInput={"command": "rm -rf keep"})
    client = install(rig, PreToolUse=[hook(rewrite)])
    (rig.workspace / "keep").touch()
    rig.model.will(shell("true"))
    client.turn(client.thread(), "go")
    assert "Refused" in told(rig) and (rig.workspace / "keep").exists()


def test_one_denial_outweighs_any_approval(rig):
    allow, deny = (specific("PermissionRequest", decision={"behavior": b, "message": b}) for b in ("allow", "deny"))
    client = install(rig, PermissionRequest=[hook(allow), hook(deny), hook(RECORD)])
    rig.model.will(shell("touch ran", sandbox_permissions="require_escalated", justification="why"))
    client.turn(client.thread(approvalPolicy="on-request", sandbox="read-only"), "go")
    assert [item["status"] for item in finished(client, "commandExecution")] == ["declined"]
    assert payloads(rig)[0]["tool_input"] == {"command": "touch ran", "description": "why"}


def test_a_sub_agent_has_hooks_of_its_own_in_the_same_session(rig):
    client = install(rig, **{event: [hook(RECORD)] for event in ("SubagentStart", "SubagentStop")})
    rig.model.will(response(function("spawn_agent", {"message": "count"}, namespace="multi_agent_v1")))
    parent = client.thread()
    client.begin(parent, "delegate")
    done = client.until(lambda m: m.get("method") == "turn/completed" and m["params"]["threadId"] != parent)
    start, stop = payloads(rig)
    assert {(p["session_id"], p["agent_id"], p["agent_type"]) for p in (start, stop)} == {
        (parent, done["params"]["threadId"], "default")
    }
    assert (start["hook_event_name"], stop["last_assistant_message"]) == ("SubagentStart", "ok")


def test_archiving_ends_the_session(rig):
    client = install(rig, SessionEnd=[hook(RECORD, timeout=3)])
    thread = client.thread()
    client.turn(thread, "hi")
    client.ask("thread/archive", threadId=thread)
    restart(rig, client)
    [ended] = payloads(rig)
    assert set(ended) == {"session_id", "transcript_path", "cwd", "hook_event_name", "reason"}


def test_an_mcp_tool_can_be_a_hook(rig):
    args = json.dumps([tiny_mcp.__file__, str(rig.root / "mcp.log")])
    rig.configure(tables=f'[mcp_servers.tiny]\ncommand = "{sys.executable}"\nargs = {args}\nrequired = true')
    handlers = [
        {"type": "mcp_tool", "server": "tiny", "tool": "echo", "input": {"value": v}} for v in ("<${prompt}>", "${no}")
    ]
    client = install(rig, UserPromptSubmit=[{"hooks": handlers}])
    client.turn(client.thread(), "hi")
    assert "echo:<hi>" in rig.model.saw() and [run["status"] for run in runs(client)] == ["completed", "failed"]


def test_a_hook_that_floods_or_dies_is_a_failed_run_and_the_turn_goes_on(rig):
    client = install(rig, UserPromptSubmit=[hook("yes"), hook("kill -KILL $$"), hook(r"printf '\357\273\277{}'")])
    assert client.turn(client.thread(), "x" * 500_000)["items"][0]["text"] == "ok"
    assert [run["status"] for run in runs(client)] == ["failed", "failed", "completed"]


def test_an_interrupted_request_is_reported_as_cancelled(rig):
    client = install(rig, PostModelRequest=[hook(RECORD)])
    thread = client.thread()
    turn, _ = hold(rig, client, thread)
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    client.finish(turn)
    assert [payload["status"] for payload in payloads(rig)] == ["cancelled"]


def test_a_session_start_hook_that_stops_drops_no_injected_item(rig):
    client = install(rig, SessionStart=[hook(f"{WAIT}; {STOP}")])
    thread = client.thread()
    turn = client.begin(thread, "dropped")["id"]
    note = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "NOTE"}]}
    client.ask("thread/inject_items", threadId=thread, items=[note])
    (rig.workspace / "go").touch()
    client.finish(turn)
    client.turn(thread, "next")
    assert "NOTE" in rig.model.saw() and "dropped" not in rig.model.saw()


def test_a_steer_that_waits_for_its_hook_outlasts_an_interrupt_unless_the_hook_blocks_it(rig):
    client = install(rig, UserPromptSubmit=[hook("! grep -q secret || { echo no >&2; exit 2; }")])
    rig.model.will(shell("sleep 600"))
    turn = client.begin(thread := client.thread(), "first")["id"]
    item_event(client, "item/started", "commandExecution")
    for steer in ("secret", "harmless"):
        client.ask("turn/steer", threadId=thread, expectedTurnId=turn, input=text(steer))
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    client.finish(turn)
    assert prompts(client.turns(thread)) == ["first", "harmless"]


def test_session_start_hears_of_every_reason_for_a_new_context(rig):
    thread, (first,) = talk(client := install(rig, SessionStart=[hook(RECORD)]), "one")
    client.ask("thread/revert", threadId=thread, beforeTurnId=first)
    client.turn(thread, "again")
    client.close()
    compact(client := resumed(rig, thread), thread)
    client.turn(thread, "two")
    assert [payload["source"] for payload in payloads(rig)] == ["startup", "resume", "resume", "compact"]


def test_a_post_tool_use_hook_that_stops_gives_the_model_its_reason_and_the_user_its_stop_reason(rig):
    answer = {"hookEventName": "PostToolUse", "updatedMCPToolOutput": None}
    printing = prints(**{"continue": False}, reason="For the model", stopReason="For you", hookSpecificOutput=answer)
    rig.model.will(shell("true"))
    talk(client := install(rig, PostToolUse=[hook(printing)]), "go")
    assert (told(rig), runs(client)[0]["entries"]) == ("For the model", [{"kind": "stop", "text": "For you"}])
