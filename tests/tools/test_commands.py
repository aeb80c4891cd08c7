"""Commands, their output and their sessions."""

import itertools
import re

from appserver.tools.shell.output_capture import Redactor
from tests.harness.hooking import RECORD, hook, install, payloads
from tests.harness.rig import response
from tests.harness.steps import (
    PATCHING_MODEL,
    finished,
    function,
    item_event,
    offered,
    outputs,
    running,
    shell,
    soon,
    told,
)
from tests.harness.tools import CAUTIOUS, DELTA, perform, printed, session_id, type_in, with_env, write


def test_each_way_of_ending_has_its_code(rig, client):
    thread = client.thread()
    for reply in (shell("true"), shell("kill -TERM $$"), shell("pwd", workdir="missing"), shell("cat")):
        perform(rig, client, thread, reply)
    quiet, killed, misplaced, reader = finished(client, "commandExecution")
    assert (quiet["aggregatedOutput"], killed["exitCode"], reader["exitCode"]) == (None, 143, 0)
    assert (misplaced["status"], misplaced["exitCode"]) == ("failed", -1) and "missing" in misplaced["aggregatedOutput"]
    for cmd in ("a\0b", "#" * (200 << 10)):
        assert "A command must be under" in perform(rig, client, thread, shell(cmd))
    assert "no session 1" in perform(rig, client, thread, type_in(1, ""))


def test_bytes_that_are_not_utf8_read_alike_in_deltas_item_and_context(rig, client):
    said = perform(rig, client, client.thread(), shell(r"printf 'a\377\303'; sleep 0.05; printf '\251\342\202'"))
    streamed = "".join(delta["delta"] for delta in client.events(DELTA))
    assert said.endswith("\n" + streamed)
    assert streamed == finished(client, "commandExecution")[0]["aggregatedOutput"] == "a\ufffdé\ufffd"


def test_the_model_gets_what_its_budget_holds_and_the_true_size(rig, client):
    large = {"config": {"model_context_window": 200_000}}
    for params, arguments, kept, marker in [
        (large, {}, 49_000, "…2951000 chars truncated…"),
        ({"config": {"model_context_window": 32_000}}, {}, 16_000, "…2984000 chars truncated…"),
        ({}, {"max_output_tokens": 100}, 400, "…749900 tokens truncated…"),
        (large, {"max_output_tokens": 10**9}, 200_000, "…700000 tokens truncated…"),
        ({"model": PATCHING_MODEL, "config": {"tool_output_token_limit": 50}}, {}, 200, "…749950 tokens truncated…"),
    ]:
        said = perform(rig, client, client.thread(**params), shell("yes 123456789 | head -n 300000", **arguments))
        notice, _, body = said.partition("\n\n")
        assert "(original token count: 750000)\nTotal output lines: 300000\n" in notice
        assert [len(end) for end in body.split(marker + "\n")] == [kept // 2] * 2
    assert "1951424 bytes omitted" in finished(client, "commandExecution")[0]["aggregatedOutput"]
    client.forget()


def test_a_session_outlives_an_interrupt_and_completes_in_its_own_turn(rig, client):
    thread = client.thread()
    rig.model.will(shell("echo ready; read line; echo got $line", tty=True, yield_time_ms=250))
    first = client.turn(thread, "go")
    session = session_id(outputs(rig.model.requests[-1])[0]["output"])
    printed(client, "ready")
    rig.model.will(type_in(session, "so", yield_time_ms=30_000))
    turn = client.begin(thread, "go")
    assert client.expect("item/commandExecution/terminalInteraction")["params"]["processId"] == str(session)
    client.ask("turn/interrupt", threadId=thread, turnId=turn["id"])
    client.finish(turn["id"])
    assert "got some\r\n" in perform(rig, client, thread, type_in(session, "me\n", yield_time_ms=15_000))
    assert "aborted" in outputs(rig.model.requests[-1])[1]["output"]
    item = item_event(client, "item/completed", "commandExecution")
    assert (
        item["id"] in [stored["id"] for stored in client.turns(thread)[0]["items"]] and first["status"] == "completed"
    )


def test_a_call_that_ran_is_not_called_aborted_when_its_hook_is_interrupted(rig):
    client = install(rig, PostToolUse=[hook("sleep 600")])
    rig.model.will(shell("echo unchecked"))
    turn = client.begin(thread := client.thread(), "go")
    client.expect("hook/started")
    client.ask("turn/interrupt", threadId=thread, turnId=turn["id"])
    client.turn(thread, "next")
    assert told(rig).startswith("This call ran") and "unchecked" not in told(rig)


def test_what_a_command_leaves_in_the_background_lives_until_its_thread_ends(rig, client):
    thread = client.thread()
    pid = re.search(r"pid (\d+)", perform(rig, client, thread, shell("sleep 600 & echo pid $!")))[1]
    client.turn(thread, "next")
    assert running(pid)
    client.ask("thread/archive", threadId=thread)
    assert soon(lambda: not running(pid))


def test_one_session_too_many_is_refused(rig, client):
    sleeper = {"cmd": "exec sleep 600", "login": False, "yield_time_ms": 0}
    said = perform(rig, client, client.thread(), response(*(function("exec_command", sleeper) for _ in range(65))))
    assert "64 commands are still running" in said


def test_the_environment_is_built_in_the_stated_order(rig, monkeypatch):
    with_env(rig, monkeypatch, X_A="1", X_B="1", X_KEY="1", TERM="xterm")
    client = rig.start()
    for policy, expected in [
        ({}, {"X_A", "X_B", "X_KEY"}),
        ({"inherit": "core"}, set()),
        ({"filters": {"x_a": "exclude"}, "ignore_default_excludes": False}, {"X_B"}),
        ({"exclude": ["X_*"], "set": {"X_C": "1", "X_D": "1"}, "include_only": ["x_c", "x_a"]}, {"X_C"}),
    ]:
        thread = client.thread(config={"shell_environment_policy": policy})
        env = dict(re.findall(r"^(\w+)=(.*)", perform(rig, client, thread, shell("env", login=False)), re.MULTILINE))
        assert {name for name in env if name.startswith("X_")} == expected
        assert (env["TERM"], env["CODEX_THREAD_ID"], env["CODEX_SESSION_ID"]) == ("dumb", thread, thread)


def test_a_login_shell_can_be_switched_off_and_a_missing_shell_is_the_users(rig, client):
    thread = client.thread(config={"allow_login_shell": False})
    for name in ("zsh", "ksh"):  # Whether or not they are installed.
        assert perform(rig, client, thread, shell("echo ran", shell=f"/bin/{name}")).endswith("ran\n")
    assert [item["command"].split()[1] for item in finished(client, "commandExecution")] == ["-c", "-c"]


def test_a_secret_is_redacted_wherever_the_reads_cut_it():
    text = b"a sk-sk-0123/456789 sk-0123%2F456789sk-0123/456789 sk-0123"
    for first, second in itertools.combinations_with_replacement(range(len(text) + 1), 2):
        redactor = Redactor(lambda: ["sk-0123/456789"])
        shown = b"".join(map(redactor.feed, (text[:first], text[first:second], text[second:]))) + redactor.close()
        assert re.fullmatch(rb"a sk-((s|sk|sk-)?\[redacted\] ?){3}sk-0123", shown), (first, second)
    assert Redactor(lambda: ["sk-0123/456789"]).feed(b"press s") == b"press s"


def test_the_providers_key_stays_out_of_live_output(rig, monkeypatch):
    rig.configure(tables='env_key = "THE_KEY"')
    with_env(rig, monkeypatch, THE_KEY="first-half-second-half")
    client = rig.start()
    said = perform(rig, client, client.thread(), shell("printf first-half; sleep 0.1; echo -second-half"))
    assert "".join(delta["delta"] for delta in client.events(DELTA)) == "[redacted]\n"
    assert said.endswith("\n[redacted]\n")


def test_hooks_and_rules_judge_what_a_slip_really_runs(rig):
    write(rig.home, {"rules/mine.rules": 'prefix_rule(["touch"], "forbidden")'})
    client = install(rig, PreToolUse=[hook(RECORD)])
    thread = client.thread()

    def said(**arguments):
        return perform(rig, client, thread, response(function("exec_command", arguments)))

    assert said(command=["printf", "%s|", "a b", "$HOME;"], workdir="", tty="").endswith("\na b|$HOME;|")
    assert "Refused" in said(command=["sh", "-c", "touch made"])
    assert "code 127" in said(cmd=["A=1", "true"], command="touch made")
    seen = [payload["tool_input"]["command"] for payload in payloads(rig)]
    assert seen == ["printf '%s|' 'a b' '$HOME;'", "sh -c 'touch made'", "'A=1' true"]
    assert "Invalid arguments" in said(cmd=[])


def test_terminals_can_be_switched_off(rig, client):
    thread = client.thread(config={"features": {"unified_exec_tty": False}})
    assert "terminals off" in perform(rig, client, thread, shell("true", tty=True))
    assert "tty" not in offered(rig.model.requests[-1])["exec_command"]["parameters"]["properties"]


def test_a_rule_against_a_host_closes_the_sandboxs_network_and_stops_a_command_that_names_it(rig, client):
    write(rig.home, {"rules/mine.rules": 'network_rule("closed.test", "https", "deny")'})
    thread = client.thread(sandbox="workspace-write", config={"sandbox_workspace_write": {"network_access": True}})
    assert perform(rig, client, thread, shell("echo $CODEX_SANDBOX_NETWORK_DISABLED")).endswith("\n1\n")
    assert "Refused" in perform(rig, client, client.thread(), shell("echo https://Closed.test/a"))


def test_only_parameters_that_can_work_are_offered(rig, client):
    def parameters(**params):
        client.turn(client.thread(**params), "go")
        return set(offered(rig.model.requests[-1])["exec_command"]["parameters"]["properties"])

    escalation = {"sandbox_permissions", "justification", "prefix_rule"}
    assert parameters(**CAUTIOUS) - parameters() == escalation
    assert parameters(config={"tool_set": "short"}) == {"cmd"}
    assert parameters(config={"tool_set": "short"}, **CAUTIOUS) == {"cmd", "sandbox_permissions", "justification"}
