"""Final answers that are no answer. Small models give them, and often do better when they are told."""

import re
from typing import NamedTuple

from appserver.support.jsons import loads
from appserver.threads.state import prompts
from appserver.threads.turn.turn import Turn

_WRAPPING = re.compile(r"\A(```\w*|<\w+>)|(```|</\w+>)\Z")
_CALLS = ({"name", "arguments"}, {"name", "parameters"})


class Slip(NamedTuple):
    """The model is told of its first slip in a turn, and asked again. At the second, the user is warned instead."""

    note: str
    warning: str


def find_slip(turn: Turn) -> Slip | None:
    if turn.options.output_schema is not None or turn.provider.scripted:
        return None
    if not turn.progress.worked:
        return Slip(prompts.NO_ANSWER, "The model gave an empty answer. Its context may be too small for the prompt.")
    if is_call(turn.progress.answer_text or ""):
        return Slip(prompts.CALL_AS_TEXT, "The model wrote a tool call as text, so nothing was run.")
    return None


def is_call(text: str) -> bool:
    """Whether all of it is a tool call in JSON."""
    try:
        found = loads(_WRAPPING.sub("", text.strip()).encode()) if '"name"' in text else None
    except ValueError:
        return False
    calls = found if isinstance(found, list) else [found]
    return bool(calls) and all(isinstance(call, dict) and set(call) - {"type", "id"} in _CALLS for call in calls)
