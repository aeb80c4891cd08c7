"""The base of the adapters whose API is not Responses: it builds Responses items from the pieces that they stream."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from appserver.providers.apis.adapter import Adapter, Terms
from appserver.providers.apis.flat_tools import FlatTools
from appserver.providers.apis.item_ids import OPENING_REASONING, OWN_REASONING, assistant_message, fresh_id
from appserver.providers.events import Delta, ItemAdded, ItemDone, Request, SummaryPartAdded
from appserver.support.jsons import Json

_MAX_CALL_ID = 64  # The most that Responses takes back.


@dataclass(slots=True)
class PartialCall:
    """A tool call whose pieces are still arriving."""

    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    opening: str = "{}"  # The arguments, if no fragment comes.
    extra: Json | None = None  # What the server wants back with the call.

    def usable_id(self) -> str:
        if not 0 < len(self.id) <= _MAX_CALL_ID:
            self.id = fresh_id("call")
        return self.id


class Translator(Adapter):
    """Keeps one message or reasoning item open at a time, and holds calls back until they are whole."""

    plain_properties: ClassVar[bool] = False
    reasoning_kind: ClassVar[Literal["summary", "reasoning"]]

    def __init__(self, request: Request, terms: Terms) -> None:
        super().__init__(request, terms)
        self.tools = FlatTools(
            request.tools, plain_properties=self.plain_properties or not terms.quirks.any_property_names
        )
        self.calls: list[PartialCall] = []  # Held until they are known to be whole.
        self.sealed = ""  # The `encrypted_content` for the reasoning that is open.
        self._open: Literal["message", "reasoning"] | None = None
        self._id = ""
        self._pieces: list[str] = []
        self.begun = False  # Whether the reply has had an item.
        self._blank: list[str] = []  # White space that has come while no message was open.

    def say(self, text: str) -> None:
        if self._open != "message":
            # Models put blank lines around their calls, and those alone make no message.
            if text.isspace():
                self._blank.append(text)
                return
            self.close_item()
            self._open = "message"
            self._id = fresh_id("msg")
            self.events.append(ItemAdded(assistant_message(self._id)))
            text, self._blank = "".join(self._blank) + text, []
        self._pieces.append(text)
        self.events.append(Delta("text", text))

    def think(self, text: str) -> None:
        if self._open != "reasoning":
            self.close_item()
            self._open, self._id = "reasoning", fresh_id(OWN_REASONING if self.begun else OPENING_REASONING)
            self.events.append(ItemAdded(self._reasoning()))
        if text:
            if not self._pieces and self.reasoning_kind == "summary":
                self.events.append(SummaryPartAdded(0))
            self._pieces.append(text)
            self.events.append(Delta(self.reasoning_kind, text))

    def close_item(self) -> None:
        if self._open == "message":
            self.events.append(ItemDone(assistant_message(self._id, "".join(self._pieces))))
        elif self._open == "reasoning":
            self.events.append(ItemDone(self._reasoning()))
        self.begun |= self._open is not None
        self._open = None
        self._pieces = []
        self.sealed = ""

    def release_calls(self) -> None:
        for call in self.calls:
            arguments = "".join(call.fragments).strip() or call.opening
            given = {"call_id": call.usable_id(), "arguments": self.tools.original_arguments(call.name, arguments)}
            self.events.append(ItemDone({"type": "function_call"} | self.tools.original_name(call.name) | given))
            self.begun = True
        self.calls.clear()

    def _reasoning(self) -> Json:
        item: Json = {"type": "reasoning", "id": self._id, "summary": []}
        if text := "".join(self._pieces):
            key = "summary" if self.reasoning_kind == "summary" else "content"
            item[key] = [{"type": f"{self.reasoning_kind}_text", "text": text}]
        return item | {"encrypted_content": self.sealed} if self.sealed else item
