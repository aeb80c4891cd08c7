"""A thread's goal: changing it, charging it, and starting turns for it."""

import contextlib
from typing import TYPE_CHECKING

from appserver.protocol import turns as wire
from appserver.protocol.errors import RpcError
from appserver.protocol.goals import Goal, GoalSetParams
from appserver.protocol.responses import message
from appserver.providers.events import Usage
from appserver.rollout.format.records import Record
from appserver.support.clock import now_ms
from appserver.threads.state import prompts
from appserver.threads.state.inputs import Input

if TYPE_CHECKING:
    from appserver.threads.thread import Thread
    from appserver.threads.turn.turn import Turn

MAX_OBJECTIVE = 4000
MAX_EMPTY_TURNS = 3


def changed(current: Goal | None, params: GoalSetParams) -> Goal:
    """What is not given stays as it is."""
    now = now_ms() // 1000
    if params.objective is None and not current:
        raise RpcError(f"cannot update goal for thread {params.thread_id}: no goal exists")
    if params.objective is not None and not 0 < len(params.objective.strip()) <= MAX_OBJECTIVE:
        raise RpcError(f"goal objective must not be empty or over {MAX_OBJECTIVE} characters")
    if params.token_budget is not None and not 0 < params.token_budget < 1 << 63:
        raise RpcError("goal budgets must be positive when provided")
    goal: Goal = (
        current.copy()
        if current
        else {
            "threadId": params.thread_id,
            "objective": "",
            "status": "active",
            "tokenBudget": None,
            "tokensUsed": 0,
            "timeUsedSeconds": 0,
            "createdAt": now,
            "updatedAt": now,
        }
    )
    goal["objective"] = (params.objective or goal["objective"]).strip()
    goal["status"] = params.status or goal["status"]
    if "token_budget" in params.model_fields_set:
        goal["tokenBudget"] = params.token_budget
    return _checked(goal)


def goal_record(goal: Goal | None) -> Record:
    return Record("appserver_goal", {"goal": goal})


def reminder(goal: Goal) -> Input:
    return Input([message("user", prompts.GOAL.format(objective=goal["objective"]))])


class Goals:
    def __init__(self, thread: "Thread") -> None:
        self.held = False  # By an interrupt, until the next turn, resume or change of goal.
        self._thread = thread
        self._charged: str | None = None  # The last turn that worked while the goal was active.
        self._paid_up = False  # That turn has ended the goal, and is charged no more tokens.
        self._empty_turns = 0

    @property
    def available(self) -> bool:
        return self._thread.path is not None and self._thread.config.values.feature("goals")

    @property
    def current(self) -> Goal | None:
        return self._thread.rollout.fold.goal

    @property
    def goes_on(self) -> bool:
        active = self.current is not None and self.current["status"] == "active"
        return active and self.available and self._thread.settings.mode != "plan" and not self._thread.closing

    def change(self, params: GoalSetParams, fresh: bool = False) -> Goal:
        if self.goes_on and self._thread.turn:
            self._charge(self._thread.turn)
        return self._store(changed(None if fresh else self.current, params))

    def spend(self, turn: "Turn", usage: Usage) -> None:
        """The turn that passes the budget is charged to its end, and one that ends the goal up to that response."""
        if self.goes_on:
            self._charge(turn)
        if (goal := self.current) and self._charged == turn.id and goal["status"] != "paused" and not self._paid_up:
            spent = max(0, usage.input - usage.cached) + usage.output
            after = self._store(_checked({**goal, "tokensUsed": goal["tokensUsed"] + spent}))
            if (goal["status"], after["status"]) == ("active", "budgetLimited"):
                turn.brief([prompts.GOAL_SPENT])
            self._paid_up = goal["status"] not in ("active", "budgetLimited")

    def conclude(self, turn: "Turn", ended: wire.WireTurn) -> None:
        if not self.current or turn.kind != "regular" or not (self.goes_on or self._charged == turn.id):
            return
        goal = self.current.copy()
        goal["timeUsedSeconds"] += round((ended["durationMs"] or 0) / 1000)
        self._empty_turns = 0 if turn.worked or ended["status"] != "completed" else self._empty_turns + 1
        if goal["status"] == "active" and (ended["error"] or self._empty_turns >= MAX_EMPTY_TURNS):
            quota = ended["error"] and ended["error"]["codexErrorInfo"] == "usageLimitExceeded"
            goal["status"] = "usageLimited" if quota else "blocked"
            self._empty_turns = 0
        self._store(_checked(goal))

    def pursue(self) -> None:
        """Start a turn soon, if the goal is active and no request for this thread has started one by then."""

        async def proceed() -> None:
            async with self._thread.manager.order(self._thread.id):
                if self.current and self.goes_on and not (self.held or self._thread.turn):
                    with contextlib.suppress(RpcError):  # There is no room to store it.
                        await self._thread.submit(reminder(self.current))

        if self.goes_on:
            self._thread.tasks.start_soon(proceed)

    def _charge(self, turn: "Turn") -> None:
        self._charged, self._paid_up = turn.id, False

    def _store(self, goal: Goal) -> Goal:
        thread = self._thread
        thread.rollout.append(goal_record(goal))
        thread.broadcast("thread/goal/updated", turnId=thread.turn and thread.turn.id, goal=goal)
        return goal


def _checked(goal: Goal) -> Goal:
    spent = goal["tokenBudget"] is not None and goal["tokensUsed"] >= goal["tokenBudget"]
    status = "budgetLimited" if spent and goal["status"] == "active" else goal["status"]
    return {**goal, "status": status, "updatedAt": now_ms() // 1000}
