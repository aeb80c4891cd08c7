"""`exec`: one turn for a script, with nobody to ask."""

import base64
import json
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import pytest

from tests.harness.asking import PIXEL
from tests.harness.execs import events, finish, git, in_repository, prompt, refuse, run, shown, spawn, thread_of
from tests.harness.rig import call, items, message, output, response, say
from tests.harness.steps import PATCHING_MODEL, function, outputs, patch, running, shell, soon


@pytest.fixture
def rig(rig):
    with in_repository(rig):
        yield rig


def test_stdout_holds_only_the_last_message_and_progress_goes_to_stderr(rig):
    working = response(*message("Looking."), function("exec_command", {"cmd": "echo $((6 * 7000)); exit 3"}))
    rig.model.will(working, say("Déjà ", "vu."))
    ran = run(rig, "-o", "answer", "go")
    assert ran.stdout == "Déjà vu.\n" and (rig.workspace / "answer").read_text("utf-8") == "Déjà vu."
    assert "Looking." in ran.stderr and "42000" in ran.stderr and "\x1b" not in ran.stderr
    thread = ran.stderr.partition("session id: ")[2].split()[0]
    client = rig.start()
    [listed] = client.ask("thread/list", sourceKinds=["exec"])["data"]
    assert (listed["id"], listed["source"]) == (thread, "exec") and client.ask("thread/list")["data"] == []


def test_stdin_is_the_prompt_or_is_added_to_it_however_late_it_comes(rig):
    run(rig, piped="only stdin\n")
    assert prompt(rig) == "only stdin\n"
    run(rig, "-", piped="\ufeffdashed")
    assert prompt(rig) == "dashed"
    process = spawn(rig, "explain")
    time.sleep(4)  # As in `make 2>&1 | tail | appserver exec explain`.
    assert finish(process, "a log\n").returncode == 0
    assert prompt(rig) == "explain\n\n<stdin>\na log\n</stdin>"


def test_what_cannot_work_is_refused_before_the_model_is_asked(rig):
    (rig.workspace / "broken.json").write_text("{")
    refuse(rig, piped=" \n")
    assert "--nope" in refuse(rig, "--nope", "go", status=2)
    assert "broken.json" in refuse(rig, "--json", "--output-schema", "broken.json", "go")
    assert "nowhere" in refuse(rig, "--json", "-c", "model_provider=nowhere", "go")
    refuse(rig, "-C", "missing", "go")
    refuse(rig, "resume", uuid.uuid4(), "go")
    refuse(rig, "review")


def test_outside_a_git_repository_it_runs_only_when_told_to(rig):
    (plain := rig.root / "plain").mkdir()
    (rig.workspace / "deep").mkdir()
    assert "--skip-git-repo-check" in refuse(rig, "go", cwd=plain)
    refuse(rig, "-C", plain, "go")
    run(rig, "--skip-git-repo-check", "go", cwd=plain)
    run(rig, "--dangerously-bypass-approvals-and-sandbox", "go", cwd=plain)
    run(rig, "-C", rig.workspace / "deep", "go", cwd=plain)


def test_json_gives_a_thread_a_turn_whole_messages_and_usage(rig):
    summary = [{"type": "summary_text", "text": text} for text in ("First.", "Second.")]
    thought = output({"type": "reasoning", "id": "rs_1", "summary": summary})
    rig.model.will(response(thought, *message("in ", "pieces"), tokens=25))
    first, *rest = events(run(rig, "--json", "-m", PATCHING_MODEL, "-o", "answer", "go"))
    assert first == {"type": "thread.started", "thread_id": str(uuid.UUID(first["thread_id"]))}
    zeros = dict.fromkeys(["cached_input_tokens", "cache_write_input_tokens", "reasoning_output_tokens"], 0)
    assert rest == [
        {"type": "turn.started"},
        {"type": "item.completed", "item": {"id": "item_0", "type": "reasoning", "text": "First.\nSecond."}},
        {"type": "item.completed", "item": {"id": "item_1", "type": "agent_message", "text": "in pieces"}},
        {"type": "turn.completed", "usage": {"input_tokens": 24, "output_tokens": 1, **zeros}},
    ]
    assert (rig.workspace / "answer").read_text() == "in pieces"


def test_commands_and_patches_start_and_complete_under_one_id(rig):
    (rig.workspace / "old").write_text("x\n")
    rig.model.will(shell("echo out; exit 3"), patch("*** Add File: new", "+x", "*** Delete File: old"))
    ran = run(rig, "--json", "-m", PATCHING_MODEL, "go")
    [begun], [ended] = shown(ran, "command_execution", "started"), shown(ran, "command_execution")
    assert "echo out; exit 3" in begun["command"]
    assert begun == {**ended, "aggregated_output": "", "exit_code": None, "status": "in_progress"}
    assert (ended["aggregated_output"], ended["exit_code"], ended["status"]) == ("out\n", 3, "failed")
    [begun], [ended] = shown(ran, "file_change", "started"), shown(ran, "file_change")
    changes = [{"path": str(rig.workspace / name), "kind": kind} for name, kind in [("new", "add"), ("old", "delete")]]
    assert ended == {"id": begun["id"], "type": "file_change", "changes": changes, "status": "completed"}


def test_a_plan_is_one_todo_list_that_completes_with_the_turn(rig):
    rig.configure(tables="[tools.update_plan]\nenabled = true")
    rig.model.will(*(call("update_plan", plan=[{"step": "Look", "status": s}]) for s in ("in_progress", "completed")))
    ran = run(rig, "--json", "go")
    stages = [shown(ran, "todo_list", stage) for stage in ("started", "updated", "completed")]
    assert [item["items"] for [item] in stages] == [[{"text": "Look", "completed": d}] for d in (False, True, True)]
    assert len({item["id"] for [item] in stages}) == 1 and events(ran)[-2]["item"]["type"] == "todo_list"


def test_mcp_calls_are_shown_and_those_that_need_approval_fail(rig):
    args = json.dumps([str(Path(__file__).parent.parent / "harness" / "tiny_mcp.py"), str(rig.root / "mcp.log")])
    rig.configure(tables=f'[mcp_servers.tiny]\ncommand = "{sys.executable}"\nargs = {args}\nrequired = true')
    rig.model.will(*(response(function(tool, {"value": tool}, namespace="mcp__tiny")) for tool in ("echo", "change")))
    good, bad = shown(run(rig, "--json", "-s", "read-only", "go"), "mcp_tool_call")
    assert (good["server"], good["tool"], good["arguments"]) == ("tiny", "echo", {"value": "echo"})
    assert good["result"] == {"content": [{"type": "text", "text": "echo:echo"}], "structured_content": None}
    assert (good["status"], good["error"], bad["status"]) == ("completed", None, "failed")
    assert '"change"' not in (rig.root / "mcp.log").read_text()


def test_a_failed_turn_exits_1_with_no_answer_but_a_retried_one_succeeds(rig):
    rig.model.will(response(*message("Looking."), function("exec_command", {"cmd": "true"})), 400)
    assert run(rig, "-o", "answer", "go", status=1).stdout == "" and not (rig.workspace / "answer").exists()
    rig.model.will(400)
    *_, error, failed = events(run(rig, "--json", "go", status=1))
    assert error["type"] == "error" and failed == {"type": "turn.failed", "error": {"message": error["message"]}}
    rig.configure(retries=1)
    rig.model.will(response()[:1], say("second try"))
    kinds = [event["type"] for event in events(run(rig, "--json", "go"))]
    assert kinds == ["thread.started", "turn.started", "error", "item.completed", "turn.completed"]


def test_a_schema_and_images_reach_the_model_from_paths_that_ignore_cd(rig):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    (rig.root / "schema.json").write_text(json.dumps(schema))
    (image := rig.root / "dot.png").write_bytes(base64.b64decode(PIXEL))
    rig.model.will(say('{"n":3}'))
    flags = ["-C", rig.workspace, "--output-schema", "schema.json", "-o", "answer"]
    ran = run(rig, *flags, "count", "-i", f"{image},{image}", "--image", image, cwd=rig.root)
    assert json.loads(ran.stdout) == json.loads((rig.root / "answer").read_text()) == {"n": 3}
    sent = rig.model.requests[0]["text"]["format"]
    assert (sent["type"], sent["strict"], sent["schema"]) == ("json_schema", True, schema)
    assert rig.model.saw().count("data:image/png;base64,") == 3 and prompt(rig) == "count"


def test_exec_does_not_succeed_with_an_answer_outside_its_schema(rig):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    (path := rig.root / "schema.json").write_text(json.dumps(schema))
    rig.model.will(say("It all looks fine to me."), say('{"ok": true}'))
    assert run(rig, "--output-schema", path, "Judge it.").stdout.strip() == '{"ok": true}'


def test_exec_fails_if_the_answer_is_not_the_json_that_was_asked_for(rig):
    (path := rig.root / "schema.json").write_text('{"type": "object"}')
    rig.model.default = lambda body: say("Sorry, I cannot count them.")
    assert not run(rig, "--output-schema", path, "Count.", status=1).stdout and len(rig.model.requests) == 2


def test_flags_beat_the_profile_which_beats_the_config_and_ephemeral_stores_nothing(rig):
    (rig.home / "ci.config.toml").write_text('model = "profiled"')
    run(rig, "--ephemeral", "-p", "ci", "go")
    run(rig, "--ephemeral", "-p", "ci", "-c", "model=overridden", "go")
    run(rig, "--ephemeral", "-c", "model=overridden", "--model", "flagged", "--color", "never", "go")
    run(rig, "--ephemeral", "go", before=["-a", "never", "-m", "early", "-c", 'developer_instructions="BE-BRIEF"'])
    assert [request["model"] for request in rig.model.requests] == ["profiled", "overridden", "flagged", "early"]
    assert "BE-BRIEF" in rig.model.saw() and not list(rig.home.rglob("rollout-*"))


def test_the_sandbox_is_read_only_unless_widened_and_nobody_is_asked(rig):
    config = rig.home / "config.toml"
    config.write_text(config.read_text().replace('sandbox_mode = "danger-full-access"', ""))
    (extra := rig.root / "extra").mkdir()
    escalated = shell("touch ../escalated", sandbox_permissions="require_escalated", justification="May I?")
    rig.model.will(shell("touch by-default"), escalated)
    run(rig, "-c", 'approval_policy="on-request"', "go")
    assert len(outputs(rig.model.requests[-1])) == 2
    rig.model.will(shell("touch inside ../extra/added ../outside"))
    run(rig, "--sandbox", "workspace-write", "--add-dir", extra, "go")
    assert (rig.workspace / "inside").exists() and (extra / "added").exists()
    assert not [name for name in ("workspace/by-default", "escalated", "outside") if (rig.root / name).exists()]


def test_the_key_and_address_that_the_typescript_sdk_passes_are_used_and_not_stored(rig, monkeypatch):
    handler, keys = rig.model._http.RequestHandlerClass, []
    post = handler.do_POST
    monkeypatch.setattr(handler, "do_POST", lambda self: (keys.append(self.headers["authorization"]), post(self)))
    monkeypatch.setattr(handler, "do_GET", lambda self: self.send_error(426))  # No WebSocket here.
    flags = ["--config", 'model_provider="openai"', "--config", f'openai_base_url="{rig.model.url}/v1"']
    ran = run(rig, "--experimental-json", *flags, piped="go", env={"CODEX_API_KEY": "made-up-key"})
    assert keys == ["Bearer made-up-key"] and events(ran)[-1]["type"] == "turn.completed"
    assert not (rig.home / "auth.json").exists()


def test_resume_continues_a_thread_by_id_or_the_last_one_of_this_folder_and_fork_copies_it(rig):
    (other := rig.workspace / "other").mkdir()
    thread = thread_of(run(rig, "--json", "FIRST"))
    ran = run(rig, "--json", "-m", "another", "resume", thread, piped="SECOND")
    assert thread_of(ran) == thread and len(shown(ran, "agent_message")) == 1
    assert "FIRST" in rig.model.saw() and rig.model.requests[-1]["model"] == "another"
    assert events(ran)[-1]["usage"]["output_tokens"] == 2, "usage is the thread's total"
    assert thread_of(run(rig, "resume", "--last", "--json", "ELSEWHERE", cwd=other)) != thread
    assert thread_of(run(rig, "resume", "--last", "--json", "THIRD")) == thread and prompt(rig) == "THIRD"
    assert thread_of(run(rig, "--json", "fork", thread, "FOURTH")) != thread
    assert "SECOND" in rig.model.saw() and "ELSEWHERE" not in rig.model.saw()


def test_a_review_prints_its_findings_and_exits_0(rig):
    git(rig, "commit", "--allow-empty", "-m", "First")
    place = {"absolute_file_path": str(rig.workspace / "loop.py"), "line_range": {"start": 3, "end": 4}}
    finding = {"title": "Off by one", "body": "Stops early.", "priority": 1, "confidence_score": 1}
    verdict = {"overall_correctness": "incorrect", "overall_explanation": "One bug.", "overall_confidence_score": 1}
    rig.model.will(say(json.dumps({"findings": [{**finding, "code_location": place}], **verdict})), say("Fine."))
    printed = run(rig, "review", "--uncommitted").stdout
    assert printed.startswith("One bug.") and "Off by one" in printed and "loop.py:3-4" in printed
    ran = run(rig, "review", "--json", "--base", "main")
    assert [item["text"] for item in shown(ran, "agent_message")] == ["Fine."] and "main" in prompt(rig)
    refuse(rig, "review", "--uncommitted", "and instructions", status=2)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM], ids=lambda sent: sent.name)
def test_a_signal_ends_the_command_and_leaves_a_thread_that_resumes(rig, sent):
    rig.model.will(shell("echo $$ > tmp; mv tmp pid; exec sleep 40", yield_time_ms=30_000))
    process = spawn(rig, "--json", "-o", "answer", "FIRST", stdin=subprocess.DEVNULL)
    assert soon((rig.workspace / "pid").exists, 20)
    process.send_signal(sent)
    ran = finish(process)
    assert ran.returncode == {signal.SIGINT: 1, signal.SIGTERM: -sent}[sent] and "Traceback" not in ran.stderr
    assert events(ran)[-1]["type"] != "turn.completed" and not (rig.workspace / "answer").exists()
    assert soon(lambda: not running(int((rig.workspace / "pid").read_text())), 20)
    run(rig, "resume", thread_of(ran), "again")
    assert "FIRST" in rig.model.saw()


@pytest.mark.beyond
def test_a_terminated_turn_keeps_its_half_answer_and_ends_its_event_stream(rig):
    gate = threading.Event()
    rig.model.will(say("half", gate, " and the rest"))
    process = spawn(rig, "--json", "go", stdin=subprocess.DEVNULL)
    assert soon(lambda: rig.model.requests, 20)
    time.sleep(1)  # No event says that a piece has arrived.
    process.terminate()
    ran = finish(process)
    gate.set()
    assert events(ran)[-1]["type"] == "turn.failed"
    assert [item["text"] for item in items(rig.start().turns(thread_of(ran)), "agentMessage")] == ["half"]


@pytest.mark.beyond
def test_a_silent_socket_on_stdin_does_not_hold_up_a_prompt_given_as_an_argument(rig):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = spawn(rig, "go", stdin=theirs)
        assert process.communicate(timeout=10)[0] == "ok\n" and prompt(rig) == "go"


@pytest.mark.beyond
@pytest.mark.parametrize("words", ["resume typo", "-p typo", "-o typo/answer", "-i typo"])
def test_a_name_that_matches_nothing_is_an_error(rig, words):
    assert "typo" in refuse(rig, *words.split(), piped="go")
