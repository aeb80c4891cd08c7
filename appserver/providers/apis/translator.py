"""The base of the adapters whose API is not Responses: it builds Responses items from the pieces that they stream."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from appserver.providers.apis.adapter import (
    OPENING_REASONING,
    OWN_REASONING,
    Adapter,
    Terms,
    assistant_message,
    fresh_id,
)
from appserver.providers.apis.flat_tools import FlatTools
from appserver.providers.apis.strict_dialogue import CallIds, Conversation
from appserver.providers.apis.tags_in_text import THINK, TextReader
from appserver.providers.events import Delta, ItemAdded, ItemDone, Notice, Request, SummaryPartAdded
from appserver.providers.failures import Endless
from appserver.support.jsons import Json, to_text

if TYPE_CHECKING:
    from appserver.providers.apis.guided import StepReader

_MAX_CALL_ID = 64  # The most that Responses takes back.
_ENDLESS, _LONGEST_CIRCLE = 8000, 1000  # A reply is stopped after so many characters of one passage, over and over.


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
    plain_call_ids: ClassVar[bool] = False
    reasoning_kind: ClassVar[Literal["summary", "reasoning"]]

    def __init__(self, request: Request, terms: Terms) -> None:
        super().__init__(request, terms)
        self.conversation = self._continued()
        self.tools = self.conversation.tools
        self.calls: list[PartialCall] = []  # Held until they are known to be whole.
        self.sealed = ""  # The `encrypted_content` for the reasoning that is open.
        self._open: Literal["message", "reasoning"] | None = None
        self._id = ""
        self._pieces: list[str] = []
        self.begun = False  # Whether the reply has had an item.
        self._blank: list[str] = []  # White space that has come while no message was open.

    def _continued(self) -> Conversation:
        """The last request's conversation if this one only adds to it, so that a request costs what was added."""
        request, quirks = self.request, self.terms.quirks
        memo = {} if self.terms.memo is None or self.terms.guided else self.terms.memo  # A guide rewrites all of it.
        basis = type(self), quirks, request.instructions, list(request.tools)
        conversation: Conversation | None = memo.pop("conversation", None)
        if not (conversation and memo["basis"] == basis and conversation.leads_to(request.context)):
            plain = self.plain_properties or not quirks.any_property_names
            tools = FlatTools(request.tools, plain, quirks.schema_references)
            ids: CallIds = "plain" if self.plain_call_ids else "named" if quirks.named_call_ids else "as given"
            conversation = Conversation(request.instructions, tools, ids)
        conversation.catch_up(request.context)
        memo |= {"conversation": conversation, "basis": basis}
        return conversation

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


class Prompt(NamedTuple):
    """The conversation, the functions on offer, and the JSON schema that the reply must fit."""

    conversation: Conversation
    functions: list[Json]
    schema: Json | None


class OpenTranslator(Translator):
    """For the APIs that open models are served on, whose text may hold thinking, calls or a guided step."""

    reasoning_kind = "reasoning"

    def __init__(self, request: Request, terms: Terms) -> None:
        super().__init__(request, terms)
        callable_in_text = self.tools.functions if request.output_schema is None else []
        self._text = TextReader(self, callable_in_text, request.context)
        self._step: StepReader | None = None
        self._recent = ""  # The end of all that the model has written.

    @abstractmethod
    def seal_reasoning(self, field: str) -> None:
        """Note how the open reasoning came, so that it can go back in the same way."""

    def prompt(self) -> Prompt:
        """What to send. It also decides how the reply's text is read."""
        conversation, schema = self.conversation, self.request.output_schema
        if not (self.terms.guided and self.tools.functions):
            return Prompt(conversation, self.tools.functions, schema)
        from appserver.providers.apis.guided import Guide, StepReader

        guide = Guide(conversation, self.tools.functions)
        if schema is None:
            self._step, schema = StepReader(guide, self), guide.schema()
        return Prompt(conversation, [], schema)

    def read_text(self, text: str) -> None:
        self._watch(text)
        (self._step or self._text).feed(text)

    def read_thought(self, text: str) -> None:
        self._watch(text)
        self.think(text)

    def end_text(self, whole: bool) -> None:
        """Take what was held back. A reply that was cut off runs no call."""
        if not self._step:
            thought = "".join(self._pieces) if self._open == "reasoning" else ""
            self._text.end(thought, may_call=whole and not self.calls)
            self.slipped = self._text.slipped
        elif whole:
            self._step.end()

    def think_in_tags(self, text: str) -> None:
        if text.strip() or (text and self._open == "reasoning"):
            self.think(text)
            if not self.sealed:
                self.seal_reasoning(THINK)

    def warn(self, text: str) -> None:
        self.events.append(Notice(text))

    def add_call(self, name: str, arguments: Json | str, call_id: str = "") -> None:
        self.calls.append(PartialCall(call_id, name, [arguments if isinstance(arguments, str) else to_text(arguments)]))

    def _watch(self, text: str) -> None:
        if len(text) > _LONGEST_CIRCLE:  # No model writes so much at once, so this reply is over already.
            return
        self._recent += text
        if len(self._recent) >= _ENDLESS + _LONGEST_CIRCLE:
            recent = self._recent = self._recent[-_ENDLESS:]
            circle = len(recent) - _LONGEST_CIRCLE - recent.rfind(recent[-_LONGEST_CIRCLE:], 0, -1)
            if circle <= _LONGEST_CIRCLE and recent[circle:] == recent[:-circle]:
                raise Endless
