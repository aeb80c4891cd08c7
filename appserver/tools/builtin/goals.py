"""The tools by which a model reads, sets and ends its thread's goal."""

from typing import ClassVar, Literal

from pydantic import Field

from appserver.protocol.errors import RpcError
from appserver.protocol.goals import Goal, GoalSetParams
from appserver.support.jsons import to_text
from appserver.tools.call import ToolCall, ToolError
from appserver.tools.host import Host
from appserver.tools.names_in_prompts import ENDING_A_GOAL
from appserver.tools.tool import Tool
from appserver.tools.tools_for_model import is_short


class GoalTool(Tool):
    """A tool for the thread's goal."""

    @classmethod
    def available(cls, host: Host) -> bool:
        return host.goals is not None

    @classmethod
    def suits(cls, host: Host) -> bool:
        return not is_short(host) or bool(host.goals and host.goals.current)  # A goal's turns must be able to end it.


class GetGoal(GoalTool):
    """Read this thread's goal, with its status and what is left of its token budget."""

    name: ClassVar[str] = "get_goal"

    async def run(self, host: Host, call: ToolCall) -> str:
        return _report(host.goals.current if host.goals else None)


class CreateGoal(GoalTool):
    """Set a goal that you will be prompted to keep working on, turn after turn, until you end it. Use this only when
    the user asks for a goal."""

    name: ClassVar[str] = "create_goal"

    objective: str
    token_budget: int | None = Field(default=None, description="Only if the user gave one.")

    async def run(self, host: Host, call: ToolCall) -> str:
        if host.goals and (goal := host.goals.current) and goal["status"] != "complete":
            raise ToolError("This thread has an unfinished goal. Finish it, and say so with update_goal, first.")
        return _change(host, fresh=True, objective=self.objective, tokenBudget=self.token_budget)


class UpdateGoal(GoalTool):
    """End work on the goal: `complete` once you have checked that all of it is done, `blocked` if you cannot go on
    without the user, `paused` if the user asked you to stop for now."""

    name: ClassVar[str] = ENDING_A_GOAL

    status: Literal["complete", "blocked", "paused"]

    async def run(self, host: Host, call: ToolCall) -> str:
        return _change(host, fresh=False, status=self.status)


def _change(host: Host, fresh: bool, **fields: object) -> str:
    assert host.goals
    try:
        return _report(host.goals.change(GoalSetParams.parse(host.publisher.ids | fields), fresh))
    except RpcError as error:
        raise ToolError(error.message) from None


def _report(goal: Goal | None) -> str:
    left = max(0, goal["tokenBudget"] - goal["tokensUsed"]) if goal and goal["tokenBudget"] else None
    return to_text({"goal": goal, "remainingTokens": left})
