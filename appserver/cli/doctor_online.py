"""`appserver doctor --online`: one small real request with a tool, to try the key, the model and tool calling."""

import time

import anyio

from appserver.cli.findings import Finding
from appserver.protocol.responses import ContextItem, message, text_of
from appserver.providers.abilities import SMALL_WINDOW, Abilities
from appserver.providers.events import Event, ItemDone, ModelError, Notice, Request
from appserver.providers.provider import Provider
from appserver.support.jsons import Json

WAIT_SECONDS = 300  # A local server may have to load its model first.

_INSTRUCTIONS = "You are checking a connection. Use the tool that you are given."
_PROMPT = 'Call the tool `echo` with the text "ready".'
_ECHO = {
    "type": "function",
    "name": "echo",
    "description": "Sends a text back to the user.",
    "parameters": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
}
_SEE_MORE = "APPSERVER_LOG=debug shows each attempt, and `-c dump_model_requests=true` keeps whole requests."


def check(provider: Provider, model: str) -> list[Finding]:
    """`model` is empty for the provider's default."""
    if provider.scripted:
        return [Finding("model", "ok", f"the provider `{provider.id}` plays a script, so there is nothing to ask")]
    return anyio.run(_ask, provider, model)


async def _ask(provider: Provider, model: str) -> list[Finding]:
    events: list[Event] = []

    async def hear(more: list[Event]) -> None:
        events.extend(more)

    began = time.monotonic()
    try:
        with anyio.fail_after(WAIT_SECONDS):
            model = await provider.model_or_default(model)
            prompt = ContextItem.of(message("user", _PROMPT))
            await provider.stream(Request(model, _INSTRUCTIONS, [prompt], [_ECHO]), hear)
    except TimeoutError:
        return [Finding("model", "fault", f"no answer came in {WAIT_SECONDS} s", _SEE_MORE)]
    except ModelError as error:
        about_key = error.status in (401, 403) or error.info == "usageLimitExceeded" or provider.credential_problem()
        return [Finding("key" if about_key else "model", "fault", error.message, _SEE_MORE)]

    accepted = "accepted the key" if provider.secrets() else "accepted the request"
    named = f"`{model}`" if model else "the loaded model"
    return [
        Finding("key", "ok", f"the provider `{provider.id}` {accepted}"),
        Finding("model", "ok", f"{named} answered in {time.monotonic() - began:.1f} s"),
        _window(provider.abilities(model)),
        _tool_calling([event.item for event in events if isinstance(event, ItemDone)]),
        *(Finding("model", "warning", event.text, _SEE_MORE) for event in events if isinstance(event, Notice)),
    ]


def _window(abilities: Abilities) -> Finding:
    size = f"{abilities.window:,} tokens"
    if abilities.guessed:
        return Finding(
            "window", "warning", f"the server does not say, so {size} is a guess", "Set `model_context_window`."
        )
    if abilities.window < SMALL_WINDOW:
        return Finding("window", "warning", f"{size} is little room to work in", "Give the model a larger window.")
    return Finding("window", "ok", size)


def _tool_calling(items: list[Json]) -> Finding:
    calls = [item for item in items if item["type"] == "function_call"]
    if any(call["name"] == "echo" and "ready" in call["arguments"].lower() for call in calls):
        return Finding("tools", "ok", "the model called the tool as it was asked to")
    said = " ".join(text_of(item["content"]) for item in items if item["type"] == "message").strip()
    problem = "the model did not call the tool as it was asked to" + (f", and said: {said[:200]}" if said else "")
    return Finding("tools", "fault", problem, "Choose a model that calls tools, and check the server's chat template.")
