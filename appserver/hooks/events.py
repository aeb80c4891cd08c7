"""The points at which hooks run, and what a hook may do at each."""

from typing import Literal, NamedTuple

from appserver.support.jsons import Json

CONTEXT_LIMIT = 2500  # Tokens of a hook's output that the model gets, unless the hook sets its own limit.
HURRIED_TIMEOUT = 3


class Event(NamedTuple):
    matches: str | None = None  # The member of the payload that a matcher is tried on.
    plain_text: Literal["context", "error", "ignored"] = "ignored"
    adds_context: bool = False
    blocks: bool = False
    stops: bool = False
    has_stdout: bool = True
    hurried: bool = False  # Something is ending, so the time-out is short.
    of_thread: bool = False
    omits: tuple[str, ...] = ()  # Usual members of the payload that this event lacks.


_NO_MODE = ("permission_mode",)

EVENTS = {
    "PreModelRequest": Event(has_stdout=False, omits=_NO_MODE),
    "PostModelRequest": Event(has_stdout=False, omits=_NO_MODE),
    "PreToolUse": Event("tool_name", adds_context=True, blocks=True),
    "PermissionRequest": Event("tool_name", blocks=True),
    "PostToolUse": Event("tool_name", adds_context=True, blocks=True, stops=True),
    "PreCompact": Event("trigger", stops=True, omits=_NO_MODE),
    "PostCompact": Event("trigger", stops=True, omits=_NO_MODE),
    "SessionStart": Event("source", "context", adds_context=True, stops=True, of_thread=True, omits=("turn_id",)),
    "SessionEnd": Event(
        "reason", has_stdout=False, hurried=True, of_thread=True, omits=(*_NO_MODE, "turn_id", "model")
    ),
    "UserPromptSubmit": Event(None, "context", adds_context=True, blocks=True, stops=True),
    "SubagentStart": Event("agent_type", "context", adds_context=True, stops=True, of_thread=True),
    "SubagentStop": Event("agent_type", "error", blocks=True, stops=True),
    "Stop": Event(None, "error", blocks=True, stops=True),
    "Interrupt": Event(None, "error", hurried=True),
}

# Other names that a matcher may use for a tool.
ALIASES = {"apply_patch": ("Edit", "Write"), "spawn_agent": ("Agent",)}

# The tools that hooks see as `{command}`: their name there, and the argument that holds the command.
_COMMANDS = {"exec_command": ("Bash", "cmd"), "apply_patch": ("apply_patch", "input")}


def tool_fields(namespace: str | None, name: str, arguments: Json) -> Json:
    """A tool call, as hooks see it."""
    if namespace is None and name in _COMMANDS:
        shown, key = _COMMANDS[name]
        return {"tool_name": shown, "tool_input": {"command": arguments.get(key)}}
    prefix = f"{namespace}__" if namespace and namespace.startswith("mcp__") else ""
    return {"tool_name": prefix + name, "tool_input": arguments}


def rewritten(namespace: str | None, name: str, arguments: Json, updated: Json) -> Json:
    """A call's arguments after a hook's `updatedInput`."""
    if namespace is None and name in _COMMANDS:
        return arguments | {_COMMANDS[name][1]: updated.get("command")}
    return updated
