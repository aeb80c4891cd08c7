"""The points at which hooks run, and what a hook may do at each."""

from typing import Literal, NamedTuple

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
