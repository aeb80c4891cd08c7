"""Tool schemas that a provider would refuse."""

import json
import re
import sys

import pytest

from tests.harness.rig import response
from tests.harness.steps import function, offered
from tests.harness.vendors import claude, ok, on, refusal

STDIO = """
import json, sys
tool, result = json.loads(sys.argv[1])
for line in sys.stdin:
    asked = json.loads(line)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
    hello["serverInfo"] = {"name": "s", "version": "1"}
    known = {"initialize": hello, "tools/list": {"tools": [tool]}, "tools/call": result}
    if "id" in asked:
        unknown = {"error": {"code": -32601, "message": "?"}}
        answer = {"result": known[asked["method"]]} if asked["method"] in known else unknown
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


def mcp(schema=(), result=None):
    tool = {"name": "shot", "inputSchema": {"type": "object", **dict(schema)}, "annotations": {"readOnlyHint": True}}
    arguments = json.dumps(["-c", STDIO, json.dumps([tool, result])])
    return f"[mcp_servers.s]\ncommand = {json.dumps(sys.executable)}\nargs = {arguments}\nrequired = true\n"


@pytest.mark.beyond
@pytest.mark.parametrize("schema", [
    {"properties": {"a": {"type": "string"}, "b": {"type": "string"}},
     "anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    {"properties": {"$filter": {"type": "string"}}},
], ids=["root-anyOf", "property-name"])  # fmt: skip
def test_one_mcp_schema_does_not_fail_every_anthropic_turn(rig, serve, schema):
    def answer(path, headers, body):
        for index, given in enumerate(tool["input_schema"] for tool in body["tools"]):
            if {"anyOf", "oneOf", "allOf"} & set(given):
                return refusal(
                    f"tools.{index}.custom.input_schema: "
                    "input_schema does not support oneOf, allOf, or anyOf at the top level"
                )
            if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in given["properties"]):
                return refusal(f"tools.{index}.custom.input_schema.properties: Property keys should match pattern")
        return claude()

    client, thread = on(rig, serve(answer), "anthropic", "claude-sonnet-5-6", tables=mcp(schema))
    ok(client.turn(thread, "Hi."))


def one_turn(rig, prompt="go", **params):
    client = rig.start()
    client.turn(client.thread(**params), prompt)
    return client


CANNED_MCP = """\
import json, sys
answers = json.load(open(sys.argv[1]))
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = answers.get(request["method"], {})
        if request["method"] == "initialize":
            result = {**request["params"], "capabilities": {"tools": {}}, "serverInfo": {"name": "c", "version": "1"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def serve_tool(rig, schema, result=None):
    answers = {"tools/list": {"tools": [{"name": "act", "inputSchema": schema}]}, "tools/call": result}
    (rig.root / "canned.py").write_text(CANNED_MCP)
    (rig.root / "canned.json").write_text(json.dumps(answers))
    args = [str(rig.root / "canned.py"), str(rig.root / "canned.json")]
    rig.configure(tables=f'[mcp_servers.c]\ncommand = "{sys.executable}"\nargs = {json.dumps(args)}\nrequired = true')
    if result:
        rig.model.will(response(function("act", {}, namespace="mcp__c")))
    one_turn(rig)
    return offered(offered(rig.model.requests[0])["mcp__c"])["act"]["parameters"]


def check_plain_root(parameters, names):
    """Hosted providers are reported to refuse the whole request otherwise."""
    assert not {"anyOf", "oneOf", "allOf"} & set(parameters)
    assert set(parameters["properties"]) == names


@pytest.mark.beyond
def test_a_tool_schema_has_no_union_at_its_root(rig):
    schema = {"type": "object", "properties": {"id": {"type": "string"}, "url": {"type": "string"}}}
    check_plain_root(serve_tool(rig, schema | {"anyOf": [{"required": ["id"]}, {"required": ["url"]}]}), {"id", "url"})
