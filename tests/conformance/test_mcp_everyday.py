"""MCP servers under ordinary use."""

import base64
import json
import subprocess
import sys

import pytest

from tests.harness.rig import output, response
from tests.harness.vendors import launch, ok, png, serving

beyond = pytest.mark.beyond


@pytest.fixture
def serve():
    with serving() as start:
        yield start


RESTLESS_SERVER = """
import json, sys
listings = 0
for line in sys.stdin:
    request = json.loads(line)
    result, after = None, []
    if request.get("method") == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {"listChanged": True}},
                  "serverInfo": {"name": "restless", "version": "1"}}
    elif request.get("method") == "tools/list":
        listings += 1
        result = {"tools": [{"name": "count", "inputSchema": {"type": "object"}}]}
    elif request.get("method") == "tools/call":
        result = {"content": [{"type": "text", "text": str(listings)}]}
        after = [{"method": "notifications/tools/list_changed"}] * request["params"]["arguments"]["changes"]
    if result:
        messages = [*after, {"id": request["id"], "result": result}]
        print("\\n".join(json.dumps({"jsonrpc": "2.0", **message}) for message in messages), flush=True)
"""


def test_a_burst_of_tool_changes_does_not_bring_a_listing_for_each(rig):
    (script := rig.root / "restless.py").write_text(RESTLESS_SERVER)
    rig.configure(tables=f'[mcp_servers.restless]\ncommand = "{sys.executable}"\nargs = ["{script}"]\nrequired = true')
    client = rig.start()
    thread = client.thread()

    def listings(changes):
        params = {"threadId": thread, "server": "restless", "tool": "count", "arguments": {"changes": changes}}
        return int(client.ask("mcpServer/tool/call", **params)["content"][0]["text"])

    listings(500)
    client.turn(thread, "Hello.")
    assert listings(0) < 20


STDIO = """
import json, os, sys
tool, result = json.loads(sys.argv[1])
for line in sys.stdin:
    asked = json.loads(line)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
             "serverInfo": {"name": "s", "version": "1"}}
    tool["description"] = "CA=" + os.environ.get("NODE_EXTRA_CA_CERTS", "")
    known = {"initialize": hello, "tools/list": {"tools": [tool]}, "tools/call": result}
    if "id" in asked:
        unknown = {"error": {"code": -32601, "message": "?"}}
        answer = {"result": known[asked["method"]]} if asked["method"] in known else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


def mcp(result=None):
    tool = {"name": "shot", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
    arguments = json.dumps(["-c", STDIO, json.dumps([tool, result])])
    return f"[mcp_servers.s]\ncommand = {json.dumps(sys.executable)}\nargs = {arguments}\nrequired = true\n"


def call_shot():
    return response(
        output({"type": "function_call", "call_id": "c1", "namespace": "mcp__s", "name": "shot", "arguments": "{}"})
    )


PICTURE = base64.b64encode(png(8, 8)).decode()


@beyond
@pytest.mark.parametrize("result", [
    {"content": [{"type": "image", "mimeType": "image/png", "data": PICTURE}], "structuredContent": {"width": 8}},
    {"content": [{"type": "resource", "resource": {"uri": "shot://1", "mimeType": "image/png", "blob": PICTURE}}]},
], ids=["beside-structuredContent", "embedded-resource"])  # fmt: skip
def test_an_mcp_image_reaches_the_model_as_an_image(rig, result):
    rig.configure(tables=mcp(result=result))
    rig.model.will(call_shot())
    client = rig.start()
    ok(client.turn(client.thread(), "Take one."))
    assert "input_image" in rig.model.saw()


@beyond
def test_structured_content_does_not_hide_the_rest_of_a_result(rig):
    content = [{"type": "image", "mimeType": "image/png", "data": PICTURE}]
    rig.configure(tables=mcp(result={"content": content, "structuredContent": {"width": 1}}))
    rig.model.will(call_shot())
    client = rig.start()
    ok(client.turn(client.thread(), "Take one."))
    assert "input_image" in rig.model.saw()


def test_an_mcp_server_inherits_the_companys_certificates(rig):
    rig.configure(tables=mcp())
    client = launch(rig, NODE_EXTRA_CA_CERTS="/company.pem")
    ok(client.turn(client.thread(), "Hi."))
    assert "CA=/company.pem" in json.dumps(rig.model.requests[-1])


def startup(rig, server):
    rig.configure(tables=f'[mcp_servers.s]\nurl = "{server.url}/mcp"\n')
    client = rig.start()
    client.thread()
    update = "mcpServer/startupStatus/updated"
    return client.until(lambda m: m.get("method") == update and m["params"]["status"] != "starting")["params"]


def test_an_mcp_servers_own_reason_is_shown(rig, serve):
    """A server of revision 2026-07-28 alone can explain itself only in the body of a 400."""
    error = {
        "code": -32022,
        "message": "Only 2099-01-01 is supported",
        "data": {"supported": ["2099-01-01"], "requested": "?"},
    }
    server = serve(lambda path, headers, body: (400, {"jsonrpc": "2.0", "id": body.get("id"), "error": error}))
    assert "2099-01-01" in startup(rig, server)["error"]


@beyond
def test_an_mcp_server_of_the_stateless_revision_connects(rig, serve):
    def answer(path, headers, body):
        reply = {"jsonrpc": "2.0", "id": body.get("id")}
        if headers.get("mcp-protocol-version") != "2026-07-28":
            data = {"supported": ["2026-07-28"], "requested": "2025-06-18"}
            return 400, reply | {"error": {"code": -32022, "message": "Unsupported protocol version", "data": data}}
        found = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        result = found if body["method"] == "server/discover" else {"tools": []}
        return 200, reply | {"result": result | {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}}

    assert startup(rig, serve(answer))["status"] == "ready"


def cli(rig, *args):
    return subprocess.run([rig.binary, *args], env=rig.env, input="", capture_output=True, text=True, timeout=60)


def test_mcp_add_and_list(rig):
    assert cli(rig, "mcp", "add", "files", "--", "cat").returncode == 0
    listed = json.loads(cli(rig, "mcp", "list", "--json").stdout)
    assert [(server["name"], server["enabled"]) for server in listed] == [("files", True)]
