"""`appserver mcp login` and `logout`."""

import sys
import threading
import webbrowser

import anyio.to_thread

from appserver.cli.output import say
from appserver.config.layers import Config
from appserver.support.tasks import task_group
from appserver.tools.mcp.login_flow import LOGIN_SECONDS, LoginAttempt, attempt_login, login_for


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
