"""Making the messages of two runs compare equal, for snapshot tests."""

import base64
import copy
import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

from appserver.support.jsons import Json
from appserver.testing.rig import PREFIX, SCRATCH

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_ID = re.compile(rf"{_UUID}|\b(?:msg|rs|call|cmp|resp|fc|ctc|ws)_\w*[0-9a-f]{{24}}\b")
_ROOT = re.compile(rf"(?:/private)?{SCRATCH}/{PREFIX}[a-z0-9_]{{8}}(?:/(home|workspace)\b)?")
_ROLLOUT_DATE = re.compile(r"(?:\d{4}/\d\d/\d\d/)?rollout-\d{4}-\d\d-\d\dT\d\d-\d\d-\d\d")

# By the name of a member: what stands for its value, which changes with the run or with the release.
_MASKS = {
    "<time>": re.compile(r".*(At|AtMs)|durationMs|timeUsedSeconds"),
    "<tokens>": re.compile(r"(total|input|cachedInput|cacheWriteInput|output|reasoningOutput)Tokens|tokensUsed"),
    "<cursor>": re.compile(r".*Cursor|cursor"),
    "<version>": re.compile(r"cliVersion|userAgent"),
}
# An id is named after the first of these members that holds it.
_NOUNS = {"thread": "thread", "threadId": "thread", "turn": "turn", "turnId": "turn", "item": "item", "itemId": "item"}
_NOUNS |= {"turns": "turn", "items": "item", "receiverThreadIds": "thread", "revision": "revision"}


def normalised(messages: Iterable[Any], paths: Mapping[str, str | PathLike[str]] | None = None) -> list[Json]:
    """A copy of the messages with stable names for ids, times, counts of tokens and scratch paths, and whole deltas.

    A message is JSON from the wire, a line of a trace, or the library's `Event`. `paths` names further folders:
    `{"project": folder}` turns that one into `<project>`.
    """
    namer = _Namer({str(path): f"<{name}>" for name, path in (paths or {}).items()})
    return [namer.rewrite(message) for message in _with_whole_deltas(map(_as_json, messages))]


def _as_json(message: Any) -> Json:
    if dataclasses.is_dataclass(message) and not isinstance(message, type):
        return dataclasses.asdict(message)
    if not isinstance(message, dict):
        raise TypeError(f"`normalised` takes a list of parsed messages, and this one holds {message!r:.80}")
    wire = copy.deepcopy(message.get("message", message) if "direction" in message else message)
    if not isinstance(wire, dict):  # A trace has a line that was not JSON as a string.
        return {"unparsed": wire}
    wire.pop("emittedAtMs", None)
    return wire


def _with_whole_deltas(messages: Iterable[Json]) -> Iterator[Json]:
    """Timing decides where a stream is split, so all of it goes in its first delta."""
    kept: list[Json] = []
    streams: dict[str, tuple[Json, str, list[str]]] = {}
    for message in messages:
        params = message.get("params")
        member = next((name for name in ("delta", "deltaBase64") if isinstance(params, dict) and name in params), None)
        if params and member and "id" not in message:
            stream = repr((message.get("method"), params | {member: None}))
            _, _, pieces = streams.setdefault(stream, (params, member, []))
            pieces.append(params[member])
            if len(pieces) > 1:
                continue
        kept.append(message)
    for params, member, pieces in streams.values():
        if member == "deltaBase64":
            params[member] = base64.b64encode(b"".join(map(base64.b64decode, pieces))).decode()
        else:
            params[member] = "".join(pieces)
    return iter(kept)


class _Namer:
    """Gives each id a name, such as `<turn-2>`, in the order in which they appear."""

    def __init__(self, paths: dict[str, str]) -> None:
        self._paths = paths
        self._names: dict[str, str] = {}
        self._counts = Counter[str]()

    def rewrite(self, value: Any, member: str = "", holder: str = "") -> Any:
        """`member` is the name that the value is under, and `holder` the name that its object is under."""
        if isinstance(value, dict):
            return {self._text(key, "id"): self.rewrite(inner, key, member) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.rewrite(inner, member, holder) for inner in value]
        if value is None or isinstance(value, bool):
            return value
        if mask := next((mask for mask, names in _MASKS.items() if names.fullmatch(member)), None):
            return mask
        if (holder, member) == ("serverInfo", "version"):
            return "<version>"
        if not isinstance(value, str):
            return value
        if member == "processId":
            return self._name(f"process {value}", "process")
        return self._text(value, _NOUNS.get(holder if member == "id" else member, "id"))

    def _text(self, text: str, noun: str) -> str:
        for path in sorted(self._paths, key=len, reverse=True):
            text = text.replace(path, self._paths[path])
        text = _ROOT.sub(lambda found: f"<{found[1] or 'root'}>", text)
        text = _ROLLOUT_DATE.sub("rollout-<time>", text)
        return _ID.sub(lambda found: self._name(found[0], noun), text)

    def _name(self, found: str, noun: str) -> str:
        if found not in self._names:
            self._counts[noun] += 1
            self._names[found] = f"<{noun}-{self._counts[noun]}>"
        return self._names[found]
