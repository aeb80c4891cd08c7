"""Tools that come from MCP servers, with tiny_mcp.py as the server."""

import json
import sys
from pathlib import Path

from tests.harness import tiny_mcp
from tests.harness.rig import Rig, response
from tests.harness.steps import answer, finished, function, offered, told

ELICIT = "mcpServer/elicitation/request"


def start(rig, more=""):
    """A server with one MCP server, `tiny`. It is `required`, so no turn starts before it is ready."""
    args = json.dumps([str(Path(tiny_mcp.__file__)), str(rig.root / "mcp.log")])
    rig.configure(tables=f'[mcp_servers.tiny]\ncommand = "{sys.executable}"\nargs = {args}\nrequired = true\n{more}')
    return rig.start()


def use(tool, value=""):
    return response(function(tool, {"value": value}, namespace="mcp__tiny"))


def test_mcp_tools_are_offered_in_a_namespace_and_calls_reach_the_server(rig):
    client = start(rig)
    rig.model.will(use("echo", "ping"), use("fail"))
    assert client.turn(client.thread(), "go")["status"] == "completed"
    echo = offered(offered(rig.model.requests[0])["mcp__tiny"])["echo"]
    assert echo["description"] == "The echo tool." and "value" in echo["parameters"]["properties"]
    good, bad = finished(client, "mcpToolCall")
    assert (good["server"], good["tool"], good["arguments"]) == ("tiny", "echo", {"value": "ping"})
    assert good["result"]["content"] == [{"type": "text", "text": "echo:ping"}] and "echo:ping" in rig.model.saw(1)
    assert (good["status"], bad["status"]) == ("completed", "failed")


def test_a_server_that_cannot_start_is_reported_and_the_others_still_work(rig):
    client = start(rig, '[mcp_servers.broken]\ncommand = "false"')
    thread = client.thread()
    method = "mcpServer/startupStatus/updated"
    failure = client.until(lambda m: m.get("method") == method and m["params"]["status"] == "failed")["params"]
    assert failure["name"] == "broken" and failure["error"]
    servers = {server["name"]: server for server in client.ask("mcpServerStatus/list", threadId=thread)["data"]}
    assert servers["broken"]["tools"] == {} and servers["tiny"]["tools"]["echo"]["inputSchema"]["type"] == "object"
    rig.model.will(use("echo", "ping"))
    client.turn(thread, "go")
    assert "echo:ping" in told(rig)


def test_an_mcp_server_gets_only_the_variables_named_for_it(rig, monkeypatch):
    monkeypatch.setattr(Rig, "env", {**rig.env, "PASSED": "handed-on", "PRIVATE": "leaked"})
    client = start(rig, 'env = { GIVEN = "literal" }\nenv_vars = ["PASSED"]')
    rig.model.will(*(use("getenv", name) for name in ("GIVEN", "PASSED", "PRIVATE")))
    client.turn(client.thread(), "go")
    values = [item["result"]["content"][0]["text"] for item in finished(client, "mcpToolCall")]
    assert values == ["literal", "handed-on", "unset"]


def test_an_elicitation_is_relayed_to_the_client_and_back(rig):
    client = start(rig)
    rig.model.will(use("ask"))
    turn = client.begin(client.thread(approvalPolicy="on-request"), "go")
    asked = answer(client, ELICIT, action="accept", content={"colour": "teal"})["params"]
    client.finish(turn["id"])
    assert (asked["serverName"], asked["mode"], asked["message"]) == ("tiny", "form", "Which colour?")
    assert asked["requestedSchema"]["required"] == ["colour"] and "teal" in told(rig)


def test_a_tool_not_marked_read_only_runs_only_once_approved(rig):
    client = start(rig)
    rig.model.will(use("change", "refused"), use("change", "allowed"))
    turn = client.begin(client.thread(approvalPolicy="on-request", sandbox="workspace-write"), "go")
    asked = answer(client, ELICIT, action="decline")["params"]
    answer(client, ELICIT, action="accept")
    client.finish(turn["id"])
    assert asked["_meta"]["codex_approval_kind"] == "mcp_tool_call"
    assert [item["status"] for item in finished(client, "mcpToolCall")] == ["failed", "completed"]
    received = (rig.root / "mcp.log").read_text()
    assert "allowed" in received and "refused" not in received
