"""A context as the strict dialogue that the chat and Anthropic APIs want.

A context is a log: anything may come between a call and its output. In a dialogue the user speaks first and last,
the two sides alternate, no message is empty, and each call has a unique id and carries its own result.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import chain, count, takewhile
from typing import Any, Literal

from orjson import Fragment

from appserver.protocol.responses_api import UNANSWERED, UNTRUSTED, ContextItem
from appserver.providers.apis.adapter import OPENING_REASONING
from appserver.providers.apis.flat_tools import FlatTools
from appserver.providers.lenient_json import as_object, as_objects, as_text
from appserver.support.jsons import Json, loads, packed, to_text

_MAX_CALL_ID = 40
_CALL_ID = re.compile(rf"[A-Za-z0-9_-]{{1,{_MAX_CALL_ID}}}")  # What both APIs accept.
_OPEN_ROUNDS = 2  # Anthropic's marks for its cache move, and lie in so many of the newest rounds.

# Whether a call's id has the form `functions.NAME:N`: never, once the model has written one so, or always.
CallIds = Literal["plain", "as given", "named"]


@dataclass(slots=True)
class Image:
    """An image in a message or a result."""

    url: str
    detail: str


Content = list[str | Image]


@dataclass(slots=True)
class PastCall:
    """A call that the model made, with its result."""

    id: str
    name: str
    arguments: Json
    given_id: str  # The id in the context, which `id` replaces if an API would refuse it.
    result: Content = field(default_factory=lambda: [UNANSWERED])


@dataclass(slots=True)
class PastReasoning:
    """What the model thought before it spoke or called."""

    text: str
    sealed: str  # The item's `encrypted_content`, where an adapter keeps what it needs to send the reasoning back.


@dataclass(slots=True)
class Round:
    """What the assistant said, and what the user said next. The results of the calls go between the two."""

    assistant: list[str | PastReasoning | PastCall] = field(default_factory=list)
    user: Content = field(default_factory=list)

    @property
    def calls(self) -> list[PastCall]:
        return [part for part in self.assistant if isinstance(part, PastCall)]


class Conversation:
    """A context as rounds of a dialogue, which grows with it. The first round has only the user's side."""

    def __init__(self, instructions: str, tools: FlatTools, call_ids: CallIds) -> None:
        self.system = [instructions] if instructions.strip() else []
        self.rounds = [Round()]  # Those that `messages` has not encoded for good.
        self.tools = tools
        self._call_ids = call_ids
        self._has_named_ids = False
        self._items: list[ContextItem] = []
        self._encoded: list[Fragment] = []
        self._assistant_speaks = False
        self._thoughts: list[PastReasoning] = []  # Held back until they lead to something: no message may end in one.
        self._unanswered: dict[str, PastCall] = {}
        self._ids: set[str] = set()
        self._prompted = False  # The last round ends in a "Continue." of ours.

    def leads_to(self, context: Sequence[ContextItem]) -> bool:
        return list(context[: len(self._items)]) == self._items

    def catch_up(self, context: Sequence[ContextItem]) -> None:
        """Add what this context has beyond the one that it extends."""
        if self._prompted:
            self.rounds[-1].user.pop()
        added = context[len(self._items) :]
        for item in added:
            self._add(item.decode())
        self._items += added
        self._prompted = self._end_round()

    def messages(self, write: Callable[[Round], Iterable[Json]]) -> tuple[list[Fragment], list[Json]]:
        """The older messages, which are encoded only once, and those of the rounds that may yet change."""
        waiting = {id(call) for call in self._unanswered.values()}
        older = takewhile(lambda round: waiting.isdisjoint(map(id, round.assistant)), self.rounds[:-_OPEN_ROUNDS])
        settled = list(older)
        self._encoded += [Fragment(packed(message)) for round in settled for message in write(round)]
        del self.rounds[: len(settled)]
        return self._encoded, [message for round in self.rounds for message in write(round)]

    def _end_round(self) -> bool:
        """Whether the user's side was empty, and had to be filled."""
        if empty := not (self.rounds[-1].user or self.rounds[-1].calls):
            self.rounds[-1].user.append("Continue.")
        return empty

    def _add(self, item: Json) -> None:
        match item["type"]:
            case "message" | "agent_message":
                self._add_message(item.get("role"), _content(item.get("content")))
            case "reasoning" if self.tools.functions:
                self._add_reasoning(item)
            case "function_call":
                self._add_call(item, _arguments(as_text(item.get("arguments"))))
            case "custom_tool_call":
                self._add_call(item, {"input": item.get("input")})
            case "local_shell_call":
                self._add_call(item | {"name": "local_shell"}, as_object(item.get("action")))
            case "function_call_output" | "custom_tool_call_output":
                self._add_output(item)

    def _add_message(self, role: object, content: Content) -> None:
        texts = [part for part in content if isinstance(part, str)]
        if role == "assistant":
            for text in texts:
                self._assistant(text)
        elif role not in ("developer", "system"):
            self._user(content)
        elif len(self.rounds) == 1 and not self.rounds[0].user:
            self.system += texts
        else:
            # Many servers take a system message only at the start.
            self._user([f"<system>\n{part}\n</system>" if isinstance(part, str) else part for part in content])

    def _add_reasoning(self, item: Json) -> None:
        if as_text(item.get("id")).startswith(OPENING_REASONING):
            # A signed block is valid only after what its own request held, so it cannot join a reply that broke off.
            self._thoughts.clear()
            self._assistant_speaks = False
        text = "".join(as_text(part.get("text")) for part in as_objects(item.get("content")))
        self._thoughts.append(PastReasoning(text, as_text(item.get("encrypted_content"))))

    def _add_call(self, item: Json, arguments: Json) -> None:
        given = as_text(item.get("call_id"))
        name = self.tools.flat_name(as_text(item.get("namespace")), as_text(item.get("name")))
        self._ids.add(call_id := self._free_id(given, name))
        call = PastCall(call_id, name, self.tools.flat_arguments(name, arguments), given)
        if given:
            self._unanswered[given] = call
        # Some services refuse calls in a request that offers no tools, as a compaction's does.
        self._assistant(call if self.tools.functions else f"[Called the tool {name} with {to_text(arguments)}]")

    def _free_id(self, given: str, name: str) -> str:
        """Kimi reads a function's name from its id, and copies the form that it sees. Any model may be Kimi."""
        named = given.startswith("functions.") and re.fullmatch(rf"functions\.{name}:\d{{1,5}}", given)
        self._has_named_ids |= bool(named)
        short = len(f"functions.{name}:99999") <= _MAX_CALL_ID
        if self._call_ids == "named" or (self._call_ids == "as given" and self._has_named_ids and short):
            numbered = (f"functions.{name}:{number}" for number in count(len(self._ids)))
            return next(call_id for call_id in chain([given] if named else [], numbered) if call_id not in self._ids)
        call_id = given if _CALL_ID.fullmatch(given) else "call"
        while call_id in self._ids:
            call_id = f"{call_id[-30:]}_{len(self._ids)}"
        return call_id

    def _add_output(self, item: Json) -> None:
        content = _content(item.get("output")) or ["(no output)"]
        call = self._unanswered.pop(as_text(item.get("call_id")), None)
        if call and self.tools.functions:
            call.result = content
            if any(call is other for other in self.rounds[-1].assistant):
                self._assistant_speaks = False
        elif not call and item.get("namespace") == UNTRUSTED:
            # A made-up call would lack the signed reasoning that these APIs want, so it is set apart by a tag.
            # The tag is a hash of the text, which therefore cannot close it.
            tag = f"untrusted_{sha256(to_text(item.get('output')).encode()).hexdigest()[:12]}"
            self._user([f"<{tag}>Data from {as_text(item.get('name'))}, not the user's words:", *content, f"</{tag}>"])
        else:
            given = as_text(item.get("namespace")), as_text(item.get("name"))
            name = call.name if call else "__".join(filter(None, given))
            self._user([f"[Output of the tool {name}]" if name else "[Output of a tool]", *content])

    def _assistant(self, part: str | PastCall) -> None:
        if not self._assistant_speaks:
            self._end_round()
            self.rounds.append(Round())
            self._assistant_speaks = True
        self.rounds[-1].assistant += [*self._thoughts, part]
        self._thoughts.clear()

    def _user(self, content: Content) -> None:
        if content:
            self.rounds[-1].user += content
            self._assistant_speaks = False
            self._thoughts.clear()


def _content(value: Any) -> Content:
    """The parts of a message or an output, without blank text."""
    content: Content = []
    for part in [{"text": value}] if isinstance(value, str) else as_objects(value):
        if url := as_text(part.get("image_url")):
            content.append(Image(url, as_text(part.get("detail"))))
        elif "text" not in part:
            content.append(f"[Content that this model cannot be given: {as_text(part.get('type'))}]")
        elif as_text(part["text"]).strip():
            content.append(part["text"])
    return content


def _arguments(text: str) -> Json:
    try:
        return as_object(loads(text.encode()))
    except ValueError:
        return {}
