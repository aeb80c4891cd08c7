"""What clients ask of MCP servers, and which of their tools need approval."""

import json
import sys

from tests.harness import tiny_mcp
from tests.harness.rig import response
from tests.harness.steps import answer, finished, function, offered, refusal
from tests.harness.tools import ELICIT, granular, perform


def table(rig, name, more=""):
    args = json.dumps(["-S", tiny_mcp.__file__, str(rig.root / "mcp.log")])
    return f'[mcp_servers."{name}"]\ncommand = "{sys.executable}"\nargs = {args}\nrequired = true\n{more}\n'


def use(tool):
    return response(function(tool, {"value": "x"}, namespace="mcp__tiny"))


def test_servers_are_listed_in_pages_with_or_without_a_thread(rig):
    rig.configure(tables=table(rig, "a", 'enabled_tools = ["echo"]') + table(rig, "b", "enabled = false"))
    client = rig.start()
    first = client.ask("mcpServerStatus/list", limit=1)
    assert [(s["name"], list(s["tools"]), s["runtimeStatus"]) for s in first["data"]] == [("a", ["echo"], None)]
    thread = client.thread()
    [second] = client.ask("mcpServerStatus/list", threadId=thread, cursor=first["nextCursor"])["data"]
    assert (second["name"], second["tools"], second["runtimeStatus"]) == ("b", {}, "disabled")
    assert "unknown MCP server `b`" in refusal(client, "mcpServer/tool/call", threadId=thread, server="b", tool="x")[1]
    assert "no such method" in refusal(client, "mcpServer/resource/read", server="a", uri="x:y")[1]


def test_names_are_made_fit_for_a_model_and_stay_apart(rig):
    rig.configure(tables="".join(table(rig, name) for name in ("a.b", "a-b", "x" * 200)))
    client = rig.start()
    client.turn(client.thread(), "go")
    names = [name for name in offered(rig.model.requests[0]) if name.startswith("mcp__")]
    assert len(names) == 3 and "mcp__a_b" in names and all(n.isidentifier() and len(n) <= 64 for n in names)


def test_the_policy_and_the_approval_mode_decide_whether_a_tool_runs_unasked(rig):
    rig.configure(tables=table(rig, "tiny", 'tools.getenv.approval_mode = "prompt"'))
    client = rig.start()
    thread = client.thread()
    assert "change:x" in perform(rig, client, thread, use("change"), method=ELICIT)
    assert "approvals are off" in perform(rig, client, thread, use("getenv"), method=ELICIT)
    sandboxed = {"method": ELICIT, "sandboxPolicy": {"type": "readOnly"}}
    assert "echo:x" in perform(rig, client, thread, use("echo"), **sandboxed)
    for tool, policy in [("change", "never"), ("getenv", "never"), ("change", granular(sandbox_approval=True))]:
        assert "approvals are off" in perform(rig, client, thread, use(tool), approvalPolicy=policy, **sandboxed)
    thread = client.thread(sandbox="read-only", config={"mcp_servers.tiny.default_tools_approval_mode": "approve"})
    assert "change:x" in perform(rig, client, thread, use("change"), method=ELICIT)


def test_only_an_accept_runs_a_tool_and_one_for_the_session_lasts(rig):
    rig.configure(tables=table(rig, "tiny"))
    client = rig.start()
    rig.model.will(*(use("change") for _ in range(5)))
    turn = client.begin(client.thread(approvalPolicy="on-request"), "go")
    for reply in [{}, {"decision": "accept"}, {"action": "cancel"}]:
        answer(client, ELICIT, **reply)
    answer(client, ELICIT, action="accept", _meta={"persist": "session"})
    assert client.finish(turn["id"])["status"] == "completed"
    assert [item["status"] for item in finished(client, "mcpToolCall")] == ["failed"] * 3 + ["completed"] * 2
