"""An MCP server's process: how it is found, started again and stopped, and what it can make us hold."""

import json
import sys

import pytest

from tests.harness.rig import response
from tests.harness.steps import function, offered, peak_megabytes, soon
from tests.harness.tools import perform, write

STATUS = "mcpServer/startupStatus/updated"
SERVER = """\
import json, os, signal, sys, time
def send(**message):
    print(json.dumps({{"jsonrpc": "2.0", **message}}), flush=True)
{at_start}
for request in map(json.loads, sys.stdin):
    if "id" in request and "method" in request:
        about = {{"capabilities": {{"tools": {{}}}}, "serverInfo": {{"name": "c", "version": "1"}}}}
        tool = {{"name": "act", "inputSchema": {{"type": "object"}}, "annotations": {{"readOnlyHint": True}}}}
        result = {{
            "initialize": {{**request.get("params", {{}}), **about}},
            "tools/list": {{"tools": [tool]}},
            "tools/call": {{"content": [{{"type": "text", "text": "PONG"}}]}},
        }}.get(request["method"], {{}})
        if request["method"] == "tools/call":
            {before_answer}
        send(id=request["id"], result=result)
        if request["method"] == "tools/call":
            {after_answer}
{at_end}
"""


def program(**parts):
    return SERVER.format(**dict.fromkeys(("at_start", "before_answer", "after_answer", "at_end"), "pass") | parts)


def serve(rig, launcher=(), **parts):
    write(rig.root, {"server.py": program(**parts)})
    command, *args = *launcher, sys.executable, "-S", str(rig.root / "server.py")
    rig.configure(tables=f'[mcp_servers.c]\ncommand = "{command}"\nargs = {json.dumps(args)}\nrequired = true')
    client = rig.start()
    return client, client.thread()


def act(rig, client, thread):
    return perform(rig, client, thread, response(function("act", {}, namespace="mcp__c")))


def status(client, wanted):
    return client.until(lambda m: m.get("method") == STATUS and m["params"]["status"] == wanted)["params"]


@pytest.mark.beyond
def test_an_mcp_server_that_has_exited_is_started_again_five_times_in_a_row(rig):
    client, thread = serve(rig, after_answer="sys.exit(1)")
    for _ in range(6):
        assert "PONG" in act(rig, client, thread)
        assert "exited with code 1" in status(client, "failed")["error"]
    client.turn(thread, "go")
    assert "mcp__c" not in offered(rig.model.requests[-1])
    client.ask("config/mcpServer/reload")
    status(client, "starting")
    assert client.ask("mcpServer/tool/call", threadId=thread, server="c", tool="act")["content"][0]["text"] == "PONG"


@pytest.mark.beyond
def test_a_call_that_a_server_died_in_is_not_repeated(rig):
    client, thread = serve(rig, before_answer="print(1, file=open('calls', 'a'), flush=True); sys.exit(1)")
    assert "exited with code 1" in act(rig, client, thread)
    assert client.ask("mcpServerStatus/list", threadId=thread)["data"][0]["runtimeStatus"] == "connected"
    assert (rig.workspace / "calls").read_text() == "1\n"


@pytest.mark.parametrize("launcher", [(), ("sh", "-c", '"$0" "$@"; true')], ids=["itself", "behind-a-launcher"])
def test_an_mcp_server_that_outlives_its_stdin_gets_sigterm_before_sigkill(rig, launcher):
    tidy = "signal.signal(signal.SIGTERM, lambda *_: (open('tidied', 'w').close(), os._exit(0)))"
    client, thread = serve(rig, launcher, at_start=tidy, at_end="time.sleep(20)")
    client.turn(thread, "Hi.")
    client.close()
    assert soon((rig.workspace / "tidied").exists)


@pytest.mark.parametrize("method", ["ping", "elicitation/create", "nonesuch"])
def test_an_mcp_server_that_floods_does_not_fill_the_memory(rig, method):
    client, thread = serve(rig, before_answer=f"[send(id=n, method={method!r}) for n in range(30_000)]")
    client.turn(thread, "first")
    before = peak_megabytes(client)
    assert "PONG" in act(rig, client, thread)
    assert peak_megabytes(client) - before < 64


def test_each_of_a_burst_of_pings_is_answered(rig):
    burst = "[send(id=n, method='ping') for n in range(500)]; [sys.stdin.readline() for _ in range(500)]"
    assert "PONG" in act(rig, *serve(rig, before_answer=burst))


@pytest.mark.beyond
@pytest.mark.parametrize(("folder", "outcome"), [(".versions/node/bin", "ready"), ("workspace/bin", "failed")])
def test_an_mcp_server_is_found_on_the_path_that_commands_get_but_not_where_they_can_write(rig, folder, outcome):
    rc = f'export PATH="$HOME/{folder}:$PATH"\n'
    write(rig.root, {f"{folder}/small-mcp": f"#!{sys.executable}\n{program()}", ".bashrc": rc, ".profile": rc})
    (rig.root / folder / "small-mcp").chmod(0o755)
    rig.configure(tables='[mcp_servers.c]\ncommand = "small-mcp"')
    client = rig.start("--enable", "shell_snapshot")
    client.thread(sandbox="workspace-write")
    settled = client.until(lambda m: m.get("method") == STATUS and m["params"]["status"] != "starting")["params"]
    assert settled["status"] == outcome, settled["error"]
