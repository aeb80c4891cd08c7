"""MCP over HTTP: logins, the stateless revision and lists."""

import json
import re
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from tests.harness.rig import RpcError

STATELESS = "2026-07-28"


def tool(name, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties}}


class Service:
    """An MCP server on loopback that is its own authorization server. A token is the list of its scopes."""

    def __init__(self):
        self.handshake = True  # Whether it takes `initialize`. It always takes the stateless revision.
        self.needs = {}  # The scope that each method needs.
        self.tools = [tool("plain")]
        self.pages = {}  # The tools and the next cursor, for each cursor, where a test wants more than one page.
        self.methods = []
        service = self

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *args):
                pass

            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, answer, headers = service.answer(urlsplit(self.path), self.headers, body.decode())
                data = b"" if answer is None else json.dumps(answer).encode()
                self.send_response(status)
                for name, value in {"content-type": "application/json", "content-length": len(data), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

            do_POST = do_GET

        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=(0.05,), daemon=True).start()

    def answer(self, url, headers, body):
        if url.path == "/mcp":
            return self.rpc(json.loads(body), headers) if body else (405, None, {})
        if self.needs and "oauth-protected-resource" in url.path:
            return (
                200,
                {"resource": f"{self.url}/mcp", "authorization_servers": [self.url], "scopes_supported": ["read"]},
                {},
            )
        if self.needs and url.path == "/.well-known/oauth-authorization-server":
            ends = {f"{name}_endpoint": f"{self.url}/{name}" for name in ("authorization", "token", "registration")}
            offers = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            return 200, {"issuer": self.url, **ends, **offers}, {}
        if url.path == "/registration":
            return 201, {**json.loads(body), "client_id": "someone"}, {}
        if url.path == "/authorization":
            query = dict(parse_qsl(url.query))
            back = urlencode({"code": query.get("scope", "none").replace(" ", ","), "state": query["state"]})
            return 302, None, {"location": f"{query['redirect_uri']}?{back}"}
        if url.path == "/token":
            scopes = dict(parse_qsl(body))["code"]
            return 200, {"access_token": scopes, "token_type": "Bearer", "scope": scopes.replace(",", " ")}, {}
        return 404, None, {}

    def rpc(self, message, headers):
        method, envelope = message["method"], {"jsonrpc": "2.0", "id": message.get("id")}
        self.methods.append(method)
        if method == "initialize" and not self.handshake:
            return 400, {**envelope, "error": {"code": -32600, "message": "a header is missing"}}, {}
        held = headers.get("authorization", "").removeprefix("Bearer ")
        if (scope := self.needs.get(method)) and scope not in held.split(","):
            why = 'error="insufficient_scope", ' if held else ""
            where = f'resource_metadata="{self.url}/.well-known/oauth-protected-resource/mcp"'
            return 403 if held else 401, None, {"www-authenticate": f'Bearer {why}scope="{scope}", {where}'}
        if "id" not in message:
            return 202, None, {}
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "service", "version": "1"}}
        result = {
            "initialize": {"protocolVersion": "2025-06-18", **about},
            "server/discover": {"supportedVersions": [STATELESS], **about},
            "tools/list": {"tools": self.tools},
            "tools/call": {"content": []},
        }.get(method, {})
        if self.pages and method == "tools/list":
            result = dict(zip(("tools", "nextCursor"), self.pages[message["params"].get("cursor")], strict=True))
        return (
            200,
            {**envelope, "result": {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", **result}},
            {},
        )


@pytest.fixture
def service():
    started = Service()
    yield started
    started.http.shutdown()
    started.http.server_close()


def connect(rig, service, stateless=False):
    table = f'[mcp_servers.service]\nurl = "{service.url}/mcp"'
    rig.configure('mcp_oauth_credentials_store = "file"', f"mcp_2026_07_28 = {json.dumps(stateless)}", table)
    return rig.start()


def opened(client):
    """A new thread, and how the service started in it."""
    thread_id = client.thread()

    def settled(m):
        update = m["params"] if m.get("method") == "mcpServer/startupStatus/updated" else {}
        return update.get("threadId") == thread_id and update["status"] in ("ready", "failed")

    return thread_id, client.until(settled, "the service's start")["params"]


def log_in(client, scopes=None):
    address = client.ask("mcpServer/oauth/login", name="service", scopes=scopes)["authorizationUrl"]
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=10).close()
    assert client.expect("mcpServer/oauthLogin/completed")["params"]["success"]


@pytest.mark.beyond
def test_following_the_advice_to_add_a_scope_keeps_the_scopes_already_granted(rig, service):
    service.needs = {"tools/list": "read", "tools/call": "write"}
    client = connect(rig, service)
    log_in(client)
    with pytest.raises(RpcError) as refused:
        client.ask("mcpServer/tool/call", threadId=opened(client)[0], server="service", tool="plain", arguments={})
    advised = re.search(r"--scopes ([^\s`]+)", refused.value.message)
    log_in(client, advised and advised[1].split(","))
    thread_id, start = opened(client)
    assert start["status"] == "ready", start["error"]
    client.ask("mcpServer/tool/call", threadId=thread_id, server="service", tool="plain", arguments={})


def test_a_stateless_server_that_wants_a_login_says_so(rig, service):
    service.handshake, service.needs = False, {"server/discover": "read"}
    _, start = opened(connect(rig, service, stateless=True))
    assert "mcp login" in start["error"], start["error"]


def test_the_switch_for_the_stateless_revision_opens_with_discovery(rig, service):
    opened(connect(rig, service, stateless=True))
    assert service.methods[0] == "server/discover", service.methods


def test_a_tool_whose_header_annotations_are_invalid_is_not_offered(rig, service):
    service.handshake = False
    service.tools += [
        tool("blank", a={"type": "string", "x-mcp-header": ""}),
        tool("nested", a={"type": "object", "x-mcp-header": "A"}),
    ]
    client = connect(rig, service, stateless=True)
    [status] = client.ask("mcpServerStatus/list", threadId=opened(client)[0])["data"]
    assert list(status["tools"]) == ["plain"]


def listed_tools(client):
    return list(client.ask("mcpServerStatus/list", threadId=opened(client)[0])["data"][0]["tools"])


@pytest.mark.beyond
@pytest.mark.parametrize(("stateless", "names"), [(True, ["a", "b"]), (False, ["a"])])
def test_an_empty_cursor_ends_a_list_only_before_the_stateless_revision(rig, service, stateless, names):
    service.pages = {None: ([tool("a")], ""), "": ([tool("b")], None)}
    assert listed_tools(connect(rig, service, stateless)) == names


@pytest.mark.beyond
def test_a_list_that_goes_round_is_read_once_and_one_without_end_is_refused(rig, service):
    service.pages = {None: ([tool("a")], "more"), "more": ([tool("b")], "again"), "again": ([tool("a")], "more")}
    assert listed_tools(client := connect(rig, service)) == ["a", "b"]
    large = {"description": "x" * (1 << 20)}
    service.pages = {n and str(n): ([tool(f"t{n}") | large], str((n or 0) + 1)) for n in (None, *range(1, 40))}
    assert "16 MiB" in opened(client)[1]["error"]


@pytest.mark.beyond
def test_an_answer_is_fetched_again_from_the_last_whole_event_of_a_stream_that_ended(rig):
    seen = []

    class Polling(BaseHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def stream(self, text):
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(text.encode())

        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if message["method"] == "tools/call":
                seen.append(message["id"])
                self.stream("id: whole\nretry: 10\ndata:\n\nid: cut\ndata: {")
            else:
                self.stream(f"data: {json.dumps({'id': message.get('id'), 'result': {}})}\n\n")

        def do_GET(self):
            result = {"content": [{"type": "text", "text": self.headers["last-event-id"]}]}
            self.stream(f"id: next\ndata: {json.dumps({'id': seen[0], 'result': result})}\n\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Polling) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        rig.configure(tables=f'[mcp_servers.slow]\nurl = "http://127.0.0.1:{server.server_port}"')
        client = rig.start()
        result = client.ask("mcpServer/tool/call", threadId=client.thread(), server="slow", tool="any")
        server.shutdown()
    assert (result["content"][0]["text"], len(seen)) == ("whole", 1)
