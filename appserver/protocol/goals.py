"""A thread's goal: an objective that it keeps starting turns for."""

from typing import Literal, TypedDict

from appserver.protocol.base import ThreadParams

GoalStatus = Literal["active", "paused", "blocked", "usageLimited", "budgetLimited", "complete"]


class Goal(TypedDict):
    threadId: str
    objective: str
    status: GoalStatus
    tokenBudget: int | None
    tokensUsed: int
    timeUsedSeconds: int
    createdAt: int
    updatedAt: int


class GoalSetParams(ThreadParams):
    objective: str | None = None
    status: GoalStatus | None = None
    token_budget: int | None = None


class GoalResponse(TypedDict):
    goal: Goal | None


class GoalClearResponse(TypedDict):
    cleared: bool
