"""Noticing a model that goes round in a circle."""

import re
from collections import Counter

from appserver.support.jsons import Json, dumps
from appserver.tools.call import Output

NOTE_AT = 3
STOP_AT = 8
NOTE = "You have made this same call {count} times, with the same result. Do something else, or tell the user why not."
_VARYING = re.compile(rb"(Chunk ID: \w+|Wall time: [\d.]+)")  # The lines of our own that differ each time.


class Repeats:
    """Counts a turn's calls that have had the same result as before.

    Anything new starts the counts again, so running the same tests after each of many edits is no circle.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._counts: Counter[int] = Counter()
        self._in_this_response: set[int] = set()
        self._endless: str | None = None

    def noted(self, call: Json, output: Output) -> Output:
        """Count a call, and return its output, with a note if the model is repeating itself."""
        asked = dumps([call.get(key) for key in ("namespace", "name", "arguments", "input")])
        key = hash((asked, _VARYING.sub(b"", dumps(output), count=2)))
        if key in self._in_this_response:  # The model had not seen the first one's result.
            return output
        self._in_this_response.add(key)
        if key not in self._seen:
            self._seen.add(key)
            self._counts.clear()
        self._counts[key] += 1
        if (count := self._counts[key]) >= STOP_AT:
            self._endless = f"The model made the same call of {call.get('name')} {count} times with the same result"
        if count < NOTE_AT:
            return output
        note = NOTE.format(count=count)
        return f"{output}\n\n{note}" if isinstance(output, str) else [*output, {"type": "input_text", "text": note}]

    def end_response(self) -> str | None:
        """Why the turn must fail, if it must."""
        self._in_this_response.clear()
        return self._endless and f"{self._endless}, so the turn was stopped."

    def clear(self) -> None:
        """The user has spoken, and may have asked for just that."""
        self._counts.clear()
