"""`exec --json`: a turn's notifications as the events that scripts and the TypeScript SDK read."""

import itertools
from collections.abc import Callable

from appserver.client.connection.events import Event
from appserver.fronts.exec import items
from appserver.fronts.notices import error_text, warning_text
from appserver.support.jsons import Json

PLAN = ""  # Stands for the id of the turn's to-do list, which is no item in the protocol.


class JsonEvents:
    """Translates one turn. Every item that it starts, it completes."""

    def __init__(self, emit: Callable[[Json], object]) -> None:
        self._emit = emit
        self._numbers = itertools.count()
        self._open: dict[str, Json] = {}  # Each started item as last shown, by its id in the protocol.
        self._total: Json = {}

    def begin(self, thread_id: str) -> None:
        self._emit({"type": "thread.started", "thread_id": thread_id})

    def show(self, event: Event) -> None:
        match event.method, event.params:
            case "turn/started", _:
                self._emit({"type": "turn.started"})
            case "item/started", {"item": item} if item["type"] in items.SHOWN_WHEN_STARTED:
                self._update(item["id"], items.translated(item) or {})
            case "item/completed", {"item": item} if fields := items.translated(item):
                self._complete(item["id"], fields)
            case "turn/plan/updated", {"plan": plan}:
                self._update(PLAN, items.todo_list(plan))
            case "thread/tokenUsage/updated", {"tokenUsage": usage}:
                self._total = usage["total"]
            case "error", {"willRetry": True, "error": error}:
                self._emit({"type": "error", "message": error_text(error)})
            case _ if warning := warning_text(event):
                self.warn(warning)

    def warn(self, text: str) -> None:
        self._complete(None, {"type": "error", "message": text})

    def end(self, error: str | None) -> None:
        """`error` says why the turn did not complete."""
        for key in sorted(self._open, key=lambda key: key == PLAN):
            item = self._open[key]
            self._complete(key, item | {"status": "failed"} if "status" in item else item)
        if error is None:
            self._emit({"type": "turn.completed", "usage": items.usage(self._total)})
        else:
            self._emit({"type": "error", "message": error})
            self._emit({"type": "turn.failed", "error": {"message": error}})

    def _update(self, key: str, fields: Json) -> None:
        earlier = self._open.get(key)
        self._open[key] = self._numbered(fields, earlier)
        self._emit({"type": "item.updated" if earlier else "item.started", "item": self._open[key]})

    def _complete(self, key: str | None, fields: Json) -> None:
        earlier = None if key is None else self._open.pop(key, None)
        self._emit({"type": "item.completed", "item": self._numbered(fields, earlier)})

    def _numbered(self, fields: Json, earlier: Json | None) -> Json:
        return {"id": earlier["id"] if earlier else f"item_{next(self._numbers)}", **fields}
