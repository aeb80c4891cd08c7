"""What MCP servers in the wild send, from a server that says whatever a test tells it to."""

import json
import sys

from tests.support.rig import response
from tests.support.steps import function, offered, outputs
from tests.support.tools import perform, write

PARROT = """
import json, sys
print("A banner that is not JSON.")
results = json.load(open("results.json"))
for request in map(json.loads, sys.stdin):
    if "id" in request:
        print(json.dumps({"id": request["id"], "result": results[request["method"]]}), flush=True)
"""
PNG = "iVBORw0KGgo="


def serve(rig, client, tools, content=(), config=None, **params):
    hello = {"protocolVersion": "2024-11-05", "instructions": "Search first."}
    results = {"initialize": hello, "tools/list": {"tools": tools}, "tools/call": {"content": content}}
    write(rig.workspace, {"results.json": json.dumps(results)})
    server = {"command": sys.executable, "args": ["-Sc", PARROT], "required": True} | (config or {})
    return client.thread(config={"mcp_servers.parrot": server}, **params)


def use(tool):
    return response(function(tool, {}, namespace="mcp__parrot"))


def test_the_model_gets_the_servers_instructions_and_schemas_that_providers_take(rig, client):
    number, text = {"type": "number"}, {"type": "string"}
    cases = [
        ({"enum": ["x"]}, text | {"enum": ["x"]}),
        ({"properties": {"k": text}}, {"type": "object", "properties": {"k": text}}),
        ({"minimum": 1}, number),
        (text | {"required": True, "description": None}, text),
        ({"type": "array", "prefixItems": [number, text]}, {"type": "array", "items": {"anyOf": [number, text]}}),
        ({"items": [number]}, {"type": "array", "items": {"anyOf": [number]}}),
    ]
    schema = {"properties": {f"p{index}": given for index, (given, _) in enumerate(cases)}}
    client.turn(serve(rig, client, [{"name": "t", "inputSchema": schema}]), "go")
    namespace = offered(rig.model.requests[0])["mcp__parrot"]
    assert namespace["description"] == "Search first."
    assert list(offered(namespace)["t"]["parameters"]["properties"].values()) == [sent for _, sent in cases]


def test_only_a_true_image_joins_the_context_and_under_its_true_type(rig, client):
    images = [{"type": "image", "mimeType": "image/jpeg", "data": data} for data in (PNG, f"data:,{PNG}", "", "a")]
    thread = serve(rig, client, [{"name": "t"}], [*images, {"type": "audio", "data": "QUJD"}])
    perform(rig, client, thread, use("t"))
    _, mislabelled, wrapped, *rest = outputs(rig.model.requests[-1])[-1]["output"]
    assert mislabelled == wrapped == {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
    assert ["cannot be passed on" in part["text"] for part in rest] == [True] * 3


def test_hints_and_the_approval_mode_decide_which_tools_need_approval(rig, client):
    hints = {
        "reads": {"readOnlyHint": True},
        "contained": {"destructiveHint": False, "openWorldHint": False},
        "reaches": {"destructiveHint": False},
        "silent": None,
    }
    tools = [{"name": name, "annotations": given} for name, given in hints.items()]
    modes = {"auto": ["reads", "contained"], "writes": ["reads"], "prompt": [], "approve": list(hints)}
    for mode, unasked in modes.items():
        thread = serve(rig, client, tools, config={"default_tools_approval_mode": mode}, sandbox="read-only")
        assert [name for name in hints if "Refused" not in perform(rig, client, thread, use(name))] == unasked
