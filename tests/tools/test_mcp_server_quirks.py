"""What MCP servers in the wild send, from a server that says whatever a test tells it to."""

import json
import sys

import pytest

from appserver.tools.mcp.content import resource_parts, tool_parts
from tests.harness.asking import IMAGE, PIXEL
from tests.harness.rig import response
from tests.harness.steps import function, offered, outputs, refusal
from tests.harness.tools import perform, write
from tests.harness.vendors import serving

PARROT = """
import json, sys
print("A banner that is not JSON.")
results = json.load(open("results.json"))
for request in map(json.loads, sys.stdin):
    if "id" in request:
        print(json.dumps({"id": request["id"], "result": results[request["method"]]}), flush=True)
"""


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
    images = [{"type": "image", "mimeType": "image/jpeg", "data": data} for data in (PIXEL, f"data:,{PIXEL}", "", "a")]
    thread = serve(rig, client, [{"name": "t"}], [*images, {"type": "audio", "data": "QUJD"}])
    perform(rig, client, thread, use("t"))
    _, mislabelled, wrapped, *rest = outputs(rig.model.requests[-1])[-1]["output"]
    assert mislabelled == wrapped == {"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}"}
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


def said(text):
    return {"type": "text", "text": text}


@pytest.mark.parametrize(
    ("content", "structured", "texts"),
    [
        ([said("Two rows; more on page 2.")], {"rows": 2}, ["Two rows; more on page 2.", '{"rows":2}']),
        ([said('{\n  "rows": 2\n}')], {"rows": 2}, ['{"rows":2}']),
        ([said("a"), said("1"), said("note")], {"result": ["a", 1]}, ["note", '{"result":["a",1]}']),
        ([said("done")], {}, ["done"]),
        ([], [], ["[]"]),
        ([{"type": "resource", "resource": {"uri": "x:", "text": "a\nb"}}], None, ["Resource x::\na\nb"]),
    ],
)
def test_text_beside_structured_content_is_kept_unless_it_repeats_it(content, structured, texts):
    parts = tool_parts({"content": content, "structuredContent": structured}, None)
    assert [part["text"] for part in parts] == texts


def test_a_blob_is_passed_on_as_an_image_or_as_text_and_never_as_base64():
    blobs = [("image/png", PIXEL), (None, PIXEL), ("text/plain", "aGk="), ("application/pdf", "JVBERg==")]
    parts = resource_parts({"contents": [{"uri": "u", "mimeType": kind, "blob": blob} for kind, blob in blobs]})
    assert parts[1] == parts[3] == IMAGE and parts[4] == {"text": "Resource u:\nhi"}
    assert "application/pdf, which cannot be passed on" in parts[5]["text"]


def test_keys_that_narrow_are_obeyed(rig, client):
    thread = serve(rig, client, [{"name": "t"}], [said("x" * 5000)], {"tools": {"t": {"output_token_limit": 10}}})
    assert len(perform(rig, client, thread, use("t"))) < 300
    client.turn(serve(rig, client, [{"name": "t"}], config={"omit_tools_from": ["direct"]}), "go")
    assert "mcp__parrot" not in offered(rig.model.requests[-1])
    for key, value in [("bearer_token", "t"), ("auth", "chatgpt"), ("env_vars", [{"name": "A", "source": "remote"}])]:
        server = {"command": "cat", "required": True, key: value}
        assert f"`{key}" in refusal(client, "thread/start", config={"mcp_servers.s": server})[1]


WORDY = """
import json, sys
held = None
for request in map(json.loads, sys.stdin):
    tool = request.get("params", {}).get("name")
    if tool == "patient":
        held = request
    elif "id" in request:
        print(json.dumps({"id": request["id"], "result": {"pad": "x" * (65 << 20) if tool else ""}}), flush=True)
        if held:
            print(json.dumps({"id": held["id"], "result": {}}), flush=True)
"""


def test_an_answer_past_the_size_limit_fails_its_own_call_at_once_and_no_other(client):
    thread = client.thread(config={"mcp_servers.s": {"command": sys.executable, "args": ["-Sc", WORDY]}})
    patient = client.send("mcpServer/tool/call", threadId=thread, server="s", tool="patient")
    assert "size limit of 64 MiB" in refusal(client, "mcpServer/tool/call", threadId=thread, server="s", tool="big")[1]
    assert client.result(patient)["content"] == []


@pytest.fixture
def over_http(client):
    """Starts a thread on a server that answers tool calls with `respond`, and all else with an empty result."""
    with serving() as stand_in:

        def start(respond, **config):
            def answer(path, headers, body):
                return respond(headers, body) or {"id": body.get("id"), "result": {}}

            server = {"url": stand_in(answer).url, "required": True, **config}
            return client.thread(config={"mcp_servers.s": server})

        yield start


def test_an_http_error_is_told_in_the_servers_own_words(client, over_http):
    detailed = {"id": None, "error": {"code": -32603, "message": "Internal error", "data": "disk full"}}
    cases = {
        'HTTP 403 ({"detail": "Plan expired"})': (403, {"detail": "Plan expired"}),
        "Internal error (disk full)": (500, detailed),
        "size limit of 64 MiB": b"data: " + b"x" * (65 << 20),
    }
    thread = over_http(lambda _, body: cases.get(body.get("params", {}).get("name")))
    for told in cases:
        assert told in refusal(client, "mcpServer/tool/call", threadId=thread, server="s", tool=told)[1]


@pytest.mark.parametrize("version", ["2026-07-28", "2025-11-25"])
def test_a_server_that_refuses_our_first_version_is_asked_in_another(client, over_http, version):
    def respond(headers, body):
        if body["method"] == "server/discover":
            return {"id": body["id"], "result": {"supportedVersions": [version]}}
        if version in (headers["mcp-protocol-version"], body.get("params", {}).get("protocolVersion")):
            return None
        named = {"code": -32022, "message": "No", "data": {"supported": [version]}}
        return (404, {}) if version == "2026-07-28" else (400, {"id": None, "error": named})

    assert client.ask("mcpServer/tool/call", threadId=over_http(respond), server="s", tool="t")["content"] == []


def test_a_server_that_takes_no_parallel_calls_gets_them_one_at_a_time(rig, client, over_http):
    def respond(headers, body):
        if body["method"] == "tools/list":
            return {"id": body["id"], "result": {"tools": [{"name": "t"}]}}
        return None

    thread = over_http(respond, supports_parallel_tool_calls=False)
    rig.model.will(response(*(function("t", {}, namespace="mcp__s") for _ in range(2))))
    client.turn(thread, "go")
    steps = [m["method"] for m in client.log if m.get("params", {}).get("item", {}).get("type") == "mcpToolCall"]
    assert steps == ["item/started", "item/completed"] * 2


def test_a_headers_helper_is_run_again_when_its_token_is_refused(rig, client, over_http):
    def grant(token):
        write(rig.workspace, {"headers.json": json.dumps({"Authorization": token})})
        valid[:] = [token]

    def respond(headers, body):
        return None if headers["authorization"] in valid else (401, {})

    valid = []
    grant("first")
    thread = over_http(respond, http_headers_helper="cat headers.json")
    grant("second")
    assert client.ask("mcpServer/tool/call", threadId=thread, server="s", tool="t")["content"] == []
    write(rig.workspace, {"headers.json": "a secret"})
    valid.clear()
    message = refusal(client, "mcpServer/tool/call", threadId=thread, server="s", tool="t")[1]
    assert "must print a JSON object" in message and "secret" not in message
