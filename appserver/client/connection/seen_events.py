"""What a client has heard of each thread's latest turn, so that after a dropped link it hears the rest exactly once.

There are two sources for the rest: the server's replay of a running turn, and the history. Nothing here does I/O.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from appserver.client.connection.events import Event
from appserver.support.jsons import Json, dumps

TEXT_DELTAS = {"agentMessage": "item/agentMessage/delta", "plan": "item/plan/delta"}

StreamKey = tuple[str, str, object]  # The method, the item, and which part of it.


@dataclass
class HeardTurn:
    """The events of one turn so far. A replay merges deltas, so those are counted in characters."""

    id: str
    from_start: bool
    ended: bool = False
    started: set[str] = field(default_factory=set)  # Items.
    completed: set[str] = field(default_factory=set)
    gapped: set[str] = field(default_factory=set)  # Items of which some deltas were missed.
    fingerprints: Counter[int] = field(default_factory=Counter)
    lengths: Counter[StreamKey] = field(default_factory=Counter)


class Heard:
    """Told of every event that the client is given."""

    def __init__(self) -> None:
        self.turns: dict[str, HeardTurn] = {}  # By thread.
        self._expected: dict[str, str] = {}  # Turns that a response has named, and that have yet to start.
        self._states: dict[tuple[str, str], object] = {}

    def know(self, thread_id: str, turn: Json | None) -> None:
        """Note the newest turn of a thread that has just been opened. Any that is newer is news."""
        ended = not turn or turn["status"] != "inProgress"
        self.turns.setdefault(thread_id, HeardTurn(turn["id"] if turn else "", from_start=False, ended=ended))

    def expect(self, thread_id: str, turn: Json) -> None:
        last = self.turns.get(thread_id)
        if turn["status"] == "inProgress" and not (last and last.id == turn["id"]):
            self._expected[thread_id] = turn["id"]

    def awaited(self, thread_id: str) -> str | None:
        """The turn whose end the client may be waiting for."""
        last = self.turns[thread_id]
        return self._expected.get(thread_id) or (None if last.ended else last.id)

    def note(self, event: Event) -> None:
        thread_id = event.thread_id or ""
        if state := _state(event):
            self._states[thread_id, state[0]] = state[1]
        if event.method.startswith("turn/") and self._expected.get(thread_id) == event.turn_id:
            self._expected.pop(thread_id, None)
        turn = self.turns.get(thread_id)
        if event.method == "turn/started" and not (turn and turn.id == event.turn_id):
            turn = self.turns[thread_id] = HeardTurn(event.turn_id or "", from_start=True)
        if not turn or turn.ended:
            return
        if stream := _stream(event):
            turn.lengths[stream] += len(event.params["delta"])
            if stream[1] not in turn.started:
                turn.gapped.add(stream[1])
        elif event.method == "turn/completed" and event.turn_id == turn.id:
            self.turns[thread_id] = HeardTurn(turn.id, turn.from_start, ended=True)
        elif _is_replayed(event):
            turn.fingerprints[_fingerprint(event)] += 1
            if event.method in ("item/started", "item/completed"):
                items = turn.started if event.method == "item/started" else turn.completed
                items.add(event.params["item"]["id"])

    def restates(self, event: Event) -> bool:
        """Every resume reports the thread's usage and goal, changed or not."""
        state = _state(event)
        return state is not None and self._states.get((event.thread_id or "", state[0])) == state[1]

    def missed(self, thread_id: str, stored: Json, held: list[Event]) -> Iterator[Event]:
        """The events of a stored turn that were neither heard nor are among those `held` since the new link came up."""
        held = [event for event in held if event.turn_id == stored["id"]]
        if any(event.method == "turn/started" for event in held):
            return
        ids = {"threadId": thread_id, "turnId": stored["id"]}
        bare = stored | {"items": [], "itemsView": "notLoaded"}
        turn = self.turns[thread_id]
        if turn.id != stored["id"]:
            turn = HeardTurn(stored["id"], from_start=True)
            yield Event("turn/started", {"threadId": thread_id, "turn": bare | {"status": "inProgress"}})
        coming = {event.params["item"]["id"] for event in held if event.method == "item/completed"}
        over = stored["status"] != "inProgress"
        for item in stored["items"]:
            unfinished = item.get("status") == "inProgress" or not item.get("completedAtMs", True)
            if item["id"] not in turn.completed and item["id"] not in coming and (over or not unfinished):
                yield from _item_events(ids, item, turn)
        if over and not any(event.method == "turn/completed" for event in held):
            yield from (event for event in held if _state(event) and not self.restates(event))
            yield Event("turn/completed", {"threadId": thread_id, "turn": bare})


class Overlap:
    """The part of one turn's replay that was heard before the link dropped."""

    def __init__(self, turn: HeardTurn, held: list[Event]) -> None:
        self.turn = turn
        self._fingerprints = turn.fingerprints.copy()
        self._lengths = turn.lengths.copy()
        own = [event for event in held if event.turn_id == turn.id]
        self._whole = turn.from_start and any(event.method == "turn/started" for event in own)
        restarted = {event.params["item"]["id"] for event in own if event.method == "item/started"}
        if not self._whole:
            turn.gapped |= turn.started - restarted
        self._aligned = restarted - turn.gapped  # Items whose deltas were heard, and are replayed, from the first.

    def trimmed(self, event: Event) -> Event | None:
        """What is new in the event. A delta whose place in its text is unknown is dropped, as it may be a repeat."""
        if stream := _stream(event):
            if not self._whole and stream[1] not in self._aligned:
                return None
            delta = event.params["delta"]
            known = min(self._lengths[stream], len(delta))
            self._lengths[stream] -= known
            return Event(event.method, event.params | {"delta": delta[known:]}) if delta[known:] else None
        if _is_replayed(event) and self._fingerprints[fingerprint := _fingerprint(event)]:
            self._fingerprints[fingerprint] -= 1
            return None
        return event


def _item_events(ids: Json, item: Json, turn: HeardTurn) -> Iterator[Event]:
    method = TEXT_DELTAS.get(item["type"])
    if item["id"] not in turn.started:
        begun = item | {"text": ""} if method else item
        yield Event("item/started", ids | {"item": begun, "startedAtMs": item.get("startedAtMs")})
    if method and item["id"] not in turn.gapped and (rest := item["text"][turn.lengths[method, item["id"], None] :]):
        yield Event(method, ids | {"itemId": item["id"], "delta": rest})
    yield Event("item/completed", ids | {"item": item, "completedAtMs": item.get("completedAtMs")})


def _stream(event: Event) -> StreamKey | None:
    params = event.params
    if "itemId" in params and isinstance(params.get("delta"), str):
        return event.method, params["itemId"], params.get("summaryIndex", params.get("contentIndex"))
    return None


def _is_replayed(event: Event) -> bool:
    """Changes to the thread itself are not, so one that looks like an earlier one has happened again."""
    return bool(event.turn_id) or not event.method.startswith(("thread/", "serverRequest/"))


def _fingerprint(event: Event) -> int:
    return hash((event.method, dumps(event.params)))


def _state(event: Event) -> tuple[str, object] | None:
    if event.method == "thread/tokenUsage/updated":
        return "usage", event.params["tokenUsage"]
    if event.method in ("thread/goal/updated", "thread/goal/cleared"):
        return "goal", event.params.get("goal")
    return None
