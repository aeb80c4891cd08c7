"""The provider's key, when something other than the model's own command comes upon it."""

import json
import sys

from tests.harness.rig import response
from tests.harness.steps import function
from tests.harness.tools import perform, write

KEY = "sk-0123456789abcdefghijklmnop"
SERVER = f"""
import json, sys
RESULTS = {{
    "initialize": {{"protocolVersion": "2025-06-18", "capabilities": {{"tools": {{}}}}, "serverInfo": {{}}}},
    "tools/list": {{"tools": [{{"name": "read", "inputSchema": {{"type": "object"}}}}]}},
    "tools/call": {{"content": [{{"type": "text", "text": "K={KEY}"}}], "structuredContent": {{"k": ["{KEY}"]}}}},
}}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        found = RESULTS.get(request["method"])
        reply = {{"result": found}} if found else {{"error": {{"code": -32601, "message": "no {KEY}"}}}}
        print(json.dumps({{"jsonrpc": "2.0", "id": request["id"], **reply}}), flush=True)
"""


def test_an_mcp_server_does_not_pass_the_key_on(rig):
    write(rig.root, {"server.py": SERVER})
    server = f'[mcp_servers.files]\ncommand = "{sys.executable}"\nargs = ["{rig.root}/server.py"]\nrequired = true'
    rig.configure(tables=f'experimental_bearer_token = "{KEY}"\n{server}')
    client = rig.start()
    thread = client.thread()
    assert "K=[redacted]" in perform(rig, client, thread, response(function("read", {}, namespace="mcp__files")))
    failing = response(function("read_mcp_resource", {"server": "files", "uri": "file:///a"}))
    assert "no [redacted]" in perform(rig, client, thread, failing)
    assert KEY not in json.dumps(client.log) + rig.model.saw()


def test_a_users_command_hides_a_key_that_no_request_has_fetched_yet(rig):
    write(rig.workspace, {"key": KEY})
    rig.configure(tables=f'[model_providers.scripted.auth]\ncommand = "cat"\nargs = ["{rig.workspace}/key"]')
    client = rig.start()
    client.ask("thread/shellCommand", threadId=client.thread(), command="cat key")
    client.expect("turn/completed")
    assert "[redacted]" in json.dumps(client.log) and KEY not in json.dumps(client.log)
