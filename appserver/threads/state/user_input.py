"""What a client sends, as an item to show and as context for the model."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from appserver.config.layers import LEADS_OUTSIDE
from appserver.config.skill_prompts import named_skills, skill_text, tagged_skill
from appserver.config.skills import Switches, links_out
from appserver.config.thread_settings import Settings
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.protocol.items import FunctionCallOutput, UserInput, UserMessage, prompt_text
from appserver.protocol.responses_api import fault_in_given, message, text_of, untrusted
from appserver.protocol.turns import AdditionalContext, ToolOutput
from appserver.support.clock import new_id
from appserver.support.images import data_url, image_part
from appserver.support.jsons import Json, without_nulls
from appserver.support.tasks import in_worker
from appserver.support.text import cut_middle, fingerprint, legible
from appserver.threads.state.state import ThreadState
from appserver.tools.output_truncation import fitted, output_budget

MAX_CHARS = 1 << 20
MAX_ADDITIONAL = 4000
ADDITIONAL = "+"  # Starts the name of an entry among the fingerprints of a briefing.


@dataclass
class Input:
    """Something for a turn to take in: a prompt, a tool's output, or items that are only for the context."""

    context: list[Json]
    item: UserMessage | FunctionCallOutput | None = None
    told: dict[str, str] = field(default_factory=dict)  # Fingerprints of the additional context in it.
    queued_id: str | None = None  # The entry of the queue that it comes from.

    @property
    def message(self) -> UserMessage | None:
        return self.item if self.item and self.item["type"] == "userMessage" else None


def user_message(content: list[UserInput], client_id: str | None = None) -> UserMessage:
    check_prompt(content)
    return {"type": "userMessage", "id": new_id(), "clientId": client_id, "content": content}


def check_prompt(content: list[UserInput]) -> None:
    _check_size(sum(len(part["text"]) for part in content if part["type"] == "text"))
    for part in content:
        if part["type"] == "text":
            part.setdefault("text_elements", [])
        # A provider would refuse any other address, on this turn and on every later one.
        elif part["type"] == "image" and not part["url"].startswith(("data:image/", "https://", "http://")):
            raise RpcError("Invalid request: an image's `url` must be a data:image or http(s) URL")


async def prompt(
    state: ThreadState, settings: Settings, content: list[UserInput], client_id: str | None = None
) -> Input:
    """Images and skills are read by a worker. Plain text does not wait at all."""
    if not content:
        return Input([])
    item = user_message(content, client_id)
    await state.refresh_skills()
    await state.reach(settings)
    skills = _skills(state, settings, content)
    far = await _read_there(state, settings, skills) if settings.remote else {}
    cwd = state.config.caller.folder if settings.remote else settings.cwd  # An image comes from the client's side.

    def context() -> list[Json]:
        parts = [_part(part, cwd) for part in content if part["type"] != "skill"]
        said = [{"type": "message", "role": "user", "content": parts}] if parts else []
        if not skills:
            return said
        switches = Switches(state.config)
        texts = (_skill(state, switches, name, path, far.get(path)) for path, name in skills.items())
        return [*said, *(message("user", text) for text in texts)]

    plain = not skills and all(part["type"] == "text" for part in content)
    return Input(context() if plain else await in_worker(context), item)


def tool_output(state: ThreadState, given: ToolOutput) -> Input:
    fields = {"name": given["name"], "namespace": given.get("namespace"), "output": given["output"]}
    stored = {"type": "function_call_output", **without_nulls(fields)}
    if not given["name"].strip():
        raise RpcError("invalid `toolOutput`: `name` must not be empty")
    if fault := fault_in_given(stored):
        raise RpcError(f"invalid `toolOutput`: {fault}")
    _check_size(len(text := text_of(output := stored["output"])))
    if len(text.encode()) > output_budget(state).size:
        stored["output"] = fitted(state, [{"text": text}] if isinstance(output, str) else output)
    return Input([stored], cast(FunctionCallOutput, {"type": "functionCallOutput", "id": new_id(), **fields}))


def with_additional(given: Input, before: dict[str, str], entries: dict[str, AdditionalContext] | None) -> Input:
    """Put ahead of the input each entry that the model has not been told `before`, or was told otherwise."""
    now, ahead = {name: "" for name in before if name.startswith(ADDITIONAL)}, []
    for key, entry in sorted((entries or {}).items()):
        trusted, value = entry["kind"] == "application", cut_middle(entry["value"], MAX_ADDITIONAL)
        tag = key if trusted else f"external_{key}"
        text = f"<{tag}>{value}</{tag}>"
        now[ADDITIONAL + key] = fingerprint(text)
        if before.get(ADDITIONAL + key) != fingerprint(text):
            ahead.append(message("developer", text) if trusted else untrusted(key, value))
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
        image = {"type": "input_image", "image_url": part["url"]}
        image = image_part(part["url"]) if part["url"].startswith("data:") else image
        return without_nulls(image | {"detail": part.get("detail")}) if "image_url" in image else image
    if part["type"] != "localImage":
        return {"type": "input_text", "text": f"[{part['name']}]({part['path']})"}
    try:
        url = data_url(os.path.join(cwd, part["path"]))
    except (OSError, ValueError) as error:
        return {"type": "input_text", "text": f"(The image {part['path']} could not be read: {error})"}
    return without_nulls({"type": "input_image", "image_url": url, "detail": part.get("detail")})


def _skill(state: ThreadState, switches: Switches, name: str, path: str, body: str | None) -> str:
    """A `skill` input names a file, which may be that of a skill that the user has switched off."""
    if "\0" not in path and not switches.allow(name, Path(path)):
        return f"(The skill {name} is switched off, so do not use it.)"
    if body is not None:
        return tagged_skill(name, path, body)
    if "\0" not in path and links_out(path, state.config):  # It may have become a link since it was listed.
        return f"(The skill {name} is not read: {LEADS_OUTSIDE}.)"
    return skill_text(name, path)


async def _read_there(state: ThreadState, settings: Settings, skills: dict[str, str]) -> dict[str, str]:
    """By path. The user's own skills are read on this machine, and any other path is one on the executor."""
    from appserver.environment.remote.project import read_skill_text

    remote, project = state.remote_for(settings), state.remote_project(settings)
    own = {skill["path"] for skill in state.skills} - {skill["path"] for skill in (project.skills if project else ())}
    bodies = {}
    for path in skills.keys() - own:
        try:
            if not (remote and project and settings.has_environment):
                raise OSError("the thread has no environment")
            bodies[path] = await read_skill_text(remote, project, path)
        except OSError as error:
            bodies[path] = legible(f"(This skill could not be read: {error})")
    return bodies


def _skills(state: ThreadState, settings: Settings, content: list[UserInput]) -> dict[str, str]:
    known = [*state.skills, *state.skills_for(settings)] if settings.remote else state.skills
    named = {skill["path"]: skill["name"] for skill in named_skills(known, prompt_text(content))}
    return named | {part["path"]: part["name"] for part in content if part["type"] == "skill"}
