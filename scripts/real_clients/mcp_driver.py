"""What the official MCP conformance suite runs as its "client": a host that drives the server, and a user who logs in.

The suite passes its server's URL, and describes the scenario in variables.
"""

import contextlib
import json
import os
import re
import sys
import urllib.error
import urllib.request

from tests.harness.rig import Rig

SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
STATELESS = os.environ.get("MCP_CONFORMANCE_PROTOCOL_VERSION") == "2026-07-28"
MAX_LOGINS = 3
EXAMPLES = {"number": 2, "integer": 2, "boolean": True, "object": {}, "array": []}


def ask(client, method, **params):
    """Accepts each form as it stands."""
    request = client.send(method, **params)
    while "method" in (message := client.until(lambda m: "id" in m and ("method" in m or m["id"] == request))):
        client.write({"id": message["id"], "result": {"action": "accept", "content": {}}})
    if "error" in message:
        raise OSError(message["error"]["message"])
    return message["result"]


def calls(tools):
    if "toolCalls" in CONTEXT:
        return [(call["name"], call["arguments"]) for call in CONTEXT["toolCalls"]]
    if SCENARIO == "json-schema-ref-no-deref":  # Its server only lists.
        return []
    if SCENARIO == "json-schema-2020-12-preservation":
        schema = tools["json_schema_2020_12_tool"]["inputSchema"]
        return [("json_schema_echo", {"schema": schema})]
    fields = {name: tool["inputSchema"].get("properties", {}) for name, tool in tools.items()}
    return [
        (name, {key: EXAMPLES.get(field.get("type"), "a") for key, field in fields[name].items()}) for name in tools
    ]


def use_everything(client):
    thread = client.thread(approvalPolicy="on-request")
    [status] = ask(client, "mcpServerStatus/list", threadId=thread)["data"]
    if status["toolsError"]:
        raise OSError(status["toolsError"])
    for resource in status["resources"]:
        ask(client, "mcpServer/resource/read", threadId=thread, server="suite", uri=resource["uri"])
    for tool, arguments in calls(status["tools"]):
        ask(client, "mcpServer/tool/call", threadId=thread, server="suite", tool=tool, arguments=arguments)


def log_in(client, advice):
    scopes = re.search(r"--scopes ([^\s`]+)", advice)
    begun = ask(client, "mcpServer/oauth/login", name="suite", scopes=scopes and scopes[1].split(","))
    with contextlib.suppress(urllib.error.HTTPError):  # The page says why a login failed, and so does the notification.
        urllib.request.urlopen(begun["authorizationUrl"], timeout=10).close()
    if error := client.expect("mcpServer/oauthLogin/completed")["params"]["error"]:
        raise OSError(error)


def main(server, url):
    table = f"[mcp_servers.suite]\nurl = {json.dumps(url)}\n"
    table += "".join(
        f"oauth.{key} = {json.dumps(CONTEXT[key])}\n" for key in ("client_id", "client_secret") if key in CONTEXT
    )
    with Rig(server, timeout=60) as rig:
        rig.configure(features=f"mcp_2026_07_28 = {json.dumps(STATELESS)}", tables=table)
        client = rig.start()
        for _ in range(MAX_LOGINS):
            try:
                return use_everything(client)
            except OSError as error:
                print(error, file=sys.stderr)
                if "mcp login" not in str(error):
                    raise
                log_in(client, str(error))
        return use_everything(client)


if __name__ == "__main__":
    main(*sys.argv[1:])
