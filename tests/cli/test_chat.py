"""The conversation, as a person has it: keys go into a real terminal, and the screen is read."""

import json
import re
import signal
import subprocess
import sys
import threading
import tomllib

import psutil
import pytest

from appserver.cli.parser import parse
from tests.harness import tiny_mcp
from tests.harness.delegating import play, spawn, wait
from tests.harness.execs import prompt
from tests.harness.rig import call, message, response, say
from tests.harness.steps import PATCHING_MODEL, function, patch, running, shell, soon, told
from tests.harness.terminal import terminals, trust
from tests.harness.tools import escalated
from tests.harness.vendors import png

ASKING = ("-s", "workspace-write", "-a", "on-request")
HOSTILE = "\x1b]0;OWNED\x07\x1b[41m\x9b41m\x01\u202e"
SLEEPER = "echo $$ > tmp; mv tmp pid; exec sleep 60"


@pytest.fixture
def terminal(rig):
    with terminals(rig) as start:
        yield start


def sleeper(rig):
    assert soon((rig.workspace / "pid").exists, 30)
    return int((rig.workspace / "pid").read_text())


@pytest.mark.parametrize(
    ("line", "command", "words"),
    [
        ([], "chat", []),
        (["-m", "exec", "fix the tests"], "chat", ["fix the tests"]),
        (["--", "threads"], "chat", ["threads"]),
        (["-s", "read-only", "resume", "--last", "go on"], "resume", ["go on"]),
    ],
)
def test_a_line_with_no_command_is_a_conversation(line, command, words):
    args = parse(line)
    assert (args.command, args.words + args.literal_words) == (command, words)


@pytest.mark.parametrize(("words", "said"), [([], "needs a terminal"), (["mcp-server"], "invalid choice")])
def test_without_a_terminal_it_is_a_usage_error(rig, words, said):
    ran = subprocess.run([rig.binary, *words], env=rig.env, input="", capture_output=True, text=True)
    assert ran.returncode == 2 and said in ran.stderr and not rig.model.requests


def test_a_misspelt_command_is_not_sent_to_the_model(rig, terminal):
    terminal("thraeds", ready="ENDED-WITH-2")
    screen = terminal()
    screen.type("/undoo")
    screen.shows("There is no /undoo")
    assert not rig.model.requests
    screen.type("/usr/bin/env fails")
    assert soon(lambda: rig.model.requests, 30) and prompt(rig) == "/usr/bin/env fails"


def test_typing_steers_the_turn_and_a_command_waits_for_its_end(rig, terminal):
    rig.model.will(shell("until [ -e go ]; do sleep 0.05; done; echo one > made"), say("STEERED"))
    screen = terminal("Begin.")
    screen.shows("$ until")
    screen.type("Use tabs.")
    screen.type("/diff")
    screen.shows("steering: Use tabs.", "next: /diff")
    (rig.workspace / "go").touch()
    shown = screen.shows("+one")
    assert re.search(r"(?s)> Begin\..*\n> Use tabs\.\n.*STEERED.*Changed .*> /diff", shown) and "steering" not in shown
    assert len(rig.model.requests) == 2 and "Use tabs." in rig.model.saw()


def test_ctrl_c_stops_sub_agents_and_gives_back_what_was_waiting(rig, terminal):
    play(rig, PARENT=[spawn("CHILD"), wait], CHILD=[shell(SLEEPER, yield_time_ms=30_000)])
    screen = terminal("PARENT")
    pid = sleeper(rig)
    screen.type("/compact")
    screen.shows("next: /compact")
    screen.press("C-c")
    screen.shows("Interrupted.")
    screen.ends_with("> /compact")
    assert soon(lambda: not running(pid), 30)


def test_several_lines_a_paste_and_the_history(rig, terminal):
    screen = terminal()
    screen.write("one")
    screen.press("M-Enter")
    screen.type("two\\")
    screen.paste("/quit\nfour")
    screen.ends_with("four")
    assert not rig.model.requests
    screen.press("Enter")
    screen.shows("\nok\n")
    assert prompt(rig) == "one\ntwo\n/quit\nfour"
    screen.press("C-d")
    screen.shows("ENDED-WITH-0")
    assert (rig.home / "appserver" / "history").stat().st_mode & 0o077 == 0
    screen = terminal()
    screen.press("Up")
    screen.ends_with("> one\n  two")


def test_no_history_is_kept_if_the_config_says_so(rig, terminal):
    screen = terminal("-c", "history.persistence=none")
    screen.type("SECRET")
    screen.shows("\nok\n")
    assert not (rig.home / "appserver" / "history").exists()


def test_commands_and_files_are_completed_and_an_image_is_attached(rig, terminal):
    (rig.workspace / "art").mkdir()
    (rig.workspace / "art" / "my logo.png").write_bytes(png(2, 2))
    screen = terminal()
    screen.write("/sta")
    screen.ends_with("Show the model")
    screen.press("Tab", "Enter")
    screen.shows("Folder:")
    screen.write("See @logo")
    screen.ends_with("art/my logo.png")
    screen.press("Tab", "Enter")
    screen.type("now")
    screen.shows("\nok\n")
    assert json.dumps('See @"art/my logo.png" now') in rig.model.saw() and "data:image/png" in rig.model.saw()


def test_model_mode_new_and_a_command_of_the_users_own(rig, terminal):
    screen = terminal()
    screen.type("/model other")
    screen.ends_with("other · ")
    screen.type("/mode")
    screen.ends_with("read-only")
    screen.type("read-only")
    screen.ends_with("other · read-only")
    screen.type("!seq 30; echo $((6*7))-MINE")
    assert "\n15\n" in screen.shows("42-MINE")
    screen.type("FIRST")
    screen.shows("\nok\n")
    assert rig.model.requests[-1]["model"] == "other" and "42-MINE" in rig.model.saw()
    screen.type("/new")
    screen.ends_with("scripted · ")
    screen.type("SECOND")
    assert soon(lambda: "SECOND" in rig.model.saw(), 30) and "FIRST" not in rig.model.saw()


def test_the_picker_resumes_a_thread_with_its_cost_and_context(rig, terminal):
    prices = "[model_providers.scripted.prices.scripted]\ninput = 10000\noutput = 10000"
    trust(rig, "model_context_window = 100000", prices)
    for title in ("About ferns", "About cacti"):
        rig.model.will(say("Noted.", tokens=25_000))
        subprocess.run([rig.binary, "run", title], env=rig.env, cwd=rig.workspace, check=True, capture_output=True)
    screen = terminal("resume", ready="About cacti")
    screen.type("fern")
    assert "cacti" not in screen.shows("> About ferns")
    screen.ends_with("· $250.00")
    assert re.search(r"context 2\d%", screen.text())


@pytest.mark.parametrize(("typed", "level"), [("y", "trusted"), ("no", "untrusted")])
def test_a_new_project_is_asked_about_once_before_its_config_is_read(rig, terminal, typed, level):
    rig.configure()
    (rig.workspace / ".codex").mkdir()
    (rig.workspace / ".codex" / "config.toml").write_text('developer_instructions = "FROM-THE-PROJECT"')
    screen = terminal("Go.", ready="Trust this project?")
    screen.type("what?")
    screen.type(typed)
    screen.shows("\nok\n")
    assert ("FROM-THE-PROJECT" in rig.model.saw()) == (level == "trusted")
    saved = tomllib.loads((rig.home / "config.toml").read_text())
    assert saved["projects"] == {str(rig.workspace): {"trust_level": level}}
    assert "Trust" not in terminal().text()


def test_a_question_stays_below_other_output_keeps_the_draft_and_takes_a_reason(rig, terminal):
    slow = function("exec_command", {"cmd": "until [ -e go ]; do sleep 0.05; done; echo NEIGHBOUR-$((6*7))"})
    asking = function("exec_command", {"cmd": "touch made", "sandbox_permissions": "require_escalated"})
    rig.model.will(response(gate := threading.Event(), slow, asking), say("DONE"))
    screen = terminal(*ASKING, "Go.")
    screen.write("y")
    screen.ends_with("> y")
    gate.set()
    screen.shows("Allow?")
    (rig.workspace / "go").touch()
    assert "Allow? $ touch made" in screen.shows("NEIGHBOUR-42").rpartition("NEIGHBOUR-42")[2]
    screen.press("Enter")
    screen.type("use make instead")
    screen.shows("DONE")
    screen.ends_with("> y")
    assert "use make instead" in rig.model.saw() and not (rig.workspace / "made").exists()


def test_ctrl_c_at_a_question_runs_nothing_and_a_yes_runs_it(rig, terminal):
    rig.model.will(escalated("touch first"), escalated("touch second"))
    screen = terminal(*ASKING, "Go.")
    screen.shows("Allow? $ touch first")
    screen.press("C-c")
    screen.shows("Interrupted.")
    screen.type("Again.")
    screen.shows("Allow? $ touch second")
    screen.type("y")
    screen.shows("\nok\n")
    assert [path.name for path in rig.workspace.iterdir()] == ["second"]


def test_an_mcp_servers_form_is_filled_in(rig, terminal):
    args = json.dumps([tiny_mcp.__file__, str(rig.root / "log")])
    trust(rig, tables=f'[mcp_servers.tiny]\ncommand = "{sys.executable}"\nargs = {args}\nrequired = true')
    rig.model.will(response(function("ask", {"value": "it"}, namespace="mcp__tiny")))
    screen = terminal(*ASKING, "Go.")
    screen.shows("Answer the MCP server `tiny`?")
    screen.type("1")
    screen.shows("? yes", "\ncolour")
    screen.type("teal")
    screen.shows("\nok\n")
    assert "teal" in told(rig)


def test_the_models_question_is_answered_by_its_number(rig, terminal):
    options = [{"label": label, "description": "A colour."} for label in ("Red", "Teal")]
    rig.model.will(
        call(
            "request_user_input", questions=[{"id": "c", "header": "Colour", "question": "Which?", "options": options}]
        )
    )
    screen = terminal("--enable", "default_mode_request_user_input", "Go.")
    screen.shows("[2] Teal")
    screen.type("2")
    screen.shows("\nok\n")
    assert "Teal" in told(rig)


def test_a_retry_and_a_failure_are_shown_and_the_conversation_goes_on(rig, terminal):
    rig.model.will(message("The ans")[:-1], message("Again")[:-1], say("BACK"))
    screen = terminal("-c", "model_providers.scripted.stream_max_retries=1", "Go.")
    assert re.search(r"(?s)The ans\n.*1/1.*Again\n.*The turn failed", screen.shows("The turn failed"))
    screen.type("More.")
    screen.shows("BACK")


@pytest.mark.parametrize("colour", [True, False])
def test_a_threads_text_sends_no_escapes(rig, terminal, colour):
    (rig.workspace / f"name{HOSTILE}").touch()
    rig.model.will(
        shell(f"echo '{HOSTILE}'; sleep 0.3", login=False),
        patch(f"*** Add File: new{HOSTILE}", f"+{HOSTILE}"),
        call("exec_command", cmd=f": '{HOSTILE}'", sandbox_permissions="require_escalated", justification=HOSTILE),
        say(HOSTILE, "&#27;[41m &#x202e; [a](http://x/\x1b[41m)\n\n```\n", 0.2, HOSTILE, "\n```\nEND"),
    )
    screen = terminal(*ASKING, "-m", PATCHING_MODEL, HOSTILE, **({} if colour else {"NO_COLOR": "1"}))
    screen.shows("Allow?")
    screen.type("y")
    screen.shows("END")
    screen.write("@name")
    screen.ends_with(r"name\x1b]0;OWNED")
    screen.press("Tab", "C-c")
    screen.type("/diff")
    screen.shows("diff --git")
    screen.type("/quit")
    screen.shows("ENDED-WITH-0")
    assert soon(lambda: b"ENDED-WITH-0" in screen.written.read_bytes(), 30)
    written = screen.written.read_text()
    assert not re.search("\x1b\\]|\x1b\\[41m|[\x07\x9b\x01\u202e]", written)
    assert bool(re.search(r"\x1b\[(\d+;)*3\dm", written)) == colour


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_command_and_stores_the_turn(rig, terminal, number):
    rig.model.will(shell(SLEEPER, yield_time_ms=30_000))
    screen = terminal("Go.")
    pid = sleeper(rig)
    [process] = psutil.Process(int(screen.do("display", "-p", "#{pane_pid}"))).children()
    process.send_signal(number)
    screen.shows(f"ENDED-WITH-{128 + number}")
    client = rig.start()
    [thread] = client.ask("thread/list")["data"]
    assert not running(pid) and [turn["status"] for turn in client.turns(thread["id"])] == ["interrupted"]


def test_with_no_model_it_says_what_it_found(rig, terminal):
    (rig.home / "config.toml").write_text(f'openai_base_url = "{rig.model.url}"')
    (tags := rig.root / ".ollama/models/manifests/registry.ollama.ai/library/qwen3").mkdir(parents=True)
    (tags / "8b").touch()
    shown = terminal(ready="ENDED-WITH-1", ANTHROPIC_API_KEY="made-up-key").text()
    assert "-c model_provider=anthropic" in shown and "-c model_provider=ollama -m qwen3:8b" in shown
    assert "made-up-key" not in shown and "demo --chat" in shown and not rig.model.requests


def test_the_demo_needs_no_key_and_leaves_the_home_alone(rig, terminal):
    before = sorted(rig.home.rglob("*"))
    screen = terminal("demo", "--chat", columns=80)
    screen.ends_with("Fix it.")
    screen.press("Enter")
    screen.shows("FAILED", "│ passed", "Changed 1 file")
    screen.type("/quit")
    assert "appserver resume" not in screen.shows("ENDED-WITH-0") and sorted(rig.home.rglob("*")) == before
