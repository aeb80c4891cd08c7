"""Words that every front tells a person: what went wrong, and what a command would do."""

import re
import shlex

from appserver.client.connection.events import Event
from appserver.support.jsons import Json

LEAVES_SANDBOX = "It would run outside the sandbox, with all the access that you have."


def error_text(error: Json) -> str:
    details = error.get("additionalDetails")
    return f"{error['message']} ({details})" if details else str(error["message"])


def warning_text(event: Event) -> str | None:
    """What the user should be warned of, if this notification holds anything of the kind."""
    match event.method, event.params:
        case ("warning", {"message": text}) | ("configWarning", {"summary": text}):
            return str(text)
        case "mcpServer/startupStatus/updated", {"status": "failed", "name": name, "error": error}:
            return str(error) if error and f"`{name}`" in error else f"the MCP server `{name}` did not start: {error}"
        case "hook/completed", {"run": run} if run["status"] != "completed":
            reasons = (entry["text"] for entry in run["entries"] if entry["kind"] != "context")
            return ": ".join([f"hook {run['eventName']} {run['status']}", *reasons])
    return None


def without_shell(command: str) -> str:
    """The script of a command such as `/bin/bash -lc 'ls -l'`."""
    try:
        words = shlex.split(command)
    except ValueError:
        return command
    match words:
        case [shell, "-c" | "-lc", script] if shell.endswith("sh"):
            return script
    return command


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that no backticks in the text can end."""
    longest = max(map(len, re.findall("`{3,}", text)), default=2)
    fence = "`" * (longest + 1)
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"
