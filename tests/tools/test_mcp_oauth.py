"""Logging in to an MCP server that is built with the official package."""

import socket
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from appserver.config.layers import ConfigSource
from appserver.config.schema.mcp import McpServerConfig
from appserver.tools.mcp.logins import McpLogin
from tests.harness.oauth_mcp import browse, protected_server
from tests.harness.rig import response
from tests.harness.steps import function, refusal, restart
from tests.harness.tools import perform

STATUS = "mcpServer/startupStatus/updated"
COMPLETED = "mcpServer/oauthLogin/completed"


@pytest.fixture
def authority(rig):
    with protected_server() as started:
        rig.configure(tables=f'[mcp_servers.vault]\nurl = "{started.url}"')
        yield started


def settled(client):
    return client.until(lambda m: m.get("method") == STATUS and m["params"]["status"] != "starting")["params"]


def statuses(client, thread):
    [server] = client.ask("mcpServerStatus/list", threadId=thread)["data"]
    return server["authStatus"], server["runtimeStatus"]


def scopes(client, thread):
    return client.ask("mcpServer/tool/call", threadId=thread, server="vault", tool="scopes")["content"][0]["text"]


def log_in(client, **params):
    begun = client.ask("mcpServer/oauth/login", name="vault", **params)
    page = browse(begun["authorizationUrl"])
    ended = client.expect(COMPLETED)["params"]
    assert ended["loginId"] == begun["loginId"]
    return page, ended


def test_a_login_reaches_a_waiting_thread_and_survives_a_restart_and_an_expired_token(rig, authority):
    client = rig.start()
    thread = client.thread()
    assert "HTTP 401" in (error := settled(client)["error"]) and "`appserver mcp login vault`" in error
    assert statuses(client, thread) == ("notLoggedIn", "authenticationRequired")

    page, ended = log_in(client, threadId=thread)
    assert "You are logged in" in page and (ended["success"], ended["threadId"]) == (True, thread)
    assert settled(client)["status"] == "ready" and statuses(client, thread) == ("oAuth", "connected")
    assert "read" in perform(rig, client, thread, response(function("scopes", {}, namespace="mcp__vault")))
    folder = rig.home / "appserver" / "mcp-logins"
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}

    client = restart(rig, client)
    thread = client.thread()
    assert scopes(client, thread) == "read" and authority.refreshes == 0

    # A refresh token works once, so two processes with several calls each must share one refresh.
    other = rig.start()
    callers = [(client, thread), (other, other.thread(config={"mcp_servers.vault.required": True}))] * 2
    authority.expire_access_tokens()
    asked = [
        (one, one.send("mcpServer/tool/call", threadId=own, server="vault", tool="scopes")) for one, own in callers
    ]
    assert [one.result(request)["content"][0]["text"] for one, request in asked] == ["read"] * 4
    assert authority.refreshes == 1
    assert not any(token in str(client.log) for token in (*authority.access, *authority.refresh))

    authority.expire_access_tokens()
    authority.refresh.clear()
    message = refusal(client, "mcpServer/tool/call", threadId=thread, server="vault", tool="scopes")[1]
    assert "expired or was revoked; log in with `appserver mcp login vault`" in message
    assert statuses(client, thread) == ("notLoggedIn", "authenticationRequired")
    assert log_in(client)[1]["success"] and scopes(client, thread) == "read"
    assert statuses(client, thread) == ("oAuth", "connected")


def test_a_client_registered_by_hand_refreshes_a_token_that_ran_out_while_we_were_away(rig, authority):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    authority.admit("mine", "hush", f"http://127.0.0.1:{port}/callback")
    authority.lifetime = 1
    table = f'[mcp_servers.vault]\nurl = "{authority.url}"\noauth = {{ client_id = "mine", client_secret = "hush" }}'
    rig.configure(top=f"mcp_oauth_callback_port = {port}", tables=table)
    client = rig.start()
    client.ask("mcpServer/oauth/login", name="vault")  # Given up, and holding the port.
    begun = client.ask("mcpServer/oauth/login", name="vault", scopes=["read", "write"])
    assert client.expect(COMPLETED)["params"]["error"] == "the login was cancelled"
    assert "You are logged in" in browse(begun["authorizationUrl"])
    authority.lifetime = 3600
    client = restart(rig, client)
    time.sleep(1)
    assert scopes(client, client.thread()) == "read write"
    assert authority.refreshes == 1 and list(authority.clients) == ["mine"]

    moved = client.thread(config={"mcp_servers.vault.url": authority.url + "?other"})
    assert "HTTP 401" in refusal(client, "mcpServer/tool/call", threadId=moved, server="vault", tool="scopes")[1]


def test_a_login_that_is_refused_declined_or_left_says_so(rig, authority):
    client = rig.start("-c", 'mcp_servers.local.command="cat"')
    assert refusal(client, "mcpServer/oauth/login", name="x") == (-32600, "No MCP server named 'x' found.")
    assert "no `url`" in refusal(client, "mcpServer/oauth/login", name="local")[1]
    assert "metadata document" in refusal(client, "mcpServer/oauth/login", name="vault", clientRegistration="cimd")[1]
    assert "cannot log in" in refusal(client, "mcpServer/oauth/login", name="vault", scopes=["unheard-of"])[1]
    keyring = client.thread(config={"mcp_oauth_credentials_store": "keyring", "mcp_servers.local.enabled": False})
    assert "keyring" in refusal(client, "mcpServer/oauth/login", name="vault", threadId=keyring)[1]

    authority.user_agrees = False
    page, ended = log_in(client)
    assert "access_denied" in page and "access_denied" in ended["error"] and not ended["success"]

    client.ask("mcpServer/oauth/login", name="vault", timeoutSecs=1)
    assert "within 1 s" in client.expect(COMPLETED)["params"]["error"]

    query = parse_qs(urlsplit(client.ask("mcpServer/oauth/login", name="vault")["authorizationUrl"]).query)
    assert query["code_challenge_method"] == ["S256"] and query["resource"] == [authority.url]
    assert "not the login" in browse(query["redirect_uri"][0] + "?code=1&state=stale")
    client.close()
    assert client.process.returncode == 0


@pytest.mark.anyio
async def test_the_advice_names_missing_scopes_and_is_safe_to_paste(tmp_path):
    login = McpLogin(ConfigSource(tmp_path), "my vault", McpServerConfig())
    advice = await login.advice('Bearer error="insufficient_scope", scope="a $b"')
    assert "`appserver mcp login 'my vault' --scopes 'a,$b'`" in advice
