"""`write_stdin`: type into a running command, or wait for more of its output."""

import contextlib
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import anyio
from pydantic import Field

from appserver.support.clock import new_id, now_ms
from appserver.support.jsons import Json
from appserver.tools.call import ApprovalRequest, Plan, Report, ToolCall, ToolError, Writes, may_ask
from appserver.tools.host import Host
from appserver.tools.output_truncation import output_budget
from appserver.tools.tool import Tool
from appserver.tools.tools_for_model import is_short

if TYPE_CHECKING:
    from appserver.tools.shell.session import Session

CTRL_C = "\x03"
WRITE_SECONDS = 10


class WriteStdin(Tool):
    """Type into a running command, or with no `chars` just wait, and get its new output. "\\u0003" interrupts it."""

    name: ClassVar[str] = "write_stdin"
    hooked: ClassVar[bool] = False  # The command that it types into has been through those hooks.
    polls: ClassVar[bool] = True
    short: ClassVar[str | None] = "Wait for more output of a command that is still running."

    session_id: int
    chars: str = Field(default="", description="End a line with \\n. The command needs `tty`.")
    yield_time_ms: float = Field(default=250, description="With no `chars`, from 5000 to 300000.")
    max_output_tokens: int | None = None

    @classmethod
    def available(cls, host: Host) -> bool:
        return host.config.values.feature("shell_tool")

    @classmethod
    def left_out(cls, host: Host) -> tuple[str, ...]:
        return ("chars", "yield_time_ms", "max_output_tokens") if is_short(host) else ()

    async def make_plan(self, host: Host, call: ToolCall) -> Plan:
        if not (session := host.tool_state.sessions.get(self.session_id)):
            raise ToolError(f"There is no session {self.session_id}. It has ended; start the command again.")
        approval = None
        if self.chars not in ("", CTRL_C) and not session.exited.is_set():
            _require_stdin(host, session)
            approval = self._approval(host, call, session) if _is_outside(host, session) else None
        so_far = partial(session.read, output_budget(host, self.max_output_tokens))
        writes = Writes(confinement=session.confinement)
        perform = partial(self._type_and_collect, host, session)
        # Another server can take over the wait for a command that it can adopt.
        only_waits = bool(session.reserved) and not self.chars and session.turn_id == host.publisher.ids["turnId"]
        return Plan(perform, approval=approval, only_waits=only_waits, so_far=so_far, writes=writes)

    async def _type_and_collect(self, host: Host, session: "Session") -> Report:
        if self.chars and not session.exited.is_set():
            await self._type(host, session)
        least, most = (250, 30_000) if self.chars else (5_000, 300_000)
        budget = output_budget(host, self.max_output_tokens)
        report = await session.collect(max(least, min(self.yield_time_ms, most)), budget)
        if report.finished:
            host.tool_state.sessions.pop(session.id, None)
        return report

    async def _type(self, host: Host, session: "Session") -> None:
        assert session.process
        ids = {"itemId": session.item["id"], "processId": str(session.id)}
        host.publisher.notify("item/commandExecution/terminalInteraction", **ids, stdin=self.chars)
        if not session.tty:
            session.process.interrupt()
            return
        with anyio.move_on_after(WRITE_SECONDS) as writing, contextlib.suppress(BrokenPipeError):
            await session.process.write(self.chars.encode())
        if writing.cancelled_caught:
            raise ToolError("The command is not reading its input, and got only part of it.")

    def _approval(self, host: Host, call: ToolCall, session: "Session") -> ApprovalRequest:
        """What is typed into a terminal outside the sandbox runs outside it too."""
        if not may_ask(host.settings, "sandbox_approval"):
            raise ToolError("Refused: this terminal is outside the sandbox, and approvals are off.")
        item = session.item
        reason = f"Type {self.chars!r} into a terminal that is outside the sandbox."
        shared = {"approvalId": new_id(), "cwd": item["cwd"]}
        action = shared | {"type": "writeStdin", "processId": str(session.id), "stdin": self.chars}
        params: Json = {
            **shared,
            "kind": "writeStdin",
            "itemId": item["id"],
            "command": item["command"],
            "commandActions": item["commandActions"],
            "reason": reason,
            "proposedExecpolicyAmendment": None,
            "availableDecisions": ["accept", "cancel"],
            "startedAtMs": now_ms(),
        }
        return ApprovalRequest(call, action, reason, (), "item/commandExecution/requestApproval", params)


def _require_stdin(host: Host, session: "Session") -> None:
    if not session.tty:
        remedy = "Start the command again with `tty: true` to type into it."
        if is_short(host) or not host.config.values.feature("unified_exec_tty"):
            remedy = "Start the command again, and pipe its input to it."
        raise ToolError(f"This session has no stdin. {remedy}")


def _is_outside(host: Host, session: "Session") -> bool:
    """It was let out of the sandbox, or the thread's sandbox has been narrowed since it started."""
    from appserver.environment.sandbox.narrowing import exceeds

    settings = host.settings
    if session.escalated or not session.confinement:
        return settings.permissions.sandboxed
    return exceeds(*session.confinement, settings.permissions, settings.cwd, bool(settings.remote))
