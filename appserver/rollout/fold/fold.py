"""Everything that a rollout says, as one fold over its records. It does no I/O.

A live thread applies each record as it appends it, and a resumed one applies the file, so the two cannot drift.
"""

from typing import Self, cast

from appserver.config.permissions import Permissions
from appserver.protocol.goals import Goal
from appserver.protocol.history import ReadState
from appserver.protocol.items import ThreadItem
from appserver.protocol.threads import GitInfo
from appserver.protocol.turns import TokenUsage
from appserver.rollout.fold.context import Context, without_foreign_prompts
from appserver.rollout.fold.history import History
from appserver.rollout.fold.in_flight import Unsettled
from appserver.rollout.fold.queue import Queue
from appserver.rollout.fold.snapshots import Snapshots
from appserver.rollout.fold.spending import Spent, add_spent
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.fold.unfinished import Unfinished
from appserver.rollout.format import legacy_items, message_markers
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import MALFORMED, Place, Record, event, is_own_fault
from appserver.rollout.format.shapes import as_integer, conforming, number_or_none
from appserver.rollout.format.stored_items import store_item
from appserver.rollout.format.stored_settings import load_settings, load_turn_context
from appserver.rollout.format.stored_turns import load_counts, load_error
from appserver.support.clock import from_iso
from appserver.support.jsons import Json
from appserver.support.text import fingerprint

TURN_STARTS = ("task_started", "turn_started")
TURN_ENDS = ("task_complete", "turn_complete", "turn_aborted")
# The members of a fold that are JSON as they are.
_PLAIN = (
    "base_instructions", "opening_instructions", "later_instructions",
    "usage", "goal", "goal_allowance", "read_state", "name", "git", "extended", "config",
    "updated_ms", "recency_ms", "damaged", "_offset", "_explicit_turns",
)  # fmt: skip


class Fold:
    """What a thread's records add up to: its history, its model's context, its settings and the rest."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.extended = header.extended or header.mode == "paginated"  # The level at which it is stored.
        self.history = History()
        self.context = Context()
        self.settings: Json = {"provider": header.provider} if header.provider else {}  # Fields of `Settings`.
        self.usage: TokenUsage | None = None
        self.goal: Goal | None = None
        self.goal_allowance: dict[str, int] | None = None  # What a goal that the model made may still spend.
        self.read_state: ReadState = {"firstUnread": None, "revision": header.id}
        self.name: str | None = None
        self.git = header.git
        self.queue = Queue()
        self.unfinished = Unfinished()
        self.config: Json = {}  # What requests have laid over a durable thread's config.
        self.snapshots = Snapshots()
        self.spending: list[Spent] = []
        self.base_instructions = header.base_instructions
        self.opening_instructions = header.developer_instructions
        self.later_instructions: str | None = None  # Developer instructions given after the opening ones.
        self.updated_ms = self.recency_ms = header.created_ms
        self.reverted: list[range] = []  # The bytes that reverted turns take up.
        self.damaged: list[int] = []  # The offsets of the records that could not be read.
        self._unsettled = Unsettled()
        self._offset = 0
        self._explicit_turns = header.mode == "paginated"

    def apply(self, record: Record, place: Place, timestamp: str | None = None) -> None:
        """For a record that this server made. If that raises, the fault is ours, and must not pass for damage."""
        if not isinstance(place, dict):
            self._offset = place[0]
        if record.settles:
            self._unsettled.settle(record.settles)
        if record.type == "event_msg":
            self._apply_event(record.payload, place, timestamp)
        else:
            self._apply_record(record.type, record.payload, place)

    def apply_stored(self, record: Record, place: Place, timestamp: str | None = None) -> bool:
        """For a record that was read back, and may have any shape. False if it is malformed."""
        try:
            self.apply(record, place, timestamp)
        except MALFORMED as error:
            if is_own_fault(error):
                raise
            return False
        return True

    @property
    def has_work(self) -> bool:
        """Whether a server that loaded this thread, if it is durable, would have something to do."""
        if turn := self.unfinished.to_continue:
            return not turn.waits
        if self.queue.entries:
            return not self.queue.held
        stalled = self.history.turns and self.history.turns[-1].status != "completed"
        return bool(
            self.goal and self.goal["status"] == "active" and not stalled and self.settings.get("mode") != "plan"
        )

    def unsettled(self) -> list[Record]:
        """The ordinary records that a crash kept from being written."""
        return self._unsettled.records(self.item_records)

    def _settle(self) -> None:
        for record in self.unsettled():
            self.apply_stored(record, record.payload)

    def item_records(self, turn_id: str, item: ThreadItem) -> list[Record]:
        """How this thread's history mode stores a completed item."""
        stored = store_item(item)
        if self.header.mode == "legacy" and stored["type"] in legacy_items.EVENT_OF:
            return legacy_items.to_events(stored, turn_id)
        times = {"started_at_ms": item.get("startedAtMs"), "completed_at_ms": item.get("completedAtMs") or 0}
        return [event("item_completed", thread_id=self.header.id, turn_id=turn_id, item=stored, **times)]

    def state(self) -> Json:
        """All of it as JSON, for a checkpoint."""
        return {name: getattr(self, name) for name in _PLAIN} | {
            "settings": self.settings,
            "reverted": [[span.start, span.stop] for span in self.reverted],
            "context": self.context.state(),
            "history": self.history.state(),
            "unsettled": self._unsettled.state(),
            "snapshots": self.snapshots.state(),
            "queue": self.queue.state(),
            "unfinished": self.unfinished.state(),
            "spending": list(map(list, self.spending)),
        }

    @classmethod
    def restored(cls, header: Header, state: Json) -> Self:
        fold = cls(header)
        vars(fold).update({name: state[name] for name in (*_PLAIN, "settings")})
        if fields := fold.settings.get("permissions"):
            fold.settings["permissions"] = Permissions(**fields | {"paths": tuple(map(tuple, fields["paths"]))})
        fold.reverted = [range(*span) for span in state["reverted"]]
        fold.context.restore(state["context"])
        fold.history.restore(state["history"])
        fold._unsettled.restore(state["unsettled"])
        fold.snapshots.restore(state["snapshots"])
        fold.unfinished.restore(state["unfinished"])
        fold.queue = Queue(*state["queue"])
        fold.spending = [Spent(*spent) for spent in state["spending"]]
        return fold

    def _apply_record(self, kind: str, payload: Json, place: Place) -> None:
        match kind:
            case "response_item":
                if self.context.empty:
                    self._find_instructions(without_foreign_prompts(payload))
                self.context.add(place, payload, self.settings.get("provider", ""))
                self.unfinished.note_context(payload)
            case "compacted":
                self.context.compact(place, payload, self.settings.get("provider", ""))
            case "turn_context":
                self._explicit_turns |= "root_turn_id" in payload  # Lineage is newer than marked turns.
                if self._explicit_turns and payload.get("turn_id"):
                    self._turn(payload)
                if "mode" not in self.settings:  # Full settings, where there are any, are preferred.
                    self.settings = self.settings | load_turn_context(payload)
            case "appserver_waiting":
                self._unsettled.add_waiting(payload)
            case "appserver_text":
                self._unsettled.add_text(payload)
            case "appserver_briefing":
                self.context.brief(payload)
            case "appserver_instructions":
                texts = {key: text for key, text in payload.items() if isinstance(text, str)}
                self.base_instructions = texts.get("base", self.base_instructions)
                self.later_instructions = texts.get("developer", self.later_instructions)
            case "appserver_extended":
                self.extended = True
            case "appserver_goal":
                self.goal, self.goal_allowance = _goal(payload["goal"]), _allowance(payload.get("allowance"))
            case "appserver_read_state":
                self.read_state = _read_state(payload)
            case "appserver_queue":
                self.queue.apply(payload)
            case "appserver_snapshot" | "appserver_restore":
                self.snapshots.apply(kind, payload, self._offset)
            case "appserver_turn" if turn := self._turn(payload):
                self.history.note_progress(turn, payload, place)
                self.unfinished.note_turn(payload, self._offset)
            case "appserver_call":
                self.unfinished.note_call(payload)
            case "appserver_request":
                self.unfinished.note_request(payload)
            case "appserver_config":
                self.config = dict(payload["config"])
            case "appserver_git":
                self.git = payload["git"] and conforming(GitInfo, payload["git"])

    def _apply_event(self, payload: Json, place: Place, timestamp: str | None) -> None:
        match kind := payload["type"]:
            case "item_completed":
                if turn := self._turn(payload):
                    self.history.add_item(turn, payload["item"], place)
                    self.unfinished.note_item(turn.id, payload["item"]["id"])
            case _ if kind in TURN_STARTS:
                self._explicit_turns |= bool(payload.get("turn_id"))
                self._turn(payload)
                self._touch(timestamp, starts=True)
            case _ if kind in TURN_ENDS:
                if turn := self._turn(payload):
                    self.history.close(turn, payload, place)
                self.unfinished.note_end(payload)
                self._touch(timestamp, starts=False)
            case "token_count" if info := payload.get("info"):
                self._count(info, payload.get("request") or {}, timestamp)
            case _ if kind in legacy_items.ITEM_OF:
                if kind == "user_message" and not self._explicit_turns:
                    self._open_implicit_turn(timestamp)
                if turn := self._turn(payload):
                    self.history.add_legacy_item(turn, payload, place)
                    self.unfinished.note_item(turn.id, payload.get("call_id"))
            case "error":
                if turn := self._turn(payload):
                    turn.error = load_error(payload)
                    turn.status = "failed"
            case "thread_settings_applied":
                # The reference knows nothing of our restrictions, so a record of its own does not lift them.
                kept = {"restrictions": self.settings["restrictions"]} if "restrictions" in self.settings else {}
                self.settings = kept | load_settings(payload["thread_settings"])
            case "thread_rolled_back":
                self._roll_back(payload)
            case "thread_name_updated" if isinstance(payload["thread_name"], str):
                self.name = payload["thread_name"]
            case "thread_goal_updated" if payload["threadId"] == self.header.id:
                # The reference does not record that a goal was finished, so this one must start no turn.
                self.goal = _goal(payload["goal"] | {"status": "paused"})

    def _count(self, info: Json, request: Json, timestamp: str | None) -> None:
        last = load_counts(info["last_token_usage"])
        total = load_counts(info["total_token_usage"])
        ms = from_iso(timestamp) if timestamp else self.updated_ms
        if ms >= self.header.created_ms or not self.header.forked_from:  # A fork did not spend what it copied.
            before = self.usage["total"] if self.usage else load_counts({})
            add_spent(self.spending, before, total, ms, self.settings, request)
        window = number_or_none(info.get("model_context_window"))
        self.usage = {"last": last, "total": total, "modelContextWindow": window}
        self.context.used = last["totalTokens"]
        self.context.prefix = self.context.prefix or last["inputTokens"]

    def _turn(self, payload: Json) -> StoredTurn | None:
        """The turn that a record names, or else the newest. One whose opening record was lost is opened here."""
        turn_id = payload.get("turn_id")
        turns = self.history.turns
        if not turn_id or not isinstance(turn_id, str) or not (self._explicit_turns or "item" in payload):
            return turns.editable(len(turns) - 1) if turns else None
        if turn_id in self.history.reverted:
            return None
        if (position := turns.position(turn_id)) is not None:
            turn = turns.editable(position)
        else:
            self._settle()
            self.unfinished.turn = None
            turn = self.history.open(turn_id, self._offset, self.context.mark())
        self.history.describe(turn, payload)
        return turn

    def _find_instructions(self, first: Json) -> None:
        """The reference keeps a thread's developer instructions only as a part of its first message."""
        if not first:
            return
        texts = [part.get("text", "") for part in first["content"]] if first.get("role") == "developer" else []
        if self.opening_instructions is None and not self.header.ours:
            self.opening_instructions = next(
                (text for text in texts if not text.startswith(message_markers.BRIEFING)), ""
            )
        if self.opening_instructions and self.opening_instructions in texts:
            self.context.brief({"opening": fingerprint(self.opening_instructions)})

    def _open_implicit_turn(self, timestamp: str | None) -> None:
        """Old rollouts do not mark turns. The prompt has just joined the context, and belongs to this one."""
        turn_id = f"rollout-{len(self.history.turns) + len(self.history.reverted)}"
        if self.history.position(turn_id) is not None:
            return
        offset = self.context.newest_offset or self._offset
        self.history.open(turn_id, offset, self.context.mark(back=1)).status = "completed"
        self._touch(timestamp, starts=True)

    def _touch(self, timestamp: str | None, starts: bool) -> None:
        if timestamp:
            self.updated_ms = from_iso(timestamp)  # Even if it is earlier: the clock may have been wrong before.
            self.recency_ms = self.updated_ms if starts else self.recency_ms

    def _roll_back(self, payload: Json) -> None:
        self._settle()
        position = self.history.position(payload.get("turn_id"))
        if position is None and payload.get("turn_id") not in self.history.reverted:
            position = max(0, len(self.history.turns) - payload["num_turns"])
        if position is not None and position < len(self.history.turns):
            first = self.history.drop_from(position)
            self.unfinished.forget(self.history.reverted)
            self.context.rewind(first.mark)
            if self.usage:  # What was spent stays spent, but the context has shrunk.
                self.usage = {**self.usage, "last": load_counts({"total_tokens": self.context.used})}
            self.reverted.append(range(first.offset, self._offset + 1))
            if (unread := self.read_state["firstUnread"]) and unread.get("turnId") in self.history.reverted:
                self.read_state = {"firstUnread": None, "revision": self.read_state["revision"]}


def _goal(stored: Json | None) -> Goal | None:
    if stored is None:
        return None
    return conforming(Goal, cast(Goal, {key: stored.get(key) for key in Goal.__annotations__}))


def _allowance(stored: Json | None) -> dict[str, int] | None:
    return None if stored is None else {noun: as_integer(left) for noun, left in dict(stored).items()}


def _read_state(stored: Json) -> ReadState:
    match stored["firstUnread"], stored["revision"]:
        case None | {"type": "threadStart"} | {"type": "turn", "turnId": str()}, str():
            return {"firstUnread": stored["firstUnread"], "revision": stored["revision"]}
    raise ValueError("not a read state")
