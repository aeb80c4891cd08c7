"""What a hook's exit code and output mean. It does no I/O."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, ValidationError

from appserver.hooks.events import EVENTS
from appserver.protocol.base import Params, explain
from appserver.protocol.hooks import HookEntry, RunStatus
from appserver.rpc.messages import too_deep
from appserver.support.jsons import Json, loads

BLOCKING_EXIT = 2


@dataclass
class HookOutcome:
    """What came of one run of one hook."""

    status: RunStatus = "completed"
    reason: str | None = None  # Why it blocked, stopped or failed.
    feedback: str | None = None  # What the model is told, if that is not the reason.
    warning: str | None = None
    context: str | None = None
    updated_input: Json | None = None
    allowed: bool = False
    failure: str | None = None  # What went wrong in a run that blocks for that reason alone.

    @property
    def entries(self) -> list[HookEntry]:
        kinds: dict[RunStatus, Literal["feedback", "stop"]] = {"blocked": "feedback", "stopped": "stop"}
        entries: list[HookEntry] = [
            {"kind": "warning", "text": self.warning or ""},
            {"kind": "context", "text": self.context or ""},
            {"kind": "error", "text": self.failure or ""},
            {"kind": kinds.get(self.status, "error"), "text": self.reason or ""},
        ]
        return [entry for entry in entries if entry["text"]]

    def blocking(self, event: str) -> "HookOutcome":
        """A failed run of a hook that says `onFailure: block`. Its output is unchecked, so the model gets none."""
        reason = f"A {event} hook failed, and it is set to block when it fails."
        return HookOutcome("blocked", reason, warning=self.warning, failure=self.reason)


class StrictOutput(Params, extra="forbid"):
    """A part of a hook's output. A misspelt key must fail the run, or a hook meant to block would pass in silence."""


class PermissionDecision(StrictOutput):
    """A PermissionRequest hook's answer, given in the user's place."""

    behavior: Literal["allow", "deny"]
    message: str | None = None


class SpecificOutput(StrictOutput):
    """The part of a hook's output that only some events take."""

    hook_event_name: str  # Any name will do, so that one script can serve several events.
    additional_context: str | None = None
    permission_decision: Literal["allow", "deny"] | None = None
    permission_decision_reason: str | None = None
    updated_input: dict[str, Any] | None = None
    decision: PermissionDecision | None = None
    updated_output: None = Field(default=None, alias="updatedMCPToolOutput")  # Scripts send null; no more is supported.


class HookOutput(StrictOutput):
    """The JSON that a hook may print."""

    proceed: bool = Field(default=True, alias="continue")
    stop_reason: str | None = None
    suppress_output: bool = False
    system_message: str | None = None
    decision: Literal["block"] | None = None
    reason: str | None = None
    hook_specific_output: SpecificOutput | None = None


def read_outcome(event: str, code: int, stdout: str, stderr: str) -> HookOutcome:
    stdout = stdout.strip()
    stderr = stderr.strip()
    kind = EVENTS[event]
    if code == BLOCKING_EXIT and kind.blocks and stderr:
        return HookOutcome("blocked", stderr)
    if code:
        return HookOutcome("failed", f"hook exited with code {code}" + (f": {stderr[-1000:]}" if stderr else ""))
    if not stdout or not kind.has_stdout:
        return HookOutcome()
    if not stdout.startswith(("{", "[")):
        if kind.plain_text == "error":
            return HookOutcome("failed", f"a {event} hook must print JSON or nothing")
        return HookOutcome(context=stdout if kind.plain_text == "context" else None)
    try:
        output = _parse(stdout)
    except ValueError as error:
        return HookOutcome("failed", f"hook printed invalid JSON output: {error}")
    if fault := _fault(event, output):
        return HookOutcome("failed", fault, output.system_message)
    return _decide(event, output)


def _parse(stdout: str) -> HookOutput:
    if too_deep(raw := loads(stdout.encode())):
        raise ValueError("it is nested too deeply")
    try:
        return HookOutput.model_validate(raw)
    except ValidationError as error:
        raise ValueError(explain(error, raw)) from None


def _fault(event: str, output: HookOutput) -> str | None:
    kind = EVENTS[event]
    specific = output.hook_specific_output or SpecificOutput(hook_event_name=event)
    decision = specific.permission_decision
    reason = (specific.permission_decision_reason or "").strip()
    unsupported = {
        "continue: false": not output.proceed and not kind.stops,
        "decision: block": output.decision and (not kind.blocks or event == "PermissionRequest"),
        "suppressOutput": output.suppress_output and kind.matches == "tool_name",
        "additionalContext": specific.additional_context is not None and not kind.adds_context,
        "permissionDecision": decision and event != "PreToolUse",
        "hookSpecificOutput.decision": specific.decision and event != "PermissionRequest",
    }
    if used := next((name for name, found in unsupported.items() if found), None):
        return f"a {event} hook cannot use `{used}`"
    if output.proceed and output.decision and not (output.reason or "").strip():
        return "`decision: block` needs a `reason`"
    if (decision == "deny" and not reason) or (reason and not decision):
        return "`permissionDecision: deny` and `permissionDecisionReason` go together"
    if (decision == "allow") != (specific.updated_input is not None):
        return "`permissionDecision: allow` and `updatedInput` go together"
    return None


def _decide(event: str, output: HookOutput) -> HookOutcome:
    outcome = HookOutcome(warning=output.system_message)
    specific = output.hook_specific_output
    if specific:
        outcome.context = specific.additional_context
        outcome.updated_input = specific.updated_input
        outcome.allowed = bool(specific.decision and specific.decision.behavior == "allow")
    if not output.proceed:
        usual = f"a {event} hook stopped this" if event in ("PostToolUse", "PreCompact", "PostCompact") else None
        outcome.status = "stopped"
        outcome.reason = output.stop_reason or usual
        outcome.feedback = output.reason if event == "PostToolUse" else None
    elif output.decision:
        outcome.status = "blocked"
        outcome.reason = (output.reason or "").strip()
    elif specific and specific.permission_decision == "deny":
        outcome.status = "blocked"
        outcome.reason = (specific.permission_decision_reason or "").strip()
    elif specific and specific.decision and not outcome.allowed:
        outcome.status = "blocked"
        outcome.reason = specific.decision.message or "a hook denied the request"
    return outcome
