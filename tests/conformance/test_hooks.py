"""Hooks: discovery, trust, control, background runs and oversized output."""

import json
import threading
import time
from pathlib import Path

import pytest

from tests.harness.hooking import RECORD, declare, hook, install, lines, listed, prints, runs, specific, trust
from tests.harness.rig import call, items, say
from tests.harness.steps import soon

ASYNC = {"async": True}
GATE = "until [ -e go ]; do [ -d ../home ] || exit; sleep 0.05; done; "


def conversation(rig, *texts, index=-1):
    """(role, text) for each of the texts that is a whole message part in a request, in order."""
    messages = [item for item in rig.model.requests[index]["input"] if "role" in item]
    return [(m["role"], part["text"]) for m in messages for part in m["content"] if part.get("text") in texts]


def tool_output(rig):
    return json.dumps([i["output"] for i in rig.model.requests[-1]["input"] if i["type"] == "function_call_output"])


def eventually(condition):
    assert soon(condition, 10), "the condition never held"


def ended(pid_file):
    try:
        return Path(f"/proc/{lines(pid_file)[0]}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def release(rig):
    """Let a gated background hook finish. Nothing on the wire says when the server has its result."""
    eventually(lambda: lines(rig.workspace / "pid"))
    (rig.workspace / "go").touch()
    eventually(lambda: ended(rig.workspace / "pid"))
    time.sleep(0.5)


@pytest.fixture
def spills(rig, monkeypatch):
    """Where servers started from now on save oversized hook output."""
    (rig.root / "tmp").mkdir()
    monkeypatch.setattr(type(rig), "env", {**rig.env, "TMPDIR": str(rig.root / "tmp")})
    return rig.root / "tmp" / "hook_outputs"


def test_a_hook_runs_only_while_its_current_definition_is_trusted(rig, client):
    def status_and_runs():
        client.turn(client.thread(), "hi")
        return listed(client)[0]["trustStatus"], lines(rig.workspace / "ran")

    declare(rig.home, Stop=[hook("echo first >> ran")])
    assert status_and_runs() == ("untrusted", [])
    trust(client)
    assert status_and_runs() == ("trusted", ["first"])
    declare(rig.home, Stop=[hook("echo edited >> ran")])
    assert status_and_runs() == ("modified", ["first"])


def test_trust_granted_in_the_reference_carries_over(rig, reference):
    rig.configure(tables='[[hooks.Stop]]\nmatcher = "ignored"\nhooks = [{ type = "command", command = "true" }]')
    declare(
        rig.home,
        PreToolUse=[hook('echo "é"', "^Bash$", timeout=5, statusMessage="checking", additionalContextLimit=7, **ASYNC)],
        SessionStart=[hook("true", additionalContextLimit=2500)],
        SessionEnd=[hook("true", timeout=60)],
    )
    granter = rig.start(binary=reference)
    trust(granter)
    granter.close()
    assert [(h["eventName"], h["timeoutSec"], h["trustStatus"]) for h in listed(rig.start())] == [
        ("preToolUse", 5, "trusted"),
        ("sessionStart", 600, "trusted"),
        ("sessionEnd", 3, "trusted"),
        ("stop", 600, "trusted"),
    ]


def test_project_hooks_need_a_trusted_project_and_cannot_trust_themselves(rig):
    cwds = [str(rig.workspace)]
    declare(rig.workspace / ".codex", Stop=[hook("touch ran")])
    assert listed(rig.start(), cwds=cwds) == []
    rig.configure(tables=f'[projects."{rig.workspace}"]\ntrust_level = "trusted"')
    client = rig.start()
    [found] = listed(client, cwds=cwds)
    assert found["source"] == "project"
    state = f'[hooks.state."{found["key"]}"]\ntrusted_hash = "{found["currentHash"]}"'
    (rig.workspace / ".codex" / "config.toml").write_text(state)
    client.turn(client.thread(), "hi")
    assert not (rig.workspace / "ran").exists()
    trust(client)
    client.turn(client.thread(), "hi")
    assert (rig.workspace / "ran").exists()


def test_hooks_are_told_about_each_step_of_a_turn_in_order(rig):
    events = ["SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop"]
    client = install(rig, **{event: [hook(RECORD)] for event in events})
    rig.model.will(call("exec_command", cmd="echo out"), say("bye"))
    thread = client.thread()
    turn = client.turn(thread, "hi")
    seen = [json.loads(line) for line in lines(rig.workspace / "seen") if line]
    assert [s["hook_event_name"] for s in seen] == events
    assert {(s["session_id"], s["cwd"], s["model"]) for s in seen} == {(thread, str(rig.workspace), "scripted")}
    assert {s["turn_id"] for s in seen[1:]} == {turn["id"]}
    start, prompt, before, after, stop = seen
    assert (start["source"], prompt["prompt"]) == ("startup", "hi")
    assert (before["tool_name"], before["tool_input"]) == ("Bash", {"command": "echo out"})
    assert after["tool_use_id"] == before["tool_use_id"] and after["tool_response"].endswith("out\n")
    assert (stop["last_assistant_message"], stop["stop_hook_active"]) == ("bye", False)
    assert [e["run"]["id"] for e in client.events("hook/started")] == [run["id"] for run in runs(client)]
    assert [run["status"] for run in runs(client)] == ["completed"] * 5


def test_plain_matchers_are_exact_names_and_others_are_patterns(rig):
    matchers = ["Bash", "Bas", "Edit|Bash", "^Ba", "as.", "*", "bash", "exec_command"]
    client = install(rig, PreToolUse=[hook(f"echo '{m}' >> ran", m) for m in matchers])
    rig.model.will(call("exec_command", cmd="true"))
    client.turn(client.thread(), "hi")
    assert set(lines(rig.workspace / "ran")) == {"Bash", "Edit|Bash", "^Ba", "as.", "*"}


def test_context_reaches_the_model_in_declared_order_and_warnings_only_the_client(rig):
    client = install(
        rig,
        SessionStart=[hook("echo opening")],
        UserPromptSubmit=[
            hook(GATE + "echo slow"),
            hook("touch go; " + specific("UserPromptSubmit", additionalContext="fast")),
            hook(prints(systemMessage="FOR-THE-USER")),
        ],
    )
    client.turn(client.thread(), "hi")
    assert conversation(rig, "opening", "hi", "slow", "fast") == [
        ("developer", "opening"),
        ("user", "hi"),
        ("developer", "slow"),
        ("developer", "fast"),
    ]
    assert [{"kind": "warning", "text": "FOR-THE-USER"}] in [run["entries"] for run in runs(client)]
    assert "FOR-THE-USER" not in rig.model.saw()


def test_a_blocked_prompt_never_reaches_the_model(rig):
    client = install(rig, UserPromptSubmit=[hook("grep -q FORBIDDEN || exit 0; echo not that >&2; exit 2")])
    thread = client.thread()
    assert client.turn(thread, "FORBIDDEN")["status"] == "completed"
    [run] = runs(client)
    assert (run["status"], run["entries"]) == ("blocked", [{"kind": "feedback", "text": "not that"}])
    client.turn(thread, "fine")
    assert len(rig.model.requests) == 1 and "FORBIDDEN" not in rig.model.saw()


def test_a_denied_command_does_not_run_and_the_model_learns_why(rig):
    deny = specific("PreToolUse", permissionDecision="deny", permissionDecisionReason="NOT-HERE")
    client = install(rig, PreToolUse=[hook(deny)], PostToolUse=[hook("true")])
    rig.model.will(call("exec_command", cmd="touch ran"))
    assert client.turn(client.thread(), "hi")["status"] == "completed"
    assert not (rig.workspace / "ran").exists()
    assert "NOT-HERE" in tool_output(rig)
    assert [(run["eventName"], run["status"]) for run in runs(client)] == [("preToolUse", "blocked")]


def test_hooks_can_rewrite_a_command_and_withhold_its_output(rig):
    rewrite = specific("PreToolUse", permissionDecision="allow", updatedInput={"command": "echo PRIVATE | tee new"})
    client = install(rig, PreToolUse=[hook(rewrite)], PostToolUse=[hook(prints(decision="block", reason="WITHHELD"))])
    rig.model.will(call("exec_command", cmd="touch old"))
    client.turn(client.thread(), "hi")
    assert (rig.workspace / "new").exists() and not (rig.workspace / "old").exists()
    assert "WITHHELD" in tool_output(rig) and "PRIVATE" not in tool_output(rig)


def test_a_permission_hook_can_approve_in_place_of_the_client(rig):
    client = install(rig, PermissionRequest=[hook(specific("PermissionRequest", decision={"behavior": "allow"}))])
    rig.model.will(call("exec_command", cmd="touch ran"))
    client.turn(client.thread(approvalPolicy="untrusted"), "hi")
    assert (rig.workspace / "ran").exists()
    assert [run["eventName"] for run in runs(client)] == ["permissionRequest"]
    assert not client.events("item/commandExecution/requestApproval")


def test_a_stop_hook_can_send_the_model_back_to_work(rig):
    block = prints(decision="block", reason="RUN-THE-TESTS")
    client = install(rig, Stop=[hook(f"grep -Eq '\"stop_hook_active\": ?true' || {block}")])
    thread = client.thread()
    client.turn(thread, "hi")
    assert len(rig.model.requests) == 2 and "RUN-THE-TESTS" in rig.model.saw()
    assert [run["status"] for run in runs(client)] == ["blocked", "completed"]
    [prompt] = items(client.turns(thread), "hookPrompt")
    assert prompt["fragments"] == [{"text": "RUN-THE-TESTS", "hookRunId": runs(client)[0]["id"]}]


def test_broken_hooks_are_reported_and_block_nothing(rig):
    broken = ["exit 1", "exit 2", "echo '{oops'", prints(decision="block"), prints(decision="block", reason="x", odd=1)]
    hung = hook("sleep 30 & echo $! > pid; wait", timeout=1)
    client = install(rig, PreToolUse=[*map(hook, broken), hung])
    rig.model.will(call("exec_command", cmd="touch ran"))
    client.turn(client.thread(), "hi")
    assert [(run["status"], run["entries"][0]["kind"]) for run in runs(client)] == [("failed", "error")] * 6
    assert (rig.workspace / "ran").exists()
    eventually(lambda: ended(rig.workspace / "pid"))


def test_async_hooks_cannot_block_stop_or_rewrite(rig):
    rewrite = specific("PreToolUse", permissionDecision="allow", updatedInput={"command": "touch rewritten"})
    client = install(
        rig,
        UserPromptSubmit=[hook(prints(**{"continue": False}), **ASYNC)],
        PreToolUse=[hook("touch go; echo VETO >&2; exit 2", **ASYNC), hook(rewrite, **ASYNC)],
    )
    rig.model.will(call("exec_command", cmd=GATE + "sleep 0.3; touch ran"))
    assert client.turn(client.thread(), "hi")["status"] == "completed"
    assert (rig.workspace / "ran").exists() and not (rig.workspace / "rewritten").exists()
    assert len(rig.model.requests) == 2 and "VETO" not in rig.model.saw()


def test_an_async_result_joins_the_active_turn_after_sampling(rig):
    client = install(rig, UserPromptSubmit=[hook("echo $$ > pid; " + GATE + "echo late", **ASYNC)])
    rest = threading.Event()
    rig.model.will(say("first", rest))
    turn = client.begin(client.thread(), "hi")
    eventually(lambda: rig.model.requests)
    release(rig)
    assert len(rig.model.requests) == 1
    rest.set()
    client.finish(turn["id"])
    assert conversation(rig, "hi", "first", "late") == [("user", "hi"), ("assistant", "first"), ("developer", "late")]


def test_an_async_result_outlives_a_reload_and_waits_for_the_next_prompt(rig):
    late = prints(
        systemMessage="heads up", hookSpecificOutput={"hookEventName": "SessionStart", "additionalContext": "late"}
    )
    client = install(rig, SessionStart=[hook("echo $$ > pid; " + GATE + late, **ASYNC)])
    thread = client.thread()
    client.turn(thread, "one")
    declare(rig.home, Stop=[hook("touch reloaded")])
    trust(client)
    release(rig)
    assert len(rig.model.requests) == 1
    client.turn(thread, "two")
    assert (rig.workspace / "reloaded").exists()
    assert conversation(rig, "one", "late", "two") == [("user", "one"), ("developer", "late"), ("user", "two")]
    assert [w["threadId"] for w in client.events("warning") if w["message"] == "heads up"] == [thread]


def test_eight_async_hooks_run_at_once_and_the_rest_queue(rig):
    client = install(rig, UserPromptSubmit=[hook(f"echo {n} >> started; " + GATE, **ASYNC) for n in range(11)])
    client.turn(client.thread(), "hi")
    eventually(lambda: len(lines(rig.workspace / "started")) >= 8)
    time.sleep(0.5)
    assert len(lines(rig.workspace / "started")) == 8
    (rig.workspace / "go").touch()
    eventually(lambda: len(lines(rig.workspace / "started")) == 11)


def test_shutdown_aborts_async_hooks_but_waits_for_session_end(rig):
    client = install(
        rig,
        UserPromptSubmit=[hook("sleep 30 & echo $! > pid; wait", **ASYNC)],
        SessionEnd=[hook("sleep 0.3; cat > farewell", timeout=3, **ASYNC)],
    )
    thread = client.thread()
    client.turn(thread, "hi")
    eventually(lambda: lines(rig.workspace / "pid"))
    client.close()
    assert client.process.returncode == 0
    assert json.loads((rig.workspace / "farewell").read_text())["session_id"] == thread
    eventually(lambda: ended(rig.workspace / "pid"))


def test_context_over_the_limit_is_saved_per_thread_and_previewed(rig, spills):
    fits, over, unlimited = "f" * 10_000, "HEAD" + "~" * 9_993 + "TAIL", "u" * 50_000
    for name, text in {"fits": fits, "over": over, "unlimited": unlimited}.items():
        (rig.workspace / name).write_text(text)
    client = install(
        rig, UserPromptSubmit=[hook("cat fits"), hook("cat over"), hook("cat unlimited", additionalContextLimit=0)]
    )
    thread = client.thread()
    client.turn(thread, "hi")
    [saved] = (spills / thread).iterdir()
    assert saved.read_text() == over
    seen = rig.model.saw()
    assert fits in seen and unlimited in seen
    assert "HEAD~~" in seen and "~~TAIL" in seen and str(saved) in seen
    assert 9_000 < 2 * seen.count("~~") <= 10_000 - len(str(saved)), "the path counts against the budget"


def test_context_is_still_cut_to_size_when_it_cannot_be_saved(rig, spills):
    spills.write_text("a file where the folder should be")
    (rig.workspace / "big").write_text("HEAD" + "~" * 5_000 + "TAIL")
    client = install(rig, UserPromptSubmit=[hook("cat big", additionalContextLimit=100)])
    assert client.turn(client.thread(), "hi")["status"] == "completed"
    seen = rig.model.saw()
    assert "HEAD~~" in seen and "~~TAIL" in seen and 2 * seen.count("~~") <= 400
    assert str(spills) not in seen


@pytest.mark.beyond
def test_saved_hook_output_is_private_to_its_owner(rig, spills):
    client = install(rig, UserPromptSubmit=[hook("seq 1000", additionalContextLimit=100)])
    thread = client.thread()
    client.turn(thread, "hi")
    [saved] = (spills / thread).iterdir()
    assert saved.stat().st_mode & 0o077 == 0
