"""What must survive a crash before it has a place in the context: waiting input, and text that is still streaming.

Each is stored in a provisional record, which the reference skips. The ordinary record, when it comes, names the
provisional one that it settles. What is unsettled when the next turn begins, or the file ends, is made ordinary.
"""

from collections.abc import Callable, Iterable
from typing import Any

from appserver.protocol.items import ThreadItem
from appserver.protocol.responses_api import message
from appserver.rollout.format.records import Record, response_item
from appserver.support.jsons import Json


def settling(key: str, records: Iterable[Record]) -> list[Record]:
    return [record._replace(settles=f"{key}/{n}") for n, record in enumerate(records)]


def waiting(records: Iterable[Record]) -> Record:
    """Holds records from `settling` until their time comes."""
    return Record("appserver_waiting", {"records": [list(record) for record in records]})


def withdrawn(records: Iterable[Record]) -> list[Record]:
    """Settles waiting records whose time will never come."""
    return [waiting([])._replace(settles=record.settles) for record in records]


def streamed_text(turn_id: str, item_id: str, text: str | None) -> Record:
    """More of a message's text. None withdraws all of it, as the request is to be retried."""
    return Record("appserver_text", {"turn_id": turn_id, "key": f"{turn_id}/{item_id}", "id": item_id, "text": text})


class Unsettled:
    """The provisional records that no ordinary one has replaced yet."""

    def __init__(self) -> None:
        self._waiting: dict[str, Record] = {}
        self._texts: dict[str, tuple[str, str, list[str]]] = {}

    def add_waiting(self, payload: Json) -> None:
        for entry in payload["records"]:
            match entry:
                case [str(kind), dict(fields), str(key)]:
                    self._waiting[key] = Record(kind, fields, key)

    def add_text(self, payload: Json) -> None:
        match payload:
            case {"key": str(key), "turn_id": str(turn_id), "id": str(item_id), "text": str(text)}:
                self._texts.setdefault(key, (turn_id, item_id, []))[2].append(text)
            case {"key": str(key), "text": None}:
                self._texts.pop(key, None)

    def settle(self, key: str) -> None:
        self._waiting.pop(key, None)
        self._texts.pop(key.rpartition("/")[0], None)

    def state(self) -> list[Any]:
        return [[list(record) for record in self._waiting.values()], self._texts]

    def restore(self, state: list[Any]) -> None:
        self.add_waiting({"records": state[0]})
        self._texts = {key: (turn_id, item_id, parts) for key, (turn_id, item_id, parts) in state[1].items()}

    def records(self, item_records: Callable[[str, ThreadItem], list[Record]]) -> list[Record]:
        found = []
        for key, (turn_id, item_id, parts) in self._texts.items():
            text = "".join(parts)
            shown = item_records(turn_id, {"type": "agentMessage", "id": item_id, "text": text, "phase": None})
            found += settling(key, [*shown, response_item(message("assistant", text))])
        return [*found, *self._waiting.values()]
