"""A provider that plays replies from a file, one JSON object a line, for testing a client without a model.

It stands in for the network alone. A line becomes the HTTP response of a Responses service, which the ordinary
`Endpoint` reads, so a scripted failure gets the retries and the error that a real one would.

It keeps no state. Each item that it gives carries its line's number in its id, so the context says which lines have
been played, whatever restarts, forks and reverts lie in the thread's past.
"""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import anyio
from anyio.lowlevel import checkpoint
from pydantic import Field, ValidationError

from appserver.config.schema.providers import ProviderConfig
from appserver.config.schema.table import Table
from appserver.protocol.base import Count
from appserver.protocol.responses_api import ContextItem, text_of
from appserver.providers.api_keys import Keys
from appserver.providers.apis.adapter import OWN_REASONING, assistant_message, fresh_id
from appserver.providers.apis.responses import Responses
from appserver.providers.events import Completed, Event, ItemDone, Listener, ModelError, Request, Usage
from appserver.providers.failures import status_phrase
from appserver.providers.http_requests import Endpoint
from appserver.providers.models.catalog import ModelInfo
from appserver.providers.provider import DUMP_FOLDER, Provider
from appserver.rollout.format import message_markers
from appserver.support.http.messages import HttpRequest, HttpResponse, ReadTimeout
from appserver.support.jsons import Json, dumps, loads, to_text, without_nulls
from appserver.support.private_files import read_text
from appserver.support.text import tokens

BASE_URL = "http://scripted.invalid/v1"  # Only for errors and dumps to show.
# A failed request leaves nothing in the context to say that its line was played, so an empty item of this type is put
# there. No client is shown it, and no other provider is sent it.
MARKER = "tool_search_output"
WAITING_SHOWN = 10

_NOT_PROMPTS = (
    *message_markers.REFERENCE_NOTES,
    *message_markers.OUR_NOTES,
    message_markers.HOOK_PROMPT,
    message_markers.SUMMARY,
)
_OPENED = re.compile(r'^Process running with session ID (\d+)$|\A\{"agent_id": ?"([^"]+)"', re.MULTILINE)

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ScriptedCall(Table, extra="forbid"):
    """A tool call that a script has the model make."""

    name: Annotated[str, Field(min_length=1)]
    namespace: str | None = None
    arguments: dict[str, Any] = {}
    opens: str | None = None  # A name for its session or sub-agent, which later arguments give as "$name".


class ScriptedUsage(Table, extra="forbid"):
    """The tokens that a reply reports. Those of `input` and `output` that are not given are estimated."""

    input: Count | None = None
    cached: Count = 0
    output: Count | None = None
    reasoning: Count = 0


class Reply(Table, extra="forbid"):
    """One line of a script: what the model does for one request."""

    when: Annotated[str, Field(min_length=1)] | None = None
    reasoning: str | list[str] = ""
    text: str | list[str] = ""
    calls: list[ScriptedCall] = []
    usage: ScriptedUsage | None = None
    delay: Seconds = 0
    error: str | dict[str, Any] = ""
    retry: bool = False
    status: Annotated[int, Field(ge=400, lt=600)] | None = None
    retry_after: Seconds | None = None
    cut: bool = False
    stall: bool = False

    @property
    def speaks(self) -> bool:
        return bool(self.reasoning or self.text or self.calls)

    @property
    def fails_as_a_service(self) -> bool:
        """As opposed to a plain `error`, whose `retry` says all that there is to say of it."""
        return bool(self.status or self.cut or self.stall or (self.error and isinstance(self.error, dict)))

    @property
    def fault(self) -> str | None:
        if not (self.speaks or self.error or self.fails_as_a_service):
            return "a reply needs `text`, `reasoning`, `calls`, `error`, `status`, `cut` or `stall`"
        if bool(self.error or self.status) + self.cut + self.stall > 1:
            return "a reply fails in one way: with `error` and `status`, with `cut`, or with `stall`"
        if self.status and self.speaks:
            return "a reply with `status` is no stream, so it takes no `text`, `reasoning` or `calls`"
        if self.retry_after is not None and not self.status:
            return "`retry_after` needs a `status`"
        if self.retry and self.fails_as_a_service:
            return "`retry` is only for an `error` that is a string. Other failures are retried as real ones are"
        return None


class Line(NamedTuple):
    """A reply, its number among the script's replies, and its file and line."""

    number: int
    place: str
    reply: Reply


class ScriptedProvider(Provider):
    """Plays the replies in the file that `script` names."""

    scripted = True

    async def stream(self, request: Request, listener: Listener) -> None:
        if request.context and request.context[-1].type == "compaction_trigger":
            await listener([ItemDone(self._bookmark(request)), Completed()])
            return
        script = self._script()
        player = _Player(script, _Place.of(request.context, script.lines), request, listener)
        limits = ("request_max_retries", "stream_max_retries", "stream_idle_timeout_ms")
        service = ProviderConfig(base_url=BASE_URL, **{key: getattr(self.config, key) for key in limits})
        dump_to = self._source.home / DUMP_FOLDER if self._values.dump_model_requests else None
        endpoint = Endpoint(self.id, service, Keys(self.id, service, self._source), Responses, dump_to, player.respond)
        target = replace(self._target(request.model), config=service)
        sent = replace(request, context=[item for item in request.context if not _is_marker(item)])
        adapter = target.adapter(sent, target.quirks)

        async def hear(events: list[Event]) -> None:
            if isinstance(last := events[-1], Completed):
                self._target(request.model).price(last.usage)
            await listener(events)

        await endpoint.stream(adapter, adapter.encode(), hear)

    async def compacted(self, request: Request) -> tuple[list[Json], Usage]:
        return [self._bookmark(request)], Usage()

    async def models(self) -> list[ModelInfo]:
        return []

    @property
    def remote_compaction(self) -> bool:
        return True  # A summary would take a reply, and lose the place in the script.

    @property
    def needs_model(self) -> bool:
        return False

    def _script(self) -> "_Script":
        if not self.config.script:
            raise ModelError(f"Set `script` in [model_providers.{self.id}] to the file of replies to play.")
        return _Script.read(self._source.home / Path(self.config.script).expanduser())

    def _bookmark(self, request: Request) -> Json:
        """A compaction item that remembers the thread's place in the script, and nothing else."""
        lines = self._script().lines if self.config.script else []
        place = _Place.of(request.context, lines)
        by_prompt = {line.number for line in lines if line.reply.when} & place.played
        numbers = [max(place.played - by_prompt, default=0), *sorted(by_prompt)]
        item_id = fresh_id("cmp" + "".join(f"_script{number}" for number in numbers))
        return {"type": "compaction", "id": item_id, "encrypted_content": f"scripted {to_text(place.opened)}"}


class _Script(NamedTuple):
    """The file as it is for one request."""

    path: Path
    lines: list[Line]

    @classmethod
    def read(cls, path: Path) -> "_Script":
        try:
            texts = read_text(path).split("\n")
        except OSError as error:
            raise ModelError(f"The provider's `script` cannot be read: {path}: {error.strerror}") from None
        filled = ((f"{path}:{row}", text) for row, text in enumerate(texts, 1) if text.strip())
        return cls(path, [Line(number, place, _parse(text, place)) for number, (place, text) in enumerate(filled, 1)])


@dataclass
class _Place:
    """How far a thread has got in the script, as its context shows."""

    played: set[int] = field(default_factory=set)
    prompt: str = ""
    latest: int | None = None  # The last line that was played for this prompt.
    opened: dict[str, int | str] = field(default_factory=dict)  # Sessions and sub-agents, by the script's names.

    @classmethod
    def of(cls, context: Sequence[ContextItem], lines: list[Line]) -> "_Place":
        place = cls()
        names = {
            f"call_script{line.number}_{index}": call.opens
            for line in lines
            for index, call in enumerate(line.reply.calls)
            if call.opens
        }
        for item in (one.decode() for one in context if one.type == "message" or b"_script" in one.data):
            item_id = item.get("call_id") or item.get("id") or ""
            if numbers := [int(number) for number in re.findall(r"_script(\d+)(?=_)", item_id)]:
                place.played.update(numbers)
                place.latest = numbers[-1]
            if (prompt := prompt_in(item)) is not None:
                place.prompt, place.latest = prompt, None
            elif item["type"] == "compaction" and numbers:
                place.opened |= loads(item["encrypted_content"].partition(" ")[2].encode() or b"{}")
            elif (name := names.get(item_id.rpartition("_")[0])) and (handle := opened_by(item)):
                place.opened[name] = handle
        return place

    def next_line(self, script: _Script) -> Line:
        """The first unplayed line whose `when` is in the prompt, or else the next of those that have no `when`."""
        for_any = [line for line in script.lines if not line.reply.when]
        reached = max((line.number for line in for_any if line.number in self.played), default=0)
        waiting = [line for line in script.lines if line.reply.when and line.number not in self.played]
        candidates = [line for line in waiting if str(line.reply.when) in self.prompt]
        candidates += [line for line in for_any if line.number > reached]
        # With no line left, a service that has just failed is still down.
        candidates += [line for line in script.lines if line.number == self.latest and line.reply.fails_as_a_service]
        if candidates:
            return candidates[0]
        if not waiting:
            counts = f"{len(script.lines)} replies, and this is request {len(script.lines) + 1}"
            raise ModelError(f"The script has run out: {script.path} has {counts}.")
        listed = "".join(f"\n{line.place}: when {line.reply.when!r:.100}" for line in waiting[:WAITING_SHOWN])
        more = f"\nand {len(waiting) - WAITING_SHOWN} more" if len(waiting) > WAITING_SHOWN else ""
        raise ModelError(f"No line of the script matches the prompt {self.prompt!r:.200}. Waiting:{listed}{more}")


class _Player:
    """The service, for one request and its silent retries. Each attempt takes a line."""

    def __init__(self, script: _Script, place: _Place, request: Request, listener: Listener) -> None:
        self._script = script
        self._place = place
        self._request = request
        self._listener = listener
        self._names = {f"${call.opens}" for line in script.lines for call in line.reply.calls if call.opens}

    async def respond(self, request: HttpRequest) -> HttpResponse:
        line = self._place.next_line(self._script)
        reply = line.reply
        self._place.played.add(line.number)
        self._place.latest = line.number
        if reply.fails_as_a_service:
            marker = {"type": MARKER, "id": fresh_id(f"tso_script{line.number}"), "tools": []}
            await self._listener([ItemDone(marker | {"status": "completed", "execution": "client"})])
        status = reply.status or 200
        if reply.status:
            await anyio.sleep(reply.delay)
            headers = [] if reply.retry_after is None else [(b"retry-after", b"%g" % reply.retry_after)]
            error = reply.error or status_phrase(status)
            receive = _whole(dumps({"error": error if isinstance(error, dict) else {"message": error}}))
        else:
            headers = [(b"content-type", b"text/event-stream")]
            receive = _streaming(reply, list(self._events(line)), request.idle_timeout)
        return HttpResponse(request, status, status_phrase(status).encode(), headers, receive, checkpoint)

    def _events(self, line: Line) -> Iterator[Json]:
        reply, tag = line.reply, f"script{line.number}"
        failing = bool(reply.error or reply.cut or reply.stall)
        given: list[Json] = []

        def done(item: Json) -> Json:
            given.append(item)
            return {"type": "response.output_item.done", "item": item}

        # After a plain `error`, it is this item that tells the thread to go on to the next line.
        if (pieces := _pieces(reply.reasoning)) or (failing and not reply.fails_as_a_service):
            item: Json = {"type": "reasoning", "id": fresh_id(f"{OWN_REASONING}_{tag}"), "summary": []}
            yield {"type": "response.output_item.added", "item": item}
            if pieces:
                yield {"type": "response.reasoning_summary_part.added", "summary_index": 0}
                yield from ({"type": "response.reasoning_summary_text.delta", "delta": piece} for piece in pieces)
                item = item | {"summary": [{"type": "summary_text", "text": "".join(pieces)}]}
            yield done(item)
        if pieces := _pieces(reply.text):
            item_id = fresh_id(f"msg_{tag}")
            yield {"type": "response.output_item.added", "item": assistant_message(item_id)}
            yield from ({"type": "response.output_text.delta", "delta": piece} for piece in pieces)
            if reply.calls or not failing:
                yield done(assistant_message(item_id, "".join(pieces)))
        for index, call in enumerate(reply.calls):
            named = without_nulls({"type": "function_call", "name": call.name, "namespace": call.namespace})
            arguments = to_text(self._resolved(call.arguments, line))
            yield done(named | {"call_id": fresh_id(f"call_{tag}_{index}"), "arguments": arguments})
        if not failing:
            yield {"type": "response.completed", "response": {"usage": self._usage(reply.usage, given)}}
        elif isinstance(reply.error, dict) and reply.error:
            usage = reply.usage and self._usage(reply.usage, given)
            yield {"type": "response.failed", "response": {"error": reply.error, "usage": usage}}

    def _resolved(self, value: Any, line: Line) -> Any:
        if isinstance(value, dict):
            return {key: self._resolved(inner, line) for key, inner in value.items()}
        if isinstance(value, list):
            return [self._resolved(inner, line) for inner in value]
        if not (isinstance(value, str) and value in self._names):
            return value
        if value[1:] not in self._place.opened:
            raise ModelError(f"{line.place}: no earlier call of this thread has left `{value}` open")
        return self._place.opened[value[1:]]

    def _usage(self, stated: ScriptedUsage | None, given: list[Json]) -> Json:
        stated, request = stated or ScriptedUsage(), self._request
        taken = tokens(len(request.instructions)) + sum(item.tokens for item in request.context)
        made = sum(ContextItem.of(item).tokens for item in given)
        return {
            "input_tokens": taken if stated.input is None else stated.input,
            "input_tokens_details": {"cached_tokens": stated.cached},
            "output_tokens": made if stated.output is None else stated.output,
            "output_tokens_details": {"reasoning_tokens": stated.reasoning},
        }


def prompt_in(item: Json) -> str | None:
    """The text of a context's item, if it is a prompt."""
    if item["type"] != "message" or item["role"] != "user":
        return None
    return None if (text := text_of(item["content"])).startswith(_NOT_PROMPTS) else text


def opened_by(item: Json) -> int | str | None:
    """The id of the session or the sub-agent that a call's output reports."""
    head = text_of(item.get("output")).partition("\nOutput:\n")[0]  # What a command printed could look the same.
    if found := _OPENED.search(head):
        return int(found[1]) if found[1] else found[2]
    return None


def _is_marker(item: ContextItem) -> bool:
    return item.type == MARKER and b"tso_script" in item.data


def _whole(body: bytes) -> Callable[[], Awaitable[bytes]]:
    unsent = [body]

    async def receive() -> bytes:
        return unsent.pop() if unsent else b""

    return receive


def _streaming(reply: Reply, events: list[Json], patience: float | None) -> Callable[[], Awaitable[bytes]]:
    """What reads the body of a stream, an event at a time."""
    unsent = iter(events)

    async def receive() -> bytes:
        if event := next(unsent, None):
            if "delta" in event or "call_id" in event.get("item", ()):
                await anyio.sleep(reply.delay)
            return b"data: %s\n\n" % dumps(event)
        if reply.stall:
            with anyio.move_on_after(patience):
                await anyio.sleep_forever()
            raise ReadTimeout
        if isinstance(reply.error, str) and reply.error:
            raise ModelError(reply.error, retryable=reply.retry)
        return b""

    return receive


def _parse(line: str, place: str) -> Reply:
    try:
        reply = Reply.model_validate_json(line)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        member = ".".join(str(step) for step in error["loc"] if step not in ("str", "list[str]"))
        raise ModelError(": ".join(filter(None, (place, member, error["msg"].replace(" line 1 ", " "))))) from None
    if fault := reply.fault:
        raise ModelError(f"{place}: {fault}")
    return reply


def _pieces(text: str | list[str]) -> list[str]:
    """A string is streamed a word at a time."""
    return re.findall(r"\s*\S+|\s+", text) if isinstance(text, str) else [piece for piece in text if piece]
