"""Opening and closing sessions, their options, keys, and the agent's own end."""

import json
import signal
import subprocess
import sys
import threading
import uuid

from tests.harness import tiny_mcp
from tests.harness.editor import TERMINALS, current, error_of
from tests.harness.rig import response, say
from tests.harness.steps import function, shell, told

NOTICES = {"session": {"notices": {}}}


def test_bad_params_are_refused_by_name_and_leave_no_session(rig, editor):
    assert editor.ask("initialize", protocolVersion="two", clientCapabilities=[])["protocolVersion"] == 1
    for wrong, named in [
        ({"cwd": str(rig.root / "missing")}, "missing"),
        ({"additionalDirectories": ["relative"]}, "additionalDirectories"),
        ({"mcpServers": [{"type": "sse", "name": "old", "url": "http://127.0.0.1:1", "headers": []}]}, "sse"),
        ({"mcpServers": [{"name": "bare"}]}, "command"),
    ]:
        error = error_of(editor.open, "new", **wrong)
        assert error.code == -32602 and named in error.message
    for unknown in (str(uuid.uuid4()), "nonsense"):
        for verb in ("load", "resume", "fork", "close", "set_title"):
            assert error_of(editor.open, verb, sessionId=unknown, title="Named").code == -32002, verb
    assert error_of(editor.ask, "session/list", cursor="nonsense").code == -32602
    assert error_of(editor.ask, "authenticate", methodId="unknown").code == -32602
    session = editor.session()
    for option, value in [("speed", "fast"), ("model", "unknown"), ("reasoning_effort", "unknown"), ("mode", True)]:
        assert (
            error_of(editor.open, "set_config_option", sessionId=session, configId=option, value=value).code == -32602
        )
    for prompt in ([], [{"type": "text"}], "/review-branch", "/review-commit "):
        assert error_of(editor.prompt, session, prompt).code == -32602
    assert editor.ask("session/list") == {"sessions": []} and not rig.model.requests


def test_a_missing_key_asks_for_a_login_which_then_holds(rig, launch):
    flags = ["-c", "model_provider=openai", "-c", f"openai_base_url={rig.model.url}/v1"]
    editor = launch({"auth": {"terminal": True}}, *flags)
    assert error_of(editor.open, "new").code == error_of(editor.ask, "authenticate", methodId="api-key").code == -32000
    [terminal] = [method for method in editor.about["authMethods"] if method.get("type") == "terminal"]
    subprocess.run([*editor.process.args, *terminal["args"]], input=b"sk-stored", env=rig.env, check=True)
    assert editor.ask("authenticate", methodId="api-key") == {}
    assert editor.prompt(session := editor.session()) == "end_turn"
    (rig.home / "auth.json").unlink()
    assert error_of(editor.prompt, session).code == -32000
    other = launch({}, *flags, CODEX_API_KEY="sk-for-this-run")
    assert other.prompt(other.session()) == "end_turn" and not (rig.home / "auth.json").exists()


def test_options_are_mirrored_and_stored_and_the_configured_policy_stays_on_offer(rig, launch):
    flags = ["-c", "approval_policy=on-request", "-c", "sandbox_workspace_write.writable_roots=['../shared']"]
    (rig.root / "shared").mkdir()
    before = (rig.home / "config.toml").read_text()
    first = launch({}, *flags)
    opened = first.open("new")
    session = opened["sessionId"]
    assert current(opened)["mode"] == opened["modes"]["availableModes"][-1]["id"] == "configured"
    first.ask("session/set_mode", sessionId=session, modeId="agent")
    assert current(first.update("config_option_update"))["mode"] == "agent"
    for option, value in [("mode", "workspace-write"), ("reasoning_effort", "low")]:  # Not waited for.
        first.send("session/set_config_option", sessionId=session, configId=option, value=value)
    rig.model.will(shell("touch ../shared/made ../outside"))
    first.prompt(session)
    assert first.update("current_mode_update")["currentModeId"] == "workspace-write"
    assert (rig.root / "shared" / "made").exists() and not (rig.root / "outside").exists()
    first.ask("session/close", sessionId=session)
    second = launch({}, *flags)
    loaded = second.open("resume", sessionId=session)
    assert current(loaded) == current(opened) | {"mode": "workspace-write", "reasoning_effort": "low"}
    assert loaded["modes"]["availableModes"] == opened["modes"]["availableModes"]
    assert error_of(first.open, "load", sessionId=session).code == -32603  # The other process has it now.
    assert (rig.home / "config.toml").read_text() == before


def test_an_additional_folder_is_writable_beside_the_configured_ones_until_it_is_left_out(rig, launch):
    editor = launch({}, "-csandbox_mode=workspace-write", "-csandbox_workspace_write.writable_roots=['../usual']")
    for name in ("usual", "added"):
        (rig.root / name).mkdir()
    session = editor.open("new", additionalDirectories=[str(rig.root / "added")])["sessionId"]
    rig.model.will(shell("touch ../usual/1 ../added/1"), say("ok"), shell("touch ../usual/2 ../added/2"))
    editor.prompt(session)
    editor.ask("session/set_mode", sessionId=session, modeId="configured")
    editor.open("resume", sessionId=session)
    editor.prompt(session)
    assert sorted(str(path.relative_to(rig.root)) for path in rig.root.glob("*/[12]")) == [
        "added/1",
        "usual/1",
        "usual/2",
    ]


def test_a_model_without_efforts_is_not_sent_the_last_models(rig, launch):
    editor = launch({}, "-c", "model=plain")
    opened = editor.open("new")
    assert current(opened).keys() == {"mode", "model"}
    for option, value in [("model", "gpt-5.5"), ("reasoning_effort", "high"), ("model", "plain")]:
        result = editor.open("set_config_option", sessionId=opened["sessionId"], configId=option, value=value)
    editor.prompt(opened["sessionId"])
    assert current(result) == current(opened) and not (rig.model.requests[-1].get("reasoning") or {}).get("effort")


def test_an_editors_server_replaces_its_namesake_and_one_that_fails_is_a_notice(rig, launch):
    editor = launch(NOTICES, "-c", 'mcp_servers.tiny={command="false", enabled=false, env={OLD="leaked"}}')
    slowly = ["-c", 'sleep 1.5; exec "$@"', "sh", sys.executable, tiny_mcp.__file__, str(rig.root / "mcp.log")]
    servers = [
        {"name": "tiny", "command": "sh", "args": slowly, "env": []},
        {"name": "dead.one", "command": "false", "args": [], "env": []},
    ]
    rig.model.will(response(function("getenv", {"value": "OLD"}, namespace="mcp__tiny")))
    assert editor.prompt(editor.session(mcpServers=servers)) == "end_turn" and told(rig).endswith("unset")
    [notice] = editor.updates("notice")
    assert "dead.one" in notice["title"]


def test_a_replay_keeps_the_end_of_each_output_also_of_a_session_that_is_open(rig, launch):
    first = launch()
    session = first.session()
    assert first.open("load", sessionId=session)["modes"]
    rig.model.will(shell("seq 20000"))
    first.prompt(session, "Count\nfar")
    assert first.updates("session_info_update") == [{"sessionUpdate": "session_info_update", "title": "Count far"}]
    first.forget()
    first.open("load", sessionId=session)
    [[block]] = [shown["content"] for shown in first.calls()]
    assert block["content"]["text"].endswith("\n20000\n```") and len(block["content"]["text"]) < 16_400
    first.close()
    second = launch(TERMINALS)
    second.open("load", sessionId=session)
    printed, ended = (update["_meta"] for update in second.updates("tool_call_update"))
    assert len(printed["terminal_output"]["data"]) == 16 << 10 and ended["terminal_exit"]["exit_code"] == 0


def test_close_and_a_signal_each_end_a_running_turn_and_store_it(rig, editor):
    rig.model.default = lambda body: say("half", threading.Event())
    asked = editor.submit(session := editor.session())
    editor.update("agent_message_chunk")
    editor.send("session/close", sessionId=session)
    editor.send("session/resume", sessionId=session, **editor.place)
    editor.submit(session)
    assert editor.result(asked)["stopReason"] == "cancelled"
    editor.update("agent_message_chunk")
    editor.process.send_signal(signal.SIGTERM)
    assert editor.process.wait(10) == 0
    turns = rig.start().turns(session)
    assert [turn["status"] for turn in turns] == ["interrupted"] * 2 and json.dumps(turns).count('"half"') == 2


def test_requests_that_were_sent_before_the_end_of_stdin_are_answered(rig):
    requests = [("initialize", {"protocolVersion": 1}), ("session/new", {"cwd": str(rig.workspace), "mcpServers": []})]
    lines = [json.dumps({"id": n, "method": method, "params": params}) for n, (method, params) in enumerate(requests)]
    sent = "\ufeff" + "\r\n\r\n".join(lines)
    done = subprocess.run([rig.binary, "acp"], input=sent.encode(), env=rig.env, capture_output=True, check=True)
    hello, opened, *_ = map(json.loads, done.stdout.splitlines())
    assert hello["result"]["agentInfo"] and opened["result"]["sessionId"] and not done.stderr
