"""A thread's goal: an objective that it keeps starting turns for."""

from typing import Literal

from typing_extensions import TypedDict

from appserver.protocol.base import ThreadParams

GoalStatus = Literal["active", "paused", "blocked", "usageLimited", "budgetLimited", "complete"]


class Goal(TypedDict):
    """An objective that a thread keeps starting turns for, and what it has spent so far."""

    threadId: str
    objective: str
    status: GoalStatus
    tokenBudget: int | None
    tokensUsed: int
    timeUsedSeconds: int
    createdAt: int
    updatedAt: int


class GoalSetParams(ThreadParams):
    """The params of `thread/goal/set`. What is left out stays as it is."""

    objective: str | None = None
    status: GoalStatus | None = None
    token_budget: int | None = None


class GoalResponse(TypedDict):
    """A thread's goal, if it has one."""

    goal: Goal | None


class GoalClearResponse(TypedDict):
    """Whether there was a goal to clear."""

    cleared: bool
