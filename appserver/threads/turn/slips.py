"""Final answers that are no answer. Small models give them, and often do better when they are told."""

import re

from appserver.support.jsons import loads
from appserver.threads.state import prompts
from appserver.threads.turn.turn import Turn

_WRAPPING = re.compile(r"\A(```\w*|<\w+>)|(```|</\w+>)\Z")
_CALLS = ({"name", "arguments"}, {"name", "parameters"})


def correction(turn: Turn, tried_before: bool) -> str | None:
    """What to tell the model before it is asked again. That is done once: after it, the user is warned instead."""
    if turn.options.output_schema is not None or turn.provider.scripted:
        return None
    if not turn.worked:
        note, warning = (
            prompts.NO_ANSWER,
            "The model gave an empty answer. Its context may be too small for the prompt.",
        )
    elif turn.answer and is_call(turn.answer["text"]):
        note, warning = prompts.CALL_AS_TEXT, "The model wrote a tool call as text, so nothing was run."
    else:
        return None
    if tried_before:
        turn.stage.warn(warning)
        return None
    turn.answer = None
    return note


def is_call(text: str) -> bool:
    """Whether all of it is a tool call in JSON."""
    try:
        found = loads(_WRAPPING.sub("", text.strip()).encode()) if '"name"' in text else None
    except ValueError:
        return False
    calls = found if isinstance(found, list) else [found]
    return bool(calls) and all(isinstance(call, dict) and set(call) - {"type", "id"} in _CALLS for call in calls)
