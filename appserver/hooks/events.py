"""The points at which hooks run, and what a hook may do at each."""

from typing import Literal, NamedTuple

CONTEXT_LIMIT = 2500  # Tokens of a hook's output that the model gets, unless the hook sets its own limit.
HURRIED_TIMEOUT = 3
# The events at which a hook may be a guard, and the event that is blocked while such a guard cannot be loaded.
GUARDS = {
    "PreToolUse": "PreToolUse",
    "PermissionRequest": "PreToolUse",
    "PostToolUse": "PreToolUse",
    "UserPromptSubmit": "UserPromptSubmit",
}


class HookEvent(NamedTuple):
    """What hooks are given at one event, and what they may decide there."""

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
    "PreModelRequest": HookEvent(has_stdout=False, omits=_NO_MODE),
    "PostModelRequest": HookEvent(has_stdout=False, omits=_NO_MODE),
    "PreToolUse": HookEvent("tool_name", adds_context=True, blocks=True),
    "PermissionRequest": HookEvent("tool_name", blocks=True),
    "PostToolUse": HookEvent("tool_name", adds_context=True, blocks=True, stops=True),
    "PreCompact": HookEvent("trigger", stops=True, omits=_NO_MODE),
    "PostCompact": HookEvent("trigger", stops=True, omits=_NO_MODE),
    "SessionStart": HookEvent("source", "context", adds_context=True, stops=True, of_thread=True, omits=("turn_id",)),
    "SessionEnd": HookEvent(
        "reason", has_stdout=False, hurried=True, of_thread=True, omits=(*_NO_MODE, "turn_id", "model")
    ),
    "UserPromptSubmit": HookEvent(None, "context", adds_context=True, blocks=True, stops=True),
    "SubagentStart": HookEvent("agent_type", "context", adds_context=True, stops=True, of_thread=True),
    "SubagentStop": HookEvent("agent_type", "error", blocks=True, stops=True),
    "Stop": HookEvent(None, "error", blocks=True, stops=True),
    "Interrupt": HookEvent(None, "error", hurried=True),
}
