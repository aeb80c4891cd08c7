"""`update_plan`: a checklist that clients show."""

from typing import ClassVar, Literal

from pydantic import Field

from appserver.tools.call import ToolCall, ToolError
from appserver.tools.host import Host
from appserver.tools.tool import Arguments, Tool


class Step(Arguments):
    """One step."""

    step: str
    status: Literal["pending", "in_progress", "completed"]


class UpdatePlan(Tool):
    """Show the user a checklist for work that takes several steps. Send the whole list each time, with at most one
    step in progress."""

    name: ClassVar[str] = "update_plan"

    plan: list[Step]
    explanation: str | None = Field(default=None, description="Why the plan changed, if it did.")

    @classmethod
    def available(cls, host: Host) -> bool:
        return host.config.values.tool_enabled("update_plan", default=False)

    async def run(self, host: Host, call: ToolCall) -> str:
        if host.settings.mode == "plan":
            raise ToolError("update_plan tracks work under way. In Plan mode, write a <proposed_plan> block instead.")
        steps = [{"step": s.step, "status": s.status.replace("in_progress", "inProgress")} for s in self.plan]
        host.publisher.notify("turn/plan/updated", explanation=self.explanation, plan=steps)
        return "Plan updated."
