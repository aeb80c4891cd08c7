"""What a client sends, as an item to show and as context for the model."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, cast

from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.protocol.items import FunctionCallOutput, UserInput, UserMessage, prompt_text
from appserver.protocol.responses import fault_in_given, message, text_of
from appserver.protocol.turns import AdditionalContext, ToolOutput
from appserver.support.clock import new_id
from appserver.support.files import read_text
from appserver.support.images import data_url
from appserver.support.jsons import Json, without_nulls
from appserver.support.text import cut_middle, fingerprint
from appserver.tools.budget import fitted, output_budget

if TYPE_CHECKING:
    from appserver.threads.thread import Thread

MAX_CHARS = 1 << 20
MAX_ADDITIONAL = 4000
MAX_SKILL = 256 << 10
ADDITIONAL = "+"  # Starts the name of an entry among the fingerprints of a briefing.


@dataclass
class Input:
    context: list[Json]
    item: UserMessage | FunctionCallOutput | None = None
    told: dict[str, str] = field(default_factory=dict)  # Fingerprints of the additional context in it.

    @property
    def message(self) -> UserMessage | None:
        return self.item if self.item and self.item["type"] == "userMessage" else None


def user_message(content: list[UserInput], client_id: str | None = None) -> UserMessage:
    _check_size(sum(len(part["text"]) for part in content if part["type"] == "text"))
    for part in content:
        if part["type"] == "text":
            part.setdefault("text_elements", [])
    return {"type": "userMessage", "id": new_id(), "clientId": client_id, "content": content}


def prompt(thread: "Thread", content: list[UserInput], client_id: str | None = None) -> Input:
    if not content:
        return Input([])
    item = user_message(content, client_id)
    parts = [_part(part, thread.settings.cwd) for part in content if part["type"] != "skill"]
    said = [{"type": "message", "role": "user", "content": parts}] if parts else []
    return Input([*said, *(_skill(name, path) for path, name in _skills(thread, content).items())], item)


def tool_output(thread: "Thread", given: ToolOutput) -> Input:
    fields = {"name": given["name"], "namespace": given.get("namespace"), "output": given["output"]}
    stored = {"type": "function_call_output", **without_nulls(fields)}
    if not given["name"].strip():
        raise RpcError("invalid `toolOutput`: `name` must not be empty")
    if fault := fault_in_given(stored):
        raise RpcError(f"invalid `toolOutput`: {fault}")
    _check_size(len(text := text_of(output := stored["output"])))
    if len(text.encode()) > output_budget(thread).size:
        stored["output"] = fitted(thread, [{"text": text}] if isinstance(output, str) else output)
    return Input([stored], cast(FunctionCallOutput, {"type": "functionCallOutput", "id": new_id(), **fields}))


def with_additional(given: Input, thread: "Thread", entries: dict[str, AdditionalContext] | None) -> Input:
    """Put ahead of the input each entry that the input before it did not have, or had otherwise."""
    before = thread.rollout.fold.context.briefing
    if thread.turn:
        for waiting in thread.turn.inbox.waiting:
            before = before | waiting.given.told
    now, ahead = {name: "" for name in before if name.startswith(ADDITIONAL)}, []
    for key, entry in sorted((entries or {}).items()):
        role, tag = ("developer", key) if entry["kind"] == "application" else ("user", f"external_{key}")
        text = f"<{tag}>{cut_middle(entry['value'], MAX_ADDITIONAL)}</{tag}>"
        now[ADDITIONAL + key] = fingerprint(text)
        if before.get(ADDITIONAL + key) != fingerprint(text):
            ahead.append(message(role, text))
    given.told = {name: mark for name, mark in now.items() if before.get(name) != mark}
    given.context[:0] = ahead
    return given


def _check_size(size: int) -> None:
    if size > MAX_CHARS:
        data = {"input_error_code": "input_too_large", "max_chars": MAX_CHARS, "actual_chars": size}
        raise RpcError(f"Input exceeds the maximum length of {MAX_CHARS} characters.", INVALID_PARAMS, data)


def _part(part: UserInput, cwd: str) -> Json:
    if part["type"] == "text":
        return {"type": "input_text", "text": part["text"]}
    if part["type"] == "image":
        # A provider would refuse any other address, on this turn and on every later one.
        if not part["url"].startswith(("data:image/", "https://", "http://")):
            raise RpcError("Invalid request: an image's `url` must be a data:image or http(s) URL")
        return without_nulls({"type": "input_image", "image_url": part["url"], "detail": part.get("detail")})
    if part["type"] != "localImage":
        return {"type": "input_text", "text": f"[{part['name']}]({part['path']})"}
    try:
        url = data_url(os.path.join(cwd, part["path"]))
    except (OSError, ValueError) as error:
        return {"type": "input_text", "text": f"(The image {part['path']} could not be read: {error})"}
    return without_nulls({"type": "input_image", "image_url": url, "detail": part.get("detail")})


def _skills(thread: "Thread", content: list[UserInput]) -> dict[str, str]:
    words = set(re.findall(r"\$([\w:-]+)", prompt_text(content))) if thread.skills else set()
    named = {skill["path"]: skill["name"] for skill in thread.skills if skill["name"] in words}
    return named | {part["path"]: part["name"] for part in content if part["type"] == "skill"}


def _skill(name: str, path: str) -> Json:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_SKILL:
            raise OSError(f"it is not a file of at most {MAX_SKILL >> 10} KiB")
        body = read_text(Path(path))
    except OSError as error:
        body = f"(This skill could not be read: {error})"
    return message("user", f"<skill>\n<name>{name}</name>\n<path>{path}</path>\n{body}\n</skill>")
