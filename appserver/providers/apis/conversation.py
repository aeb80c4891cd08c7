"""A context as the strict dialogue that the chat and Anthropic APIs want.

A context is a log: anything may come between a call and its output. In a dialogue the user speaks first and last,
the two sides alternate, no message is empty, and each call has a unique id and carries its own result.
"""

import re
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from appserver.protocol.responses import UNANSWERED, UNTRUSTED
from appserver.providers.apis.flat_tools import FlatTools
from appserver.providers.apis.item_ids import OPENING_REASONING
from appserver.providers.events import Request
from appserver.providers.fields import as_object, as_objects, as_text
from appserver.support.jsons import Json, loads, to_text

_CALL_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # What both APIs accept.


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
    """A request's context as rounds of a dialogue. The first round has only the user's side."""

    def __init__(self, request: Request, tools: FlatTools) -> None:
        self.system = [request.instructions] if request.instructions.strip() else []
        self.rounds = [Round()]
        self._tools = tools
        self._assistant_speaks = False
        self._thoughts: list[PastReasoning] = []  # Held back until they lead to something: no message may end in one.
        self._unanswered: dict[str, PastCall] = {}
        self._ids: set[str] = set()
        for item in request.context:
            self._add(item.decode())
        for round in self.rounds:
            if not (round.user or round.calls):
                round.user.append("Continue.")

    def _add(self, item: Json) -> None:
        match item["type"]:
            case "message" | "agent_message":
                self._add_message(item.get("role"), _content(item.get("content")))
            case "reasoning" if self._tools.functions:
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
        given = call_id = as_text(item.get("call_id"))
        if not _CALL_ID.fullmatch(call_id):
            call_id = "call"
        while call_id in self._ids:
            call_id = f"{call_id[-30:]}_{len(self._ids)}"
        self._ids.add(call_id)
        name = self._tools.flat_name(as_text(item.get("namespace")), as_text(item.get("name")))
        call = PastCall(call_id, name, self._tools.flat_arguments(name, arguments), given)
        if given:
            self._unanswered[given] = call
        # Some services refuse calls in a request that offers no tools, as a compaction's does.
        self._assistant(call if self._tools.functions else f"[Called the tool {name} with {to_text(arguments)}]")

    def _add_output(self, item: Json) -> None:
        content = _content(item.get("output")) or ["(no output)"]
        call = self._unanswered.pop(as_text(item.get("call_id")), None)
        if call and self._tools.functions:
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
