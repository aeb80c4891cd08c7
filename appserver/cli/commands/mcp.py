"""`appserver mcp`: add, list and remove MCP servers, and log in to them. The spelling and JSON are the reference's."""

import argparse
import re
import shlex
import sys
import threading
import webbrowser

import anyio
import anyio.to_thread

from appserver.cli.config_flags import add_overrides
from appserver.cli.startup import config_source
from appserver.cli.terminal.formatting import print_table
from appserver.cli.terminal.screen import say, say_json
from appserver.config.edits import edit_config
from appserver.config.layers import Config, ConfigSource, lookup, read_table
from appserver.config.schema.mcp import McpServerConfig
from appserver.protocol.config import ConfigEdit
from appserver.protocol.errors import RpcError
from appserver.protocol.mcp import AuthStatus
from appserver.support.jsons import Json, to_text, without_nulls
from appserver.support.tasks import gather, task_group
from appserver.tools.mcp.login_flow import FIXED_CALLBACK, LOGIN_SECONDS, LoginAttempt, attempt_login, login_for
from appserver.tools.mcp.logins import McpLogin, auth_status

# Each status as the JSON spells it, and as a person reads it.
AUTH_NAMES: dict[AuthStatus, tuple[str, str]] = {
    "unknown": ("unknown", "Unknown"),
    "unsupported": ("unsupported", "Unsupported"),
    "notLoggedIn": ("not_logged_in", "Not logged in"),
    "bearerToken": ("bearer_token", "Bearer token"),
    "oAuth": ("o_auth", "OAuth"),
}
HTTP_FLAGS = {
    "--bearer-token-env-var": ("VARIABLE", "the variable that holds the server's token"),
    "--oauth-client-id": ("ID", "an OAuth client that you registered yourself"),
    "--oauth-client-secret": ("SECRET", "that client's secret"),
    "--oauth-resource": ("URL", "the resource to ask tokens for, if it is not the server's URL"),
}
REGISTRATIONS = ["auto", "cimd", "dcr"]


def add_mcp_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        added = actions.add_parser(name, help=summary, description=summary)
        add_overrides(added, "innermost")
        if name != "list":
            added.add_argument("name", help="the server's name")
        return added

    add = action("add", "add a server to config.toml, or replace one: give --url URL, or -- COMMAND...")
    add.add_argument("program", nargs="*", metavar="COMMAND", help="starts the server")
    add.add_argument("--env", action="append", default=[], metavar="KEY=VALUE", help="set a variable for the command")
    add.add_argument("--url", help="the address of a server on streamable HTTP")
    for flag, (metavar, summary) in HTTP_FLAGS.items():
        add.add_argument(flag, metavar=metavar, help=summary)
    action("list", "list the servers").add_argument("--json", action="store_true", help="print JSON")
    action("get", "show one server's settings").add_argument("--json", action="store_true", help="print JSON")
    action("remove", "remove a server from config.toml")
    login = action("login", "log in to a server with OAuth")
    login.add_argument("--scopes", metavar="SCOPE,SCOPE", help="the scopes to ask for")
    login.add_argument("--no-browser", action="store_true", help="print the URL, and take the final address on stdin")
    action("logout", "delete a server's OAuth tokens")
    for each in (add, login):
        each.add_argument("--oauth-client-registration", type=str.lower, choices=REGISTRATIONS, help="how to register")


def mcp_command(args: argparse.Namespace) -> int:
    source = config_source(args)
    match args.action:
        case "add":
            _add(source, args)
        case "list":
            _list(source, args.json)
        case "get":
            _get(source, args.name, args.json)
        case "remove":
            _remove(source, args.name)
        case "login":
            scopes = (args.scopes or "").replace(",", " ").split() or None
            anyio.run(log_in, source.load(), args.name, scopes, args.oauth_client_registration, not args.no_browser)
        case "logout":
            anyio.run(log_out, source.load(), args.name)
    return 0


def _add(source: ConfigSource, args: argparse.Namespace) -> None:
    if not re.fullmatch(r"[\w:@/.-]+", args.name, re.ASCII):
        raise RpcError(f"invalid server name '{args.name}': use letters, digits and any of - _ : @ / .")
    if bool(args.url) == bool(args.program):
        raise RpcError("give either --url URL, or a command after `--`")
    _write(source, args.name, _http_table(args) if args.url else _stdio_table(args))
    say(f"Added global MCP server '{args.name}'.")
    if args.oauth_client_id:
        say(f"OAuth callback URL: {FIXED_CALLBACK}")
    config = source.load()
    login = McpLogin(config.source, args.name, config.values.mcp_servers[args.name])
    status = anyio.run(auth_status, login)
    if status == "notLoggedIn" and sys.stdin.isatty():  # A script must not be left waiting for a browser.
        anyio.run(log_in, config, args.name, None, args.oauth_client_registration, True)
    elif status == "notLoggedIn":
        say(f"It needs a login. Run `appserver mcp login {args.name}`.")
    elif status == "unknown":
        say(f"It could not be asked whether it needs a login. If it does, run `appserver mcp login {args.name}`.")


def _stdio_table(args: argparse.Namespace) -> Json:
    for flag in HTTP_FLAGS:
        if getattr(args, flag.removeprefix("--").replace("-", "_")):
            raise RpcError(f"{flag} is only for a server with --url")
    if not all(re.match("[^=]+=", pair) for pair in args.env):
        raise RpcError("--env takes KEY=VALUE")
    command, *arguments = args.program
    env = dict(pair.split("=", 1) for pair in args.env)
    return without_nulls({"command": command, "args": arguments or None, "env": env or None})


def _http_table(args: argparse.Namespace) -> Json:
    if args.env:
        raise RpcError("--env is only for a server with a command")
    if not re.match(r"(?i)https?://[^/\s]", args.url):
        raise RpcError("--url must begin with http:// or https://, and name a host")
    if args.oauth_client_secret and not args.oauth_client_id:
        raise RpcError("--oauth-client-secret needs --oauth-client-id")
    table = {"url": args.url, "bearer_token_env_var": args.bearer_token_env_var, "oauth_resource": args.oauth_resource}
    if args.oauth_client_id:
        client = {"client_id": args.oauth_client_id, "client_secret": args.oauth_client_secret}
        table["oauth"] = without_nulls(client) | {"callback_url": FIXED_CALLBACK}
    return without_nulls(table)


def _remove(source: ConfigSource, name: str) -> None:
    if lookup(read_table(source.user_file), ["mcp_servers", name]) is not None:
        _write(source, name, None)
        say(f"Removed global MCP server '{name}'.")
        return
    for layer in source.load().active_layers:
        if lookup(layer.table, ["mcp_servers", name]) is not None:
            raise RpcError(f"the MCP server '{name}' is set in {layer.path}; remove it there")
    say(f"No MCP server named '{name}' found.")


def _write(source: ConfigSource, name: str, table: Json | None) -> None:
    quoted = re.sub(r'(["\\])', r"\\\1", name)
    edit = {"keyPath": f'mcp_servers."{quoted}"', "value": table, "mergeStrategy": "replace"}
    edit_config(source, [ConfigEdit.parse(edit)])


def _list(source: ConfigSource, as_json: bool) -> None:
    config = source.load()
    logins = [McpLogin(config.source, name, server) for name, server in sorted(config.values.mcp_servers.items())]
    found = list(zip(logins, anyio.run(gather, auth_status, logins), strict=True))
    if as_json:
        say_json([_described(one.name, one.config) | {"auth_status": AUTH_NAMES[auth][0]} for one, auth in found])
    elif found:
        rows = [
            [one.name, "enabled" if one.config.enabled else "disabled", AUTH_NAMES[auth][1], _address(one.config)]
            for one, auth in found
        ]
        print_table(["Name", "Status", "Auth", "Command or URL"], rows)
    else:
        say("No MCP servers are configured. Add one with `appserver mcp add NAME -- COMMAND`.")


def _get(source: ConfigSource, name: str, as_json: bool) -> None:
    if not (server := source.load().values.mcp_servers.get(name)):
        raise RpcError(f"No MCP server named '{name}' found.")
    if as_json:
        disabled = server.disabled_tools if "disabled_tools" in server.model_fields_set else None
        say_json(_described(name, server) | {"enabled_tools": server.enabled_tools, "disabled_tools": disabled})
        return
    settings = {"enabled": server.enabled, "transport": _transport(server)["type"]}
    settings |= server.model_dump(exclude_unset=True, exclude={"bearer_token": True, "oauth": {"client_secret"}})
    say(name)
    for key, value in settings.items():
        if key in ("env", "http_headers") and isinstance(value, dict):  # Their values are often secrets.
            value = ", ".join(f"{inner}=*****" for inner in value)
        say(f"  {key}: {value if isinstance(value, str) else to_text(value)}")


def _address(server: McpServerConfig) -> str:
    return server.url or shlex.join([server.command or "", *server.args])


def _described(name: str, server: McpServerConfig) -> Json:
    given = server.model_fields_set
    startup_given = given & {"startup_timeout_sec", "startup_timeout_ms"}
    return {
        "name": name,
        "enabled": server.enabled,
        "disabled_reason": None,
        "transport": _transport(server),
        "startup_timeout_sec": server.startup_seconds if startup_given else None,
        "tool_timeout_sec": server.tool_timeout_sec if "tool_timeout_sec" in given else None,
    }


def _transport(server: McpServerConfig) -> Json:
    given = server.model_dump(exclude_unset=True)
    if server.url:
        keys = ("url", "bearer_token_env_var", "http_headers", "env_http_headers", "http_headers_helper")
        return {"type": "streamable_http"} | {key: given.get(key) for key in keys}
    defaults: Json = {"command": None, "args": [], "env": None, "env_vars": [], "cwd": None}
    return {"type": "stdio"} | {key: given.get(key, default) for key, default in defaults.items()}


async def log_in(config: Config, name: str, scopes: list[str] | None, registration: str | None, browser: bool) -> None:
    login = login_for(config, name)
    async with attempt_login(config, login, scopes, registration) as attempt, task_group() as tasks:
        say(f"To log in to '{name}', open this URL in a browser:\n{attempt.url}")
        if browser:
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[attempt.url], daemon=True).start()
        else:
            say("If the browser is on another machine, its last page will not load. Paste that page's address here.")
            tasks.start_soon(_take_pasted, attempt)
        sys.stdout.flush()
        await attempt.wait(LOGIN_SECONDS)
        tasks.cancel_scope.cancel()
    say(f"Logged in to MCP server '{name}'.")


async def log_out(config: Config, name: str) -> None:
    if await login_for(config, name).forget():
        say(f"Removed OAuth credentials for '{name}'.")
    else:
        say(f"No OAuth credentials stored for '{name}'.")


async def _take_pasted(attempt: LoginAttempt) -> None:
    # Unbuffered, as Python cannot exit while a thread is blocked in a buffered read.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        while line := await anyio.to_thread.run_sync(stdin.readline, abandon_on_cancel=True):
            if await attempt.offer(line.decode(errors="replace").strip()):
                return
            say("That is not the address that this login ends at. Paste all of it, with its `state`.")
            sys.stdout.flush()
