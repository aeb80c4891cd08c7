"""`appserver exec`, beyond what it shares with the reference."""

import json
import os
import signal
import subprocess
import sys
import threading

import pytest

from appserver.cli.exec_arguments import settle
from appserver.cli.parser import parse
from appserver.client import Event
from appserver.config.toml_tables import ConfigError, parse_flags
from appserver.fronts.exec.events import JsonEvents
from tests.harness.execs import events, git, in_repository, refuse, run, shown, spawn, thread_of
from tests.harness.rig import say
from tests.harness.steps import running, shell, soon


@pytest.fixture
def rig(rig):
    with in_repository(rig):
        yield rig


def settled(line):
    args = parse(line.split())
    settle(args)
    return args


def without_sandbox_mode(rig):
    config = rig.home / "config.toml"
    config.write_text(config.read_text().replace('sandbox_mode = "danger-full-access"', ""))


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ("e go", (None, None, "go")),
        ("exec -- review", (None, None, "review")),
        ("exec --json resume -m x ID --color never -", ("resume", "ID", "-")),
        ("exec resume --last -- --json", ("resume", None, "--json")),
        ("-m exec exec fork review", ("fork", "review", None)),
        ("exec -i a b -- go", (None, None, "go")),
    ],
)
def test_flags_may_stand_anywhere_among_the_words(line, meaning):
    args = settled(line)
    assert (args.action, args.thread, args.prompt) == meaning


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("exec two words", "needs quotes"),
        ("exec resume", "--last"),
        ("exec --last go", "goes with `resume`"),
        ("exec --worktree go", "not offered"),
        ("-s read-only exec --yolo go", "contradicts --yolo"),
        ("exec review --base a --uncommitted", "not allowed"),
        ("exec review --title t go", "goes with --commit"),
        ("exec --ephem go", "--ephem"),
    ],
)
def test_arguments_that_conflict_exit_2(capsys, line, complaint):
    with pytest.raises(SystemExit, match="2"):
        settled(line)
    assert complaint in capsys.readouterr().err


def test_sub_agents_and_searches_are_spelled_in_snake_case_and_open_items_end_as_failed():
    printed = []
    stream = JsonEvents(printed.append)
    collab = {"id": "c", "type": "collabAgentToolCall", "tool": "spawnAgent", "status": "inProgress", "prompt": "p"}
    collab |= {"senderThreadId": "s", "receiverThreadIds": ["r"]}
    collab |= {"agentsStates": {"r": {"status": "pendingInit", "message": None}}}
    search = {"id": "w", "type": "webSearch", "query": "q", "action": {"type": "openPage", "url": "u"}}
    stream.show(Event("item/started", {"item": collab}))
    stream.show(Event("item/completed", {"item": search}))
    stream.show(Event("item/completed", {"item": {"id": "m", "type": "agentMessage", "text": ""}}))
    stream.end(None)
    begun, searched, ended, _ = (event.get("item") for event in printed)
    assert (begun["tool"], begun["agents_states"]["r"]["status"]) == ("spawn_agent", "pending_init")
    assert searched == {"id": "item_1", "type": "web_search", "query": "q", "action": {"type": "open_page", "url": "u"}}
    assert ended == begun | {"status": "failed"}


def test_a_command_that_outlives_the_turn_is_ended_and_its_item_fails(rig):
    rig.model.will(shell("echo $$ > pid; exec sleep 40", yield_time_ms=500, login=False))
    ran = run(rig, "--json", "go")
    assert [item["status"] for item in shown(ran, "command_execution")] == ["failed"]
    assert events(ran)[-1]["type"] == "turn.completed" and not running(int((rig.workspace / "pid").read_text()))


def test_a_resume_takes_its_sandbox_and_model_from_this_run_and_an_ephemeral_one_stores_nothing(rig):
    without_sandbox_mode(rig)
    thread = thread_of(run(rig, "--json", "--yolo", "-m", "first", "-c", "model_reasoning_effort=low", "FIRST"))
    rig.model.will(shell("touch wrote"))
    run(rig, "resume", thread[-8:], "again")
    sent = rig.model.requests[-1]
    assert sent["model"] == "scripted" and "low" not in json.dumps(sent.get("reasoning"))
    assert not (rig.workspace / "wrote").exists()
    stored = {path: path.read_bytes() for path in rig.home.rglob("rollout-*")}
    run(rig, "resume", "--last", "--ephemeral", "SECRET")
    assert "FIRST" in rig.model.saw() and stored == {path: path.read_bytes() for path in rig.home.rglob("rollout-*")}
    [forked] = events(run(rig, "--json", "fork", thread))
    assert forked["thread_id"] != thread and len(list(rig.home.rglob("rollout-*"))) == 2


def test_a_project_marked_untrusted_is_read_only_and_a_run_that_writes_trusts_nothing(rig):
    rig.configure(tables=f'[projects."{rig.workspace}"]\ntrust_level = "untrusted"')
    without_sandbox_mode(rig)
    assert "sandbox: read-only" in (err := run(rig, "--add-dir", rig.home, "go").stderr) and "no effect" in err
    rig.configure()
    without_sandbox_mode(rig)
    config = (rig.home / "config.toml").read_text()
    assert "sandbox: workspace-write" in run(rig, "--full-auto", "go").stderr
    assert (rig.home / "config.toml").read_text() == config


def test_with_approve_for_me_a_model_judges_what_would_have_been_asked(rig):
    escalated = shell("touch ../escalated", sandbox_permissions="require_escalated", justification="May I?")
    rig.model.will(escalated, say('{"outcome": "allow", "rationale": "Harmless."}'))
    assert "sandbox: workspace-write" in run(rig, "--approve-for-me", "go").stderr
    assert (rig.root / "escalated").exists()


def test_oss_uses_the_local_provider_and_the_users_config_can_be_ignored(rig):
    env = {"CODEX_OSS_BASE_URL": f"{rig.model.url}/v1"}  # It speaks no chat, so the turn fails there.
    flags = ["--ignore-user-config", "--oss", "--local-provider", "lmstudio", "-m", "small"]
    err = run(rig, *flags, "go", env=env, status=1).stderr
    assert "model: small (lmstudio)" in err and "sandbox: read-only" in err and "404" in err


def test_more_that_cannot_work_is_refused_with_nothing_on_stdout(rig, client):
    client.turn(busy := client.thread(), "mine")
    git(rig, "commit", "--allow-empty", "-m", "First")
    assert "untrusted" in refuse(rig, "--json", "-c", 'approval_policy="untrusted"', "go")
    assert "typo" in refuse(rig, "review", "--base", "typo")
    assert "typo" in refuse(rig, "--strict-config", "-c", "typo=1", "go")
    assert busy in refuse(rig, "--json", "resume", busy, "go")
    assert "dead" in refuse(rig, "--json", "-c", 'mcp_servers.dead={command="false",required=true}', "go")
    (latin := rig.root / "latin").write_bytes(b"caf\xe9")
    assert "latin" in refuse(rig, "go", "--image", latin)


def test_a_reader_that_has_stopped_does_not_hold_up_a_signal(rig):
    gate = threading.Event()
    long, stalled = say("x" * 500_000), say(gate)
    rig.model.will([*long[:-1], *shell("true")[1:]], stalled)
    process = spawn(rig, "--json", "go", stdin=subprocess.DEVNULL)
    assert soon(lambda: len(rig.model.requests) == 2, 30)
    process.terminate()
    assert process.wait(30) == -signal.SIGTERM
    gate.set()


def test_a_plain_run_imports_nothing_for_terminals_prices_or_images(rig):
    err = run(rig, "go", env={"PYTHONPROFILEIMPORTTIME": "1", "TERM": os.environ.get("TERM", "xterm")}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in err.splitlines() if line.startswith("import time")}
    assert "anyio" in loaded and not loaded & {"rich", "shtab", "genai_prices", "PIL", "structlog", "tomlkit"}


def test_a_core_that_cannot_start_says_why_in_one_line(rig):
    without_driver = "import sys; sys.modules['psycopg'] = None; from appserver.cli import main; sys.exit(main())"
    words = [sys.executable, "-c", without_driver, "exec", "-c", f"store=postgresql:///threads?host={rig.root}", "hi"]
    ran = subprocess.run(words, env=rig.env, cwd=rig.workspace, input="", capture_output=True, text=True)
    assert ran.returncode == 1 and ran.stderr.count("\n") == 1 and "the extra `postgres`" in ran.stderr


def test_a_flags_text_reaches_the_config_as_it_is_unless_it_is_not_utf8():
    for model in "4", 'a"\\b', "saved-with-crlf\r", "é\x7f":
        assert parse_flags(parse(["exec", "-m", model]).overrides) == {"model": model}
    assert parse_flags(["a=" + "[" * 3000]) == {"a": "[" * 3000}
    with pytest.raises(ConfigError, match="at most 64 parts"):
        parse_flags(["a." * 3000 + "a=1"])
    with pytest.raises(ConfigError, match="the override of `model` is not UTF-8"):
        parse_flags(parse(["exec", "-m", os.fsdecode(b"caf\xe9")]).overrides)
