"""A thread's goal: changing it, and charging it for turns."""

from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.protocol.errors import RpcError
from appserver.protocol.goals import Goal, GoalSetParams
from appserver.protocol.responses_api import message
from appserver.protocol.turns import USAGE_LIMITS, WireTurn
from appserver.providers.events import Usage
from appserver.rollout.format.records import Record
from appserver.support.clock import now_ms
from appserver.threads.state.budget import Budget
from appserver.threads.state.state import ThreadState
from appserver.threads.state.user_input import Input
from appserver.tools.names_in_prompts import ENDING_A_GOAL

MAX_OBJECTIVE = 4000
MAX_EMPTY_TURNS = 3

GOAL = f"""\
<goal_reminder>
{{objective}}
</goal_reminder>
Go on working towards this goal. When you have checked that all of it is done, call {ENDING_A_GOAL} with `complete`. \
If you cannot go on without the user, call it with `blocked`."""
GOAL_SPENT = "The goal's token budget is spent. Start nothing new: say where things stand, and end your turn."


def changed(current: Goal | None, params: GoalSetParams, values: ConfigValues) -> Goal:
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
    if "token_budget" in params.model_fields_set or not current:
        goal["tokenBudget"] = values.goal_budget(params.token_budget)
    return _checked(goal)


def goal_record(goal: Goal | None, payer: Budget | None = None) -> Record:
    """A goal that the model made is stored with what its payer may still spend. A client's change makes it theirs."""
    return Record("appserver_goal", {"goal": goal, **({"allowance": payer.allowance} if payer else {})})


def reminder(goal: Goal) -> Input:
    return Input([message("user", GOAL.format(objective=goal["objective"]))])


class Goals:
    """Keeps the accounts of a loaded thread's goal, and says whether it wants another turn."""

    def __init__(self, state: ThreadState) -> None:
        self.held = False  # By an interrupt, until the next turn, resume or change of goal.
        self.running_budget: Budget | None = None  # That of the newest turn.
        self._state = state
        self._payer: Budget | None = None
        self._charged: str | None = None  # The last turn that worked while the goal was active.
        self._paid_up = False  # That turn has ended the goal, and is charged no more tokens.
        self._empty_turns = 0

    @property
    def available(self) -> bool:
        return not self._state.rollout.ephemeral and self._state.config.values.feature("goals")

    @property
    def current(self) -> Goal | None:
        return self._state.rollout.fold.goal

    @property
    def payer(self) -> Budget | None:
        """The limits of the turn in which the model made the goal, so that a goal is no way round a limit."""
        if (allowance := self._state.rollout.fold.goal_allowance) is None:
            return None
        if not self._payer:  # That turn ran before the thread was loaded, so the thread's id stands for its own.
            self._payer = Budget(self._state.id, allowance.get("requests"), allowance.get("tokens"))
        return self._payer

    @property
    def goes_on(self) -> bool:
        active = self.current is not None and self.current["status"] == "active"
        return active and self.available and self._state.settings.mode != "plan" and not self._state.closing

    def change(self, params: GoalSetParams, fresh: bool = False) -> Goal:
        """For the model, during its turn."""
        if self.goes_on and (turn_id := self._state.rollout.running):
            self._charge(turn_id)
        goal = changed(None if fresh else self.current, params, self._state.config.values)
        if fresh:
            self._payer = self.running_budget
        return self._store(goal, self._payer if fresh else None)

    def spend(self, turn_id: str, usage: Usage) -> bool:
        """True if this has used up the budget.

        The turn that passes the budget is charged to its end, and one that ends the goal up to that response.
        """
        if self.goes_on:
            self._charge(turn_id)
        if not (goal := self.current) or self._charged != turn_id or goal["status"] == "paused" or self._paid_up:
            return False
        spent = max(0, usage.input - usage.cached) + usage.output
        after = self._store(_checked({**goal, "tokensUsed": goal["tokensUsed"] + spent}))
        self._paid_up = goal["status"] not in ("active", "budgetLimited")
        return (goal["status"], after["status"]) == ("active", "budgetLimited")

    def conclude(self, ended: WireTurn, worked: bool) -> None:
        if not self.current:
            return
        if not (self.goes_on or self._charged == ended["id"]):
            if self.payer and self._state.closing:  # A request that was cut off counts too.
                self._state.rollout.append(goal_record(self.current, self.payer))
            return
        goal = self.current.copy()
        goal["timeUsedSeconds"] += round((ended["durationMs"] or 0) / 1000)
        self._empty_turns = 0 if worked or ended["status"] != "completed" else self._empty_turns + 1
        if goal["status"] == "active" and (ended["error"] or self._empty_turns >= MAX_EMPTY_TURNS):
            quota = ended["error"] and ended["error"]["codexErrorInfo"] in USAGE_LIMITS
            goal["status"] = "usageLimited" if quota else "blocked"
            self._empty_turns = 0
        self._store(_checked(goal))

    def _charge(self, turn_id: str) -> None:
        self._charged, self._paid_up = turn_id, False

    def _store(self, goal: Goal, new_payer: Budget | None = None) -> Goal:
        self._state.rollout.append(goal_record(goal, new_payer or self.payer))
        self._state.broadcast("thread/goal/updated", turnId=self._state.rollout.running, goal=goal)
        return goal


def _checked(goal: Goal) -> Goal:
    spent = goal["tokenBudget"] is not None and goal["tokensUsed"] >= goal["tokenBudget"]
    status = "budgetLimited" if spent and goal["status"] == "active" else goal["status"]
    return {**goal, "status": status, "updatedAt": now_ms() // 1000}
