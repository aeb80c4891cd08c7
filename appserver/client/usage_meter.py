"""Usage and limits on the reference, which neither adds up a turn's tokens nor stops it."""

from collections import Counter, defaultdict
from dataclasses import replace

from appserver.client.connection.events import Event
from appserver.client.connection.link import Link
from appserver.client.results import TurnResult, failed
from appserver.client.usage import RunLimits, TurnUsage
from appserver.support.jsons import Json
from appserver.support.prices import size_band

UNCOUNTED_ITEMS = 64  # More than one response brings. So many with no usage between them show that none is reported.


class Meter:
    """Counts the requests of one turn and its sub-agents from their events, and interrupts them at a limit."""

    def __init__(self, link: Link, thread_id: str, limits: RunLimits, totals: dict[str, Json]) -> None:
        """`totals` has each thread's tokens as they stood before the event in hand."""
        self._link = link
        self._thread_id = thread_id
        self._limits = limits
        self._totals = totals
        self._root_id: str | None = None
        self._running: dict[str, str] = {}  # The turns that count, by thread.
        self._spent: defaultdict[tuple[str, int], Counter[str]] = defaultdict(Counter)  # By thread and size.
        self._models: dict[str, str] = {}  # Of sub-agents.
        self._answered = False  # The last item was the turn's answer, so it may end with no further request.
        self._uncounted = 0
        self._stopped: str | None = None

    def follow(self, turn: Json) -> None:
        if self._root_id is None:
            self._root_id = turn.get("rootTurnId") or turn["id"]
            self._running[self._thread_id] = turn["id"]

    def observe(self, event: Event) -> None:
        thread_id, params = event.thread_id or "", event.params
        if event.method == "turn/started":
            self._begin(thread_id, params["turn"])
        if not event.turn_id or self._running.get(thread_id) != event.turn_id:
            return
        match event.method:
            case "turn/completed":
                del self._running[thread_id]
                return
            case "item/started" | "item/completed":
                self._note(thread_id, params["item"], event.method == "item/completed")
            case "thread/tokenUsage/updated" if params["tokenUsage"]["total"] != self._totals.get(thread_id):
                last = params["tokenUsage"]["last"]
                self._spent[thread_id, size_band(last["inputTokens"])].update(last, requests=1)
                self._uncounted = 0
        if any(self._limits) and not self._stopped and (reason := self._reason_to_stop()):
            self._stopped = reason
            self._interrupt()

    def settle(self, result: TurnResult, provider: str, model: str) -> TurnResult:
        """The turn's result, as our own server would have given it."""
        if any(self._limits):
            self._interrupt()  # Nobody would hold a sub-agent that outlives the turn to the limit.
        result = replace(result, usage=self._usage(provider, model))
        return failed(result, self._stopped, "sessionBudgetExceeded") if self._stopped else result

    def _begin(self, thread_id: str, turn: Json) -> None:
        if thread_id == self._thread_id:
            self.follow(turn)
        elif self._root_id and turn.get("rootTurnId") == self._root_id:
            self._running[thread_id] = turn["id"]
            if self._stopped:
                self._interrupt()

    def _note(self, thread_id: str, item: Json, completed: bool) -> None:
        self._uncounted += completed
        if thread_id == self._thread_id:
            self._answered = completed and item["type"] == "agentMessage" and item.get("phase") != "commentary"
        if item["type"] == "collabAgentToolCall" and item.get("model"):
            self._models |= dict.fromkeys(item["receiverThreadIds"], item["model"])

    def _reason_to_stop(self) -> str | None:
        if self._uncounted > UNCOUNTED_ITEMS:
            return "The turn was stopped, because the server reports no usage to hold against its limit."
        return None if self._answered else self._limits.reached(self._usage())

    def _interrupt(self) -> None:
        for thread_id, turn_id in self._running.items():
            self._link.call("turn/interrupt", {"threadId": thread_id, "turnId": turn_id})

    def _usage(self, provider: str = "", model: str = "") -> TurnUsage:
        models = self._models | {self._thread_id: model}
        rows = [
            {"provider": provider, "model": models.get(thread_id, ""), **counts}
            for (thread_id, _), counts in self._spent.items()
        ]
        return TurnUsage.of(rows)
