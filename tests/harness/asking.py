"""Asking a provider directly, with no server process around it."""

from dataclasses import dataclass, field

from appserver.protocol.responses_api import ContextItem, message
from appserver.providers.events import Completed, Delta, ItemDone, ModelError, Request
from appserver.support.jsons import to_text

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
IMAGE = {"type": "input_image", "image_url": f"data:image/png;base64,{PIXEL}"}


def tool(name):
    return {"type": "function", "name": name, "description": "A tool.", "parameters": {"type": "object"}}


def namespace(name, *members):
    return {"type": "namespace", "name": name, "description": "Some tools.", "tools": list(map(tool, members))}


def user(text):
    return message("user", text)


def call(call_id, name="run", **arguments):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": to_text(arguments)}


def result(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def request(*context, **fields):
    fields = {"model": "m", "instructions": "Be brief.", "tools": [tool("run")]} | fields
    return Request(context=[ContextItem.of(item) for item in context or [user("hi")]], **fields)


@dataclass
class Heard:
    events: list = field(default_factory=list)
    error: ModelError | None = None

    async def __call__(self, events):
        self.events += events

    def deltas(self, *kinds):
        return [event.text for event in self.events if isinstance(event, Delta) and event.kind in kinds]

    @property
    def items(self):
        return [event.item for event in self.events if isinstance(event, ItemDone)]

    @property
    def calls(self):
        return [(item["name"], item["arguments"]) for item in self.items if item["type"] == "function_call"]

    @property
    def completed(self):
        return next((event for event in self.events if isinstance(event, Completed)), None)


async def ask(provider, *context, **fields):
    """What one request brings. It must end in exactly one of `Completed` and an error."""
    heard = Heard()
    try:
        await provider.stream(request(*context, **fields), heard)
    except ModelError as error:
        heard.error = error
    assert heard.completed is None if heard.error else heard.events[-1] is heard.completed
    return heard
