"""The MCP client, against a server built with the official package."""

import contextlib
import json
import socket
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.harness.asking import IMAGE
from tests.harness.rig import call, response
from tests.harness.steps import answer, finished, function, offered, outputs, refusal, running, soon, told
from tests.harness.tools import ELICIT, perform, with_env

PROGRAM = str(Path(__file__).parents[1] / "harness" / "official_mcp.py")
STDIO = f'command = "{sys.executable}"\nargs = ["{PROGRAM}"]'
STATUS = "mcpServer/startupStatus/updated"


@contextlib.contextmanager
def http_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        process = subprocess.Popen([sys.executable, PROGRAM, str(listener.fileno())], pass_fds=[listener.fileno()])
    try:
        yield url
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def url():
    with http_server() as started:
        yield started


@pytest.fixture
def start(rig, monkeypatch, request):
    def start(transport, more="", base=None):
        with_env(rig, monkeypatch, TOKEN="sesame")
        where = STDIO.replace('"]', '", "modern"]') if transport == "modern-stdio" else STDIO
        if "stdio" not in transport:
            where = f'url = "{base or request.getfixturevalue("url")}/{transport}"\nbearer_token_env_var = "TOKEN"'
        rig.configure(tables=f"[mcp_servers.the-one]\n{where}\nrequired = true\n{more}")
        client = rig.start()
        return client, client.thread(approvalPolicy="on-request")

    return start


def use(tool, **arguments):
    return response(function(tool, arguments, namespace="mcp__the_one"))


def directly(client, thread, tool, **arguments):
    result = client.ask("mcpServer/tool/call", threadId=thread, server="the-one", tool=tool, arguments=arguments)
    return "".join(part["text"] for part in result["content"])


def status(client, thread):
    return client.ask("mcpServerStatus/list", threadId=thread)["data"][0]


def holds(path, text):
    return soon(lambda: path.exists() and path.read_text() == text, 20)


def as_its_client(url, method, session):
    """The HTTP status of a request in this session."""
    headers = {"authorization": "Bearer sesame", "mcp-session-id": session, "accept": "text/event-stream"}
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            urllib.request.Request(url, headers=headers, method=method)
        ) as answered:
            return answered.status
    except urllib.error.HTTPError as error:
        return error.code


@pytest.mark.parametrize("transport", ["stdio", "sse", "json", "stateless", "modern"])
def test_tools_and_resources_work_over_every_transport(rig, start, transport):
    client, thread = start(transport, 'disabled_tools = ["die"]')
    assert perform(rig, client, thread, use("add", a=2, b=3)).endswith('Output:\n{"total":5}')
    assert [event["status"] for event in client.events(STATUS)] == ["starting", "ready"]
    tools = offered(offered(rig.model.requests[0])["mcp__the_one"])
    assert "die" not in tools and tools["add"]["description"] == "Adds two numbers."
    numbers = {"a": {"type": "integer"}, "b": {"type": "integer"}}
    assert tools["add"]["parameters"] == {"type": "object", "properties": numbers, "required": ["a"]}

    perform(rig, client, thread, use("add", a="two"))
    perform(rig, client, thread, use("picture"))
    image = outputs(rig.model.requests[-1])[-1]["output"][-1]
    assert image == IMAGE
    shown = [(item["server"], item["status"], bool(item["result"])) for item in finished(client, "mcpToolCall")]
    assert shown == [("the-one", "completed", True), ("the-one", "failed", True), ("the-one", "completed", True)]

    [resource] = json.loads(perform(rig, client, thread, call("list_mcp_resources")))["resources"]
    assert (resource["server"], resource["uri"]) == ("the-one", "note://today")
    assert "note://day/{day}" in perform(rig, client, thread, call("list_mcp_resource_templates", server="the-one"))
    read = call("read_mcp_resource", server="the-one", uri="note://day/monday")
    assert "nothing on monday" in perform(rig, client, thread, read)
    assert "The servers are: the-one" in perform(rig, client, thread, call("read_mcp_resource", server="x", uri="y"))

    listed = status(client, thread)
    assert (listed["runtimeStatus"], listed["serverInfo"]["name"]) == ("connected", "official")
    assert listed["authStatus"] == ("unsupported" if transport == "stdio" else "bearerToken")
    assert len(listed["resources"]) == len(listed["resourceTemplates"]) == 1
    contents = client.ask("mcpServer/resource/read", threadId=thread, server="the-one", uri="note://today")["contents"]
    assert contents[0]["text"] == "buy milk"
    assert "disabled" in refusal(client, "mcpServer/tool/call", threadId=thread, server="the-one", tool="die")[1]


@pytest.mark.parametrize("transport", ["stdio", "sse"])
def test_questions_cancellations_and_new_tools_pass_both_ways(rig, start, transport):
    client, thread = start(transport)
    for aside, reply in [(False, {"action": "accept", "content": {"colour": "teal"}}), (True, {"action": "decline"})]:
        rig.model.will(use("ask", aside=aside))
        turn = client.begin(thread, "go")
        assert answer(client, ELICIT, **reply)["params"]["requestedSchema"]["required"] == ["colour"]
        client.finish(turn["id"])
        assert f'"action":"{reply["action"]}"' in told(rig) and ("teal" in told(rig)) != aside

    rig.model.will(use("ask"))
    turn = client.begin(thread, "go")
    question = client.expect(ELICIT)
    client.ask("turn/interrupt", threadId=thread, turnId=turn["id"])
    client.until(lambda m: m.get("params") == {"threadId": thread, "requestId": question["id"]}, "its withdrawal")

    rig.model.will(use("hang", marker=str(marker := rig.root / "marker")))
    turn = client.begin(thread, "go")
    assert holds(marker, "started")
    client.ask("turn/interrupt", threadId=thread, turnId=turn["id"])
    client.finish(turn["id"])
    assert holds(marker, "cancelled") and finished(client, "mcpToolCall")[-1]["status"] == "failed"

    directly(client, thread, "grow")
    assert soon(lambda: "grown" in status(client, thread)["tools"], 20)
    assert '"action":"decline"' in perform(rig, client, thread, use("ask"), method=ELICIT, approvalPolicy="never")
    assert "grown" in offered(offered(rig.model.requests[-1])["mcp__the_one"])


@pytest.mark.parametrize("transport", ["modern", "modern-stdio"])
def test_a_stateless_server_gets_answers_headers_and_cancellations_and_tells_of_new_tools(rig, start, transport):
    client, thread = start(transport)
    asking = client.send("mcpServer/tool/call", threadId=thread, server="the-one", tool="ask_in_result")
    answer(client, ELICIT, action="accept", content={"colour": "teal"})
    assert client.result(asking)["content"][0]["text"] == "chosen: teal"
    for region in ("west", " Zürich\n", "=?base64?YQ==?="):  # The server holds the header to the body.
        assert directly(client, thread, "routed", region=region) == f"in {region}"

    rig.model.will(use("hang", marker=str(marker := rig.root / "marker")))
    turn = client.begin(thread, "go")
    assert holds(marker, "started")
    client.ask("turn/interrupt", threadId=thread, turnId=turn["id"])
    assert holds(marker, "cancelled")

    directly(client, thread, "grow")
    assert soon(lambda: "grown" in status(client, thread)["tools"], 20)


def test_a_call_times_out_and_is_cancelled_but_not_while_a_person_thinks(rig, start):
    client, thread = start("sse", "tool_timeout_sec = 3")
    other = client.thread(approvalPolicy="on-request")
    asking = client.send("mcpServer/tool/call", threadId=other, server="the-one", tool="ask")
    question = client.expect(ELICIT)
    assert "timed out after 3 s" in perform(rig, client, thread, use("hang", marker=str(rig.root / "marker")))
    assert "timed out" in finished(client, "mcpToolCall")[0]["error"]["message"]
    assert holds(rig.root / "marker", "cancelled")
    client.write({"id": question["id"], "result": {"action": "accept", "content": {"colour": "teal"}}})
    assert "teal" in client.result(asking)["content"][0]["text"]


def test_a_session_is_kept_renewed_once_when_forgotten_and_ended_with_the_thread(start, url):
    client, thread = start("json")
    first = directly(client, thread, "whoami")
    assert directly(client, thread, "whoami") == first
    directly(client, thread, "grow_quietly")
    assert as_its_client(f"{url}/json", "DELETE", first) == 200
    asked = [client.send("mcpServer/tool/call", threadId=thread, server="the-one", tool="whoami") for _ in range(3)]
    [second] = {client.result(request)["content"][0]["text"] for request in asked}
    assert second != first and soon(lambda: "unannounced" in status(client, thread)["tools"], 20)
    client.close()
    assert soon(lambda: as_its_client(f"{url}/json", "GET", second) == 404)


def test_an_older_server_that_leaves_its_streams_open_is_spoken_to_in_its_own_version(rig, start):
    versions, over = [], threading.Event()

    class Older(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            versions.append(self.headers["mcp-protocol-version"])
            self.send_response(200 if "id" in message else 202)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            if "id" in message:
                result = {"protocolVersion": "2025-03-26", "tools": [], "content": [{"type": "text", "text": "old"}]}
                self.wfile.write(f"data: {json.dumps({'id': message['id'], 'result': result})}\n\n".encode())
                over.wait(60)

    with ThreadingHTTPServer(("127.0.0.1", 0), Older) as server, contextlib.ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        stack.callback(server.shutdown)
        stack.callback(over.set)
        assert directly(*start("mcp", base=f"http://127.0.0.1:{server.server_port}"), "any") == "old"
    assert versions == [None, *["2025-03-26"] * 3]


def test_a_server_that_dies_fails_its_call_and_is_started_again(rig, start):
    client, thread = start("stdio")
    assert "exited with code 3. last words" in perform(rig, client, thread, use("die"))
    pid = directly(client, thread, "whoami")
    assert [event["status"] for event in client.events(STATUS)[-3:]] == ["failed", "starting", "ready"]
    client.ask("config/mcpServer/reload")
    assert directly(client, thread, "whoami") == pid
    rig.configure()
    client.ask("config/mcpServer/reload")
    assert soon(lambda: not running(pid), 20) and client.ask("mcpServerStatus/list", threadId=thread)["data"] == []


def test_an_http_server_that_dies_fails_its_calls_and_no_more(rig, start):
    with http_server() as own:
        client, thread = start("sse", base=own)
        assert "MCP server `the-one` failed" in perform(rig, client, thread, use("die"))
    assert "MCP server `the-one` failed" in perform(rig, client, thread, use("add", a=1))


def test_each_way_of_not_starting_is_named_and_holds_up_no_turn(rig, url):
    causes = {
        f'url = "{url}/sse"': "HTTP 401; log in with `appserver mcp login s0`, or set `bearer_token_env_var`",
        f'url = "{url}/sse"\nbearer_token_env_var = "UNSET"': "UNSET",
        'url = "nonsense"': "the connection failed",
        'command = "no-such-program"': "no-such-program",
        'command = "sleep"\nargs = ["600"]\nstartup_timeout_sec = 0.1': "startup_timeout_sec",
        'command = "sleep"\nargs = ["600"]\nstartup_timeout_ms = 100': "not ready in time",
        'command = "sh"\nargs = ["-c", "echo $CODEX_HOME >&2"]\nenv_vars = [{ name = "CODEX_HOME" }]': str(rig.home),
        'command = "cat"\nenvironment_id = "cloud"': "`environment_id`",
        "": "either `command` or `url`",
    }
    tables = "".join(f"[mcp_servers.s{number}]\n{table}\n" for number, table in enumerate(causes))
    rig.configure(tables=tables + '[mcp_servers.slow]\ncommand = "sleep"\nargs = ["600"]\nstartup_timeout_sec = 600')
    client = rig.start()
    assert client.turn(client.thread(), "go")["status"] == "completed"
    failures = [client.until(lambda m: m.get("method") == STATUS and m["params"]["error"])["params"] for _ in causes]
    for failure, cause in zip(sorted(failures, key=lambda event: event["name"]), causes.values(), strict=True):
        assert cause in failure["error"]
    code, message = refusal(client, "thread/start", config={"mcp_servers.s3.required": True})
    assert code == -32603 and "no-such-program" in message
