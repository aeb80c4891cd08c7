"""A provider that plays replies from a file, one JSON object a line, for testing a client without a model.

It keeps no state. Each item that it gives carries its reply's number in its id, so the context says which reply is
next, whatever restarts, forks and reverts lie in the thread's past.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import anyio
from pydantic_core import ValidationError

from appserver.config.schema.table import Table
from appserver.protocol.responses import ContextItem
from appserver.providers.apis.item_ids import OWN_REASONING, assistant_message, fresh_id
from appserver.providers.events import (
    Completed,
    Delta,
    Event,
    ItemAdded,
    ItemDone,
    Listener,
    ModelError,
    Request,
    SummaryPartAdded,
    Usage,
)
from appserver.providers.models.catalog import ModelInfo
from appserver.providers.provider import Provider
from appserver.support.files import read_text
from appserver.support.jsons import Json, to_text, without_nulls
from appserver.support.models import Field, validator
from appserver.support.text import tokens


class ScriptedCall(Table, extra="forbid"):
    """A tool call that a script has the model make."""

    name: Annotated[str, Field(min_length=1)]
    namespace: str | None = None
    arguments: dict[str, Any] = {}


class Reply(Table, extra="forbid"):
    """One line of a script: what the model does for one request."""

    reasoning: str | list[str] = ""
    text: str | list[str] = ""
    calls: list[ScriptedCall] = []
    error: str = ""
    retry: bool = False
    delay: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0


class ScriptedProvider(Provider):
    """Plays the replies in the file that `script` names."""

    scripted = True

    async def stream(self, request: Request, listener: Listener) -> None:
        if not self.config.script:
            raise ModelError(f"Set `script` in [model_providers.{self.id}] to the file of replies to play.")
        await _play(self._home / Path(self.config.script).expanduser(), request, listener)

    async def compacted(self, request: Request) -> tuple[list[Json], Usage]:
        return [_bookmark(request.context)], Usage()

    async def models(self) -> list[ModelInfo]:
        return []

    @property
    def remote_compaction(self) -> bool:
        return True  # A summary would take a reply, and lose the place in the script.

    @property
    def needs_model(self) -> bool:
        return False


async def _play(script: Path, request: Request, listener: Listener) -> None:
    if request.context and request.context[-1].type == "compaction_trigger":
        await listener([ItemDone(_bookmark(request.context)), Completed()])
        return
    replies = _read(script)
    number = _played(request.context) + 1
    if number > len(replies):
        raise ModelError(f"The script has run out: {script} has {len(replies)} replies, and this is request {number}.")
    reply = replies[number - 1]

    events = _events(reply, f"script{number}")
    if not reply.error:
        taken = tokens(len(request.instructions)) + sum(item.tokens for item in request.context)
        given = sum(ContextItem.of(event.item).tokens for event in events if isinstance(event, ItemDone))
        events.append(Completed(Usage(input=taken, output=given, total=taken + given)))
    for event in events:
        if isinstance(event, Delta) or (isinstance(event, ItemDone) and "call_id" in event.item):
            await anyio.sleep(reply.delay)
        await listener([event])
    if reply.error:
        raise ModelError(reply.error, retryable=reply.retry)


def _bookmark(context: Sequence[ContextItem]) -> Json:
    """A compaction item that remembers the thread's place in the script, and nothing else."""
    return {"type": "compaction", "id": fresh_id(f"cmp_script{_played(context)}"), "encrypted_content": "scripted"}


def _read(script: Path) -> list[Reply]:
    try:
        lines = read_text(script).split("\n")
    except OSError as error:
        raise ModelError(f"The provider's `script` cannot be read: {script}: {error.strerror}") from None
    return [_parse(line, f"{script}:{number}") for number, line in enumerate(lines, 1) if line.strip()]


def _parse(line: str, place: str) -> Reply:
    try:
        reply: Reply = validator(Reply).validate_json(line)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        field = ".".join(str(step) for step in error["loc"] if step not in ("str", "list[str]"))
        raise ModelError(": ".join(filter(None, (place, field, error["msg"].replace(" line 1 ", " "))))) from None
    if not (reply.reasoning or reply.text or reply.calls or reply.error):
        raise ModelError(f"{place}: a reply needs `text`, `reasoning`, `calls` or `error`")
    return reply


def _played(context: Sequence[ContextItem]) -> int:
    for encoded in reversed(context):
        if b"_script" in encoded.data:
            item = encoded.decode()
            if found := re.search(r"_script(\d+)_", item.get("call_id") or item.get("id") or ""):
                return int(found[1])
    return 0


def _events(reply: Reply, tag: str) -> list[Event]:
    events: list[Event] = []
    # A failure leaves nothing else in the context, so without this item the thread would meet it for ever.
    if (pieces := _pieces(reply.reasoning)) or reply.error:
        item: Json = {"type": "reasoning", "id": fresh_id(f"{OWN_REASONING}_{tag}"), "summary": []}
        events.append(ItemAdded(item))
        if pieces:
            events += [SummaryPartAdded(0), *(Delta("summary", piece) for piece in pieces)]
            item = item | {"summary": [{"type": "summary_text", "text": "".join(pieces)}]}
        events.append(ItemDone(item))
    if pieces := _pieces(reply.text):
        item_id = fresh_id(f"msg_{tag}")
        events += [ItemAdded(assistant_message(item_id)), *(Delta("text", piece) for piece in pieces)]
        if reply.calls or not reply.error:
            events.append(ItemDone(assistant_message(item_id, "".join(pieces))))
    for call in reply.calls:
        named = {"type": "function_call", "name": call.name, "namespace": call.namespace}
        given = {"call_id": fresh_id(f"call_{tag}"), "arguments": to_text(call.arguments)}
        events.append(ItemDone(without_nulls(named) | given))
    return events


def _pieces(text: str | list[str]) -> list[str]:
    """A string is streamed a word at a time."""
    return re.findall(r"\s*\S+|\s+", text) if isinstance(text, str) else [piece for piece in text if piece]
