"""What a thread has begun and not finished, as a fold over its records. It is all that another server needs to go on.

`appserver_turn` records say how the newest turn is to be run, and how far it got. `appserver_call` records say that
a call began, or hold the item that is to show it if it never ends. `appserver_request` records hold a durable thread's
questions and their answers.
"""

from dataclasses import asdict, dataclass, field
from typing import Any

from appserver.protocol.durable import WaitingRequest
from appserver.protocol.responses_api import OUTPUT_OF, output_for
from appserver.rollout.format.records import Record, response_item
from appserver.support.jsons import Json

BEGAN = "This call began, but the server stopped before it ended. Its outcome is unknown: check before you repeat it."
NEVER_RAN = "This call never ran: the turn was cut off before it began."


def turn_record(turn_id: str, **news: object) -> Record:
    """Any of: its `options`; its `usage` so far, and whether the model is `done`; that it was `continued`, was `left`
    by a server that did not crash, or was `stopped` by its user.
    """
    return Record("appserver_turn", {"turn_id": turn_id, **news})


def began_record(call_id: str, command: Json | None = None) -> Record:
    """`command` says where to find one that may outlive this server, on an executor."""
    return Record("appserver_call", {"began": call_id} | ({"command": command} if command else {}))


def ended_record(call_ids: list[str]) -> Record:
    """The model has been told how the commands of these calls ended."""
    return Record("appserver_call", {"ended": call_ids})


def open_item_record(turn_id: str, item_id: str, as_failed: list[Record]) -> Record:
    records = [[record.type, record.payload] for record in as_failed]
    return Record("appserver_call", {"turn_id": turn_id, "item_id": item_id, "records": records})


def answer_record(request_id: str, result: object) -> Record:
    return Record("appserver_request", {"id": request_id, "result": result})


@dataclass
class OpenTurn:
    """The newest turn, while it runs or after it was cut off."""

    id: str
    options: Json
    calls: dict[str, str] = field(default_factory=dict)  # The type of each that has no output, by its id.
    begun: list[str] = field(default_factory=list)  # Those of them that may have had an effect.
    requests: dict[str, Json] = field(default_factory=dict)  # Of those calls, by id. An answered one has a `result`.
    done: bool = False  # The model's last response was whole, and asked for nothing more.
    crashes: int = 0  # How often it has been continued after a crash, since a response last finished.
    offset: int = 0  # Of the record with which its newest writer began or continued it.
    left: bool = False
    stopped: bool = False
    commands: dict[str, Json] = field(default_factory=dict)  # Those that another server can adopt, by their call's id.

    @property
    def to_carry_on(self) -> set[str]:
        """The ids of the calls that whoever continues the turn will run, or whose commands they will adopt."""
        return (self.calls.keys() - self.begun) | (set() if self.stopped else self.commands.keys())

    @property
    def unanswered(self) -> list[Json]:
        return [] if self.stopped else [request for request in self.requests.values() if "result" not in request]

    @property
    def waits(self) -> bool:
        """Whether nothing can be done for it until somebody answers."""
        return 0 < len(self.unanswered) == len(self.requests) and not self.begun

    def waiting(self, thread_id: str) -> list[WaitingRequest]:
        return [
            {
                "id": one["id"],
                "threadId": thread_id,
                "turnId": self.id,
                "method": one["method"],
                "params": one["params"] | ({"changes": one["changes"]} if "changes" in one else {}),
            }
            for one in self.unanswered
        ]


class Unfinished:
    """The open turn, and the items of calls that have started and not completed."""

    def __init__(self) -> None:
        self.turn: OpenTurn | None = None
        self._items: dict[str, Json] = {}  # A command's item may stay open through later turns.

    @property
    def to_continue(self) -> OpenTurn | None:
        return self.turn if self.turn and not self.turn.stopped else None

    def note_turn(self, payload: Json, offset: int) -> None:
        if not (self.turn and self.turn.id == payload["turn_id"]):
            if "options" not in payload:
                return
            self.turn = OpenTurn(payload["turn_id"], {}, offset=offset)
        turn = self.turn
        turn.options = dict(payload.get("options", turn.options))
        if "done" in payload:
            turn.done, turn.crashes = payload["done"] is True, 0
        if payload.get("continued"):
            turn.offset = offset
            turn.crashes += not (turn.left or turn.requests)
        turn.left = payload.get("left") is True
        turn.stopped |= payload.get("stopped") is True

    def note_call(self, payload: Json) -> None:
        match payload:
            case {"began": str(call_id)} if self.turn and call_id in self.turn.calls:
                self.turn.begun.append(call_id)
                self._drop_requests(self.turn, call_id)
                match payload.get("command"):
                    case {"environment": str(), "session": str(), "process": str(), "id": int(), "arguments": dict()}:
                        self.turn.commands[call_id] = payload["command"]
            case {"ended": list(call_ids)} if self.turn:
                self.turn.commands = {key: one for key, one in self.turn.commands.items() if key not in call_ids}
            case {"turn_id": str(turn_id), "item_id": str(item_id), "records": [[str(), dict()], *_]}:
                self._items[f"{turn_id}/{item_id}"] = payload

    def note_request(self, payload: Json) -> None:
        if not (turn := self.turn):
            return
        match payload:
            case {"id": str(key), "call_id": str(call_id), "method": str(), "params": dict()} if call_id in turn.calls:
                self._drop_requests(turn, call_id)  # It was planned again, and came out otherwise.
                turn.requests[key] = dict(payload)
            case {"id": str(key), "result": result} if key in turn.requests:
                turn.requests[key].setdefault("result", result)

    def note_context(self, item: Json) -> None:
        if not (turn := self.turn):
            return
        turn.done = False
        if not isinstance(call_id := item.get("call_id"), str):
            return
        if item["type"] in OUTPUT_OF:
            turn.calls[call_id] = item["type"]
        elif turn.calls.pop(call_id, None):
            turn.begun = [begun for begun in turn.begun if begun != call_id]
            self._drop_requests(turn, call_id)

    def note_item(self, turn_id: str, item_id: object) -> None:
        if self._items:
            self._items.pop(f"{turn_id}/{item_id}", None)

    def note_end(self, payload: Json) -> None:
        if self.turn and self.turn.id == payload.get("turn_id"):
            self.turn.left = True
            self.turn = self.turn if payload.get("cause") == "shutdown" else None

    def forget(self, reverted: set[str]) -> None:
        self.turn = None if self.turn and self.turn.id in reverted else self.turn
        self._items = {key: item for key, item in self._items.items() if item["turn_id"] not in reverted}

    def outputs(self, begun_only: bool = False) -> list[Record]:
        """What the model is told of the calls that have no output."""
        turn = self.turn or OpenTurn("", {})
        return [
            response_item(output_for({"type": kind, "call_id": call_id}, BEGAN if call_id in turn.begun else NEVER_RAN))
            for call_id, kind in turn.calls.items()
            if call_id not in turn.to_carry_on or not begun_only
        ]

    def failed_items(self, turn_id: str | None = None, but_for_waiting: bool = False) -> list[Record]:
        """They complete the open items, of one turn or of all. A call that has not begun may yet be run."""
        turn = self.to_continue if but_for_waiting else None
        spared = {f"{turn.id}/{call_id}" for call_id in turn.to_carry_on} if turn else set()
        items = [item for key, item in self._items.items() if key not in spared and turn_id in (None, item["turn_id"])]
        return [Record(*record) for item in items for record in item["records"]]

    def state(self) -> list[Any]:
        return [self.turn and asdict(self.turn), self._items]

    def restore(self, state: list[Any]) -> None:
        turn, self._items = state
        self.turn = turn and OpenTurn(**turn)

    def _drop_requests(self, turn: OpenTurn, call_id: str) -> None:
        turn.requests = {key: request for key, request in turn.requests.items() if request["call_id"] != call_id}
