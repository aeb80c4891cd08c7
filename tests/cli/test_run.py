"""`appserver run`, as a real process."""

import codecs
import contextlib
import json
import os
import pty
import re
import select
import signal
import subprocess
import threading

import pytest

from tests.conftest import OURS
from tests.harness.execs import unread
from tests.harness.hooking import hook, install
from tests.harness.rig import Rig, message, output, response, say
from tests.harness.steps import PATCHING_MODEL, function, patch, running, shell, soon, told

PIPE = subprocess.PIPE
ASKING = ("-c", "approval_policy=on-request", "-c", "sandbox_mode=read-only")
EARLIER = [{"role": "user", "content": "my name is Ada"}, {"role": "assistant", "content": "Hello"}]
HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b1m\rover"


@pytest.fixture
def start(rig):
    """Starts it in a process group of its own, as a shell does."""
    processes = []

    def start(*words, stdin=subprocess.DEVNULL, stdout=PIPE, stderr=PIPE, **env):
        streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        command = [OURS, "run", *words]
        processes.append(subprocess.Popen(command, env=rig.env | env, cwd=rig.workspace, process_group=0, **streams))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def run(start):
    def run(*words, answers=None):
        process = start(*words, stdin=subprocess.DEVNULL if answers is None else PIPE)
        return finish(process, answers)

    return run


@pytest.fixture
def gate():
    gate = threading.Event()
    yield gate
    gate.set()


def escalated(cmd):
    return shell(cmd, sandbox_permissions="require_escalated", justification="It has to write.")


def finish(process, answers=None):
    out, err = process.communicate(answers, timeout=30)
    assert b"Traceback" not in err and b"Exception ignored" not in err, err.decode()
    return process.returncode, (out or b"").decode(), err.decode()


def read_until(fd, text):
    seen = b""
    while text.encode() not in seen:
        data = select.select([fd], [], [], 30)[0] and os.read(fd, 1)
        assert data, seen
        seen += data
    return seen.decode()


def mirrored(path):
    return [json.loads(line)["message"] for line in path.read_text().splitlines()[1:]]


def test_the_answer_goes_to_stdout_and_progress_to_stderr(rig, run):
    content = [{"type": "output_text", "text": "Let me look."}]
    aside = output({"type": "message", "role": "assistant", "id": "m", "phase": "commentary", "content": content})
    rig.model.will(response(aside, function("exec_command", {"cmd": "exit 3"})), say("It ", "failed."))
    status, out, err = run("try it")
    assert (status, out) == (0, "It failed.\n")
    assert re.fullmatch(r"thread \S+\n(warning.*\n)*Let me look\.\n\$ .*exit 3.*\n\[exit 3\] .*\ntokens .*\n", err)


def test_the_answer_streams(rig, start, gate):
    rig.model.will(say("first", gate, " second"))
    process = start("go")
    assert read_until(process.stdout.fileno(), "first") == "first"
    gate.set()
    assert finish(process)[:2] == (0, " second\n")


def test_each_message_has_its_own_line_even_if_it_was_not_streamed(rig, run):
    rig.model.will(response(*message("streamed"), message("whole")[-1]))
    assert run("go")[:2] == (0, "streamed\nwhole\n")


def test_a_failed_turn_is_status_1_with_its_cause(rig, run):
    rig.model.will(400, 400)
    status, out, err = run("go")
    assert (status, out) == (1, "") and "the turn failed" in err
    status, out, _ = run("go", "--json")
    assert (status, json.loads(out)["status"]) == (1, "failed") and json.loads(out)["error"]["message"]


def test_json_resume_and_transcript_work_together(rig, run):
    path = rig.root / "new" / "transcript.jsonl"
    first = json.loads(run("same", "--json", "--transcript", path)[1])
    second = json.loads(run("same", "--json", "--transcript", path, "--resume", first["threadId"])[1])
    assert (first["status"], first["text"], first["error"], first["resumed"]) == ("completed", "ok", None, False)
    assert (second["threadId"], second["resumed"]) == (first["threadId"], True)
    assert [message["idempotencyKey"] for message in mirrored(path)] == [
        f"{first['threadId']}:{turn['turnId']}:{name}" for turn in (first, second) for name in ("prompt", "assistant")
    ]
    assert [message["content"] for message in second["messages"]] == ["same", "ok"]


def test_a_thread_that_cannot_be_resumed_is_replaced_from_its_transcript(rig, run):
    path = rig.root / "transcript.jsonl"
    run("my name is Ada", "--transcript", path)
    status, _, err = run("who am I?", "--resume", "gone", "--history", path, "--transcript", path)
    assert status == 0 and "cannot resume gone, so starting afresh: invalid" in err
    assert "user: my name is Ada" in rig.model.saw() and len(mirrored(path)) == 4


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(EARLIER, indent=2),
        json.dumps(EARLIER[:1]),
        json.dumps([*EARLIER, {"role": "user", "content": "who am I?"}]),
        "\n\n".join(map(json.dumps, EARLIER)),
    ],
    ids=["array", "unanswered", "ending with the prompt", "lines"],
)
def test_history_seeds_the_thread(rig, run, text):
    (path := rig.root / "history").write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    assert run("who am I?", "--history", path)[0] == 0
    assert "user: my name is Ada" in rig.model.saw() and rig.model.saw().count("who am I?") == 1


@pytest.mark.parametrize(
    ("flag", "text", "complaint"),
    [
        ("--history", None, "No such file"),
        ("--history", "[{", "cannot read"),
        ("--history", '{"role": "user"}\n{"role":', "line 2"),
        ("--history", '[{"role": "user"}, 7]', "entry 2"),
        ("--transcript", "my notes", "is not a transcript"),
    ],
)
def test_a_bad_file_is_refused_before_the_model_is_asked(rig, run, flag, text, complaint):
    path = rig.root / "file"
    if text:
        path.write_text(text)
    status, _, err = run("go", flag, path)
    assert status == 2 and complaint in err and str(path) in err and not rig.model.requests


def test_a_transcript_that_cannot_be_made_is_refused_before_the_model_is_asked(rig, run):
    (rig.root / "file").touch()
    status, _, err = run("go", "--transcript", rig.root / "file" / "folder" / "transcript.jsonl")
    assert status == 2 and f"{rig.root / 'file'} is not a folder" in err and not rig.model.requests


def test_a_transcript_that_is_spoilt_during_the_turn_does_not_cost_the_result(rig, run):
    rig.model.will(shell("echo notes > transcript.jsonl"))
    status, out, err = run("go", "--json", "--transcript", "transcript.jsonl")
    assert (status, json.loads(out)["text"]) == (1, "ok") and "is not a transcript" in err


def test_an_empty_prompt_is_refused_and_one_that_is_not_utf8_is_mended(rig, run):
    assert run(" ")[0] == 2
    assert run(b"caf\xe9")[0] == 0 and "caf\ufffd" in rig.model.saw()


def test_overrides_reach_the_server(rig, run):
    assert run("go", "-c", "model=another")[0] == 0 and rig.model.requests[0]["model"] == "another"


def test_a_warning_from_before_the_turn_is_shown(rig, run):
    (rig.workspace / ".codex").mkdir()
    (rig.workspace / ".codex" / "config.toml").write_text('model = "ignored"')
    status, _, err = run("go")
    assert status == 0 and re.search("warning: .*trust", err)


def test_a_broken_config_is_named(rig, run):
    (rig.home / "config.toml").write_text("model = ")
    status, _, err = run("go")
    assert status == 1 and "config" in err


@pytest.mark.parametrize(
    ("answers", "questions", "made"), [(None, 2, 0), (b"\nsure\n", 2, 0), (b"n\r\nY\r\n", 2, 1), (b"a", 1, 2)]
)
def test_approvals_are_asked_on_stderr_and_answered_on_stdin(rig, run, answers, questions, made):
    rig.model.will(escalated("mktemp -p ."), escalated("mktemp -p ."))
    status, out, err = run("go", *ASKING, answers=answers)
    assert (status, out, err.count("Allow?"), len(list(rig.workspace.iterdir()))) == (0, "ok\n", questions, made)


def test_a_question_about_a_patch_shows_its_diff(rig, run):
    rig.model.will(patch("*** Add File: new.txt", "+the new line"))
    _, _, err = run("go", *ASKING, "-c", f"model={PATCHING_MODEL}", answers=b"y\n")
    assert "new.txt\nthe new line\nAllow?" in err and (rig.workspace / "new.txt").exists()


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_a_terminal_gets_no_control_characters(rig, start, flags):
    rig.model.will(escalated(f"echo '{HOSTILE}'"), say("\x1b", "[31m", HOSTILE, "\r", "\nend"))
    ours, theirs = pty.openpty()
    process = start("go", *ASKING, *flags, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    with open(ours, "r+b", buffering=0) as terminal:
        shown = read_until(ours, "Allow?").encode()
        terminal.write(b"y\n")
        with contextlib.suppress(OSError):  # How Linux reports the end of a terminal.
            while data := terminal.read(4096):
                shown += data
    text = shown.decode().replace("\r\n", "\n")
    assert process.wait(30) == 0 and not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text)
    assert r"\x1b[2J" in text and (flags or "\\rover\nend\ntokens used" in text)


def test_a_pipe_gets_the_answer_as_it_is(rig, run):
    rig.model.will(say(HOSTILE))
    assert run("go")[1] == HOSTILE + "\n"


def test_ctrl_c_interrupts_the_turn_and_keeps_what_it_did(rig, start, gate):
    rig.model.will(say("half", gate))
    process = start("slow", "--transcript", path := rig.root / "transcript.jsonl")
    read_until(process.stdout.fileno(), "half")
    os.killpg(process.pid, signal.SIGINT)
    status, out, err = finish(process)
    assert (status, out) == (130, "\n") and "the turn was interrupted" in err
    assert [message["content"] for message in mirrored(path)] == ["slow", "half"]
    assert [turn["status"] for turn in rig.start().turns(err.split()[1])] == ["interrupted"]


def test_ctrl_c_at_a_question_runs_nothing(rig, start):
    rig.model.will(escalated("touch made"))
    process = start("go", *ASKING, stdin=PIPE)
    read_until(process.stderr.fileno(), "Allow?")
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 130 and finish(process)[0] == 130 and not (rig.workspace / "made").exists()


def test_a_second_ctrl_c_does_not_wait_for_a_slow_hook(rig, start, gate):
    install(rig, SessionEnd=[hook("touch ending; sleep 5")])
    rig.model.will(say("half", gate))
    process = start("slow")
    read_until(process.stdout.fileno(), "half")
    process.send_signal(signal.SIGINT)
    assert soon((rig.workspace / "ending").exists, 30)
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == -signal.SIGINT


def test_sigterm_ends_the_command_stores_the_turn_and_is_died_of(rig, start):
    rig.model.will(shell("echo $$ > tmp; mv tmp pid; exec sleep 40", yield_time_ms=30_000))
    process = start("go")
    assert soon((rig.workspace / "pid").exists, 30)
    process.terminate()
    status, _, err = finish(process)
    assert status == -signal.SIGTERM and not running(int((rig.workspace / "pid").read_text()))
    assert [turn["status"] for turn in rig.start().turns(err.split()[1])] == ["interrupted"]


def test_a_signal_does_not_wait_for_an_mcp_server_to_start(rig, start):
    server = 'command = "sh"\nargs = ["-c", "touch starting; exec sleep 40"]\nrequired = true\nstartup_timeout_sec = 60'
    rig.configure(tables=f"[mcp_servers.slow]\n{server}")
    process = start("go")
    assert soon((rig.workspace / "starting").exists, 30)
    process.send_signal(signal.SIGINT)
    assert finish(process)[:2] == (130, "") and not rig.model.requests


def test_a_resumed_run_reports_its_own_tokens_and_obeys_its_flags(rig, run):
    rig.model.will(say("one", tokens=100), say("two", tokens=30), say("three"))
    thread = json.loads(run("go", "--json", "-m", "first")[1])["threadId"]
    _, out, err = run("go", "--json", "--resume", thread)
    assert json.loads(out)["usage"]["totalTokens"] == 30 and "tokens used: 30 (29 in; 1 out)" in err
    run("go", "--resume", thread, "-m", "4")
    assert [request["model"] for request in rig.model.requests] == ["first", "first", "4"]


def test_a_resumed_run_obeys_an_override_of_one_key_of_its_sandbox(rig, run):
    (extra := rig.root / "extra").mkdir()
    roots = "sandbox_workspace_write.writable_roots"
    thread = json.loads(run("go", "--json", "-s", "workspace-write", "-c", f'{roots}=["{extra}"]')[1])["threadId"]
    rig.model.will(shell("touch inside ../extra/outside"))
    run("go", "--resume", thread, "-c", f"{roots}=[]")
    assert (rig.workspace / "inside").exists() and not (extra / "outside").exists()


def test_the_log_is_shown(rig, run, monkeypatch):
    monkeypatch.setattr(Rig, "env", {**rig.env, "APPSERVER_LOG": "debug"})
    assert '"level": ' in run("go")[2]


def test_a_reader_that_goes_away_ends_the_run_quietly(rig, start, gate):
    rig.model.will(say("one", gate, "two"))
    ours, theirs = os.pipe()
    process = start("go", stdout=theirs)
    os.close(theirs)
    read_until(ours, "one")
    os.close(ours)
    gate.set()
    assert finish(process)[0] == 141


def test_what_a_hook_refuses_is_said(rig, run):
    install(rig, UserPromptSubmit=[hook("echo Not today. >&2; exit 2")])
    assert "hook userPromptSubmit blocked: Not today." in str(run("hello"))


def test_a_thread_is_resumed_by_a_part_of_its_id(rig, client, run):
    client.turn(thread := client.thread(), "my name is Ada")
    client.close()
    assert f"thread {thread}" in str(run("--resume", thread[-12:], "who am I?"))
    assert "my name is Ada" in rig.model.saw()


@pytest.mark.parametrize(
    ("typed", "heard"),
    [
        (b"no, keep it and RENAME-IT\n", "said: keep it and RENAME-IT"),
        (b"not now\n", "said: not now"),
        (b"No\n", "this. Do"),
    ],
)
def test_a_refusal_can_carry_its_reason_to_the_model(rig, run, typed, heard):
    (rig.workspace / "notes.txt").touch()
    rig.model.will(shell("rm notes.txt", login=False))
    run("-a", "untrusted", "Tidy.", answers=typed)
    assert heard in told(rig) and (rig.workspace / "notes.txt").exists()


def test_all_edits_covers_the_workspace_but_not_git_nor_what_lies_outside(rig, run):
    (rig.workspace / ".git").mkdir()
    (rig.workspace / "out").symlink_to(rig.root)
    paths = ["one", "sub/two", ".git/hooks/x", "out/linked", "../outside"]
    rig.model.will(*(patch(f"*** Add File: {path}", "+x") for path in paths))
    asked = run("go", *ASKING, "-m", PATCHING_MODEL, answers=b"e\ne\ne\ne\n")[2]
    assert (asked.count("Allow?"), asked.count("[e]dits")) == (4, 1)
    assert [(rig.workspace / path).exists() for path in paths] == [True, True, False, False, False]


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_sigterm_is_heard_though_nobody_reads(rig, start, gate, stream):
    flood = "x" * 200_000
    rig.model.will(say(flood, gate) if stream == "stdout" else shell(f": {flood[:100_000]}"), say(gate))
    process = start("go")
    assert soon(lambda: unread(getattr(process, stream)) > 56_000, 30)
    process.terminate()
    assert process.wait(30) == -signal.SIGTERM


def test_the_question_at_a_terminal_says_that_the_command_would_leave_the_sandbox(rig, run):
    rig.model.will(shell("echo hello", sandbox_permissions="require_escalated", justification="It needs the index."))
    asked = run("go", *ASKING, answers=b"n\n")[2]
    assert "It needs the index." in asked and "outside the sandbox" in asked and "[p]" not in asked
    rig.model.will(shell("echo hello"))
    asked = run("go", "-s", "read-only", "-a", "untrusted", answers=b"n\n")[2]
    assert "Allow?" in asked and "sandbox" not in asked


def test_the_models_prefix_is_offered_and_saved(rig, run):
    for name, answers in (("a", b"p\n"), ("b", None)):
        rig.model.will(shell(f"touch {name}", sandbox_permissions="require_escalated", prefix_rule=["touch"]))
        asked = run("go", *ASKING, answers=answers)[2]
        assert ("`touch …`" in asked) == bool(answers) and (rig.workspace / name).exists()


def test_a_question_stays_in_view_when_another_command_ends_meanwhile(rig, start):
    slow = function("exec_command", {"cmd": "until [ -e go ]; do sleep 0.05; done; echo NEIGHBOUR-$((6*7))"})
    asking = function("exec_command", {"cmd": "echo hello", "sandbox_permissions": "require_escalated"})
    rig.model.will(response(slow, asking))
    ours, theirs = pty.openpty()
    with open(ours, "rb"), open(theirs, "wb"):
        start("go", *ASKING, stdin=theirs, stdout=theirs, stderr=theirs, TERM="xterm", NO_COLOR="1")
        screen = read_until(ours, "instead: ")
        (rig.workspace / "go").touch()
        screen += read_until(ours, "instead: ")
    assert re.search(r"(?s)NEIGHBOUR-42\s+Approval needed: \$ echo hello\s.*sandbox.*\sAllow\?", screen), screen
