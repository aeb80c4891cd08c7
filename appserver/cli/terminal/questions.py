"""Asking a person at a terminal for approval: what is shown, and what a typed answer means."""

import re
import shlex

from appserver.cli.terminal.screen import Span
from appserver.cli.terminal.turn_view import TurnView, near, title_of
from appserver.client.approvals import Approval, Decision
from appserver.fronts.notices import LEAVES_SANDBOX
from appserver.support.jsons import Json


class ApprovalQuestion:
    """One approval. Anything but one of its offered answers declines, and the model is told what was typed."""

    def __init__(self, approval: Approval) -> None:
        self._approval = approval
        params = approval.params
        self._answers: dict[str, tuple[str, Decision | Json]] = {"yes": ("es", "accept")}  # With the rest of the label.
        if params.get("kind") != "writeStdin":  # The core remembers no answer to that.
            files = " for these files" if approval.kind == "fileChange" else ""
            self._answers["always"] = (f"lways{files} in this thread", "acceptForSession")
        if params.get("offersAllEdits"):
            self._answers["edits"] = ("dits: all in this thread", {"decision": "acceptForSession", "allEdits": True})
        if prefix := params.get("suggestedPrefix"):
            decision = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": prefix}}
            label = f"refix: let `{shlex.join(prefix)} …` out of the sandbox from now on"
            self._answers["prefix"] = (label, {"decision": decision})

    @property
    def subject(self) -> str:
        """What would be done."""
        approval = self._approval
        if approval.kind == "mcpToolCall":
            return approval.description
        return "".join(title_of(approval.params | {"type": approval.kind}))

    @property
    def cautions(self) -> list[str]:
        params = self._approval.params
        folder = near(params["cwd"]) if params.get("cwd") else "."
        return [
            *([LEAVES_SANDBOX] if params.get("leavesSandbox") else []),
            *([f"In {folder}"] if folder != "." else []),
        ]

    @property
    def choices(self) -> list[list[Span]]:
        offered = [(word[0], label) for word, (label, _) in self._answers.items()]
        return [[(f"[{key}]", "bold"), label] for key, label in (*offered, ("n", "o, or say what to do instead"))]

    def explain(self, view: TurnView) -> None:
        """All of it, however long, since that is what is being allowed."""
        params = self._approval.params
        view.paragraph(("Approval needed: ", "bold yellow"), (self.subject, "bold"))
        if reason := params.get("reason"):
            view.line(reason)
        for caution in self.cautions:
            view.line((caution, "yellow"))
        if self._approval.kind == "fileChange":
            view.patch(params["itemId"], params["changes"])

    def decide(self, line: str) -> Decision | Json:
        typed = line.strip()
        for word, (_, decision) in self._answers.items():
            if typed.lower() in (word, word[0]):
                return decision
        reason = re.sub(r"(?i)\An(o?[,.:;!]\s*|o?\Z|\s+)", "", typed)
        if len(reason) < 2:  # A slip of one letter tells the model nothing.
            return "decline"
        return {"action" if self._approval.kind == "mcpToolCall" else "decision": "decline", "reason": reason}
