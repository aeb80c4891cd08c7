"""Questions for a person at a terminal, approvals above all: what is shown, and what a typed answer means."""

import contextlib
import re
import shlex
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

import anyio

from appserver.cli.terminal.screen import Span
from appserver.cli.terminal.turn_view import TurnView, near, title_of
from appserver.client.approvals import Approval, Decision
from appserver.client.questions import Answered, UserQuestion
from appserver.fronts.notices import LEAVES_SANDBOX
from appserver.support.jsons import Json

if TYPE_CHECKING:  # `run` does without prompt_toolkit.
    from appserver.cli.terminal.input_area import Prompt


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
        if not view.is_last_shown(params.get("itemId")) or params.get("kind") == "writeStdin":
            view.paragraph(("Approval needed: ", "bold yellow"), (self.subject, "bold"))
        if reason := params.get("reason"):
            view.aside((textwrap.indent(reason, "  "), "italic"))
        if self._approval.kind == "fileChange":
            view.patch(params["itemId"], params["changes"])

    def meaning(self, line: str) -> str:
        """The answer in full, for the scrollback."""
        for word, (label, _) in self._answers.items():
            if line.lower() in (word, word[0]):
                return word[0] + label
        return line if re.match(r"(?i)no\b", line) else "no" if len(line) < 2 else f"no: {line}"

    def decide(self, line: str) -> Decision | Json:
        typed = line.strip()
        for word, (_, decision) in self._answers.items():
            if typed.lower() in (word, word[0]):
                return decision
        reason = re.sub(r"(?i)\An(o?[,.:;!]\s*|o?\Z|\s+)", "", typed)
        if len(reason) < 2:  # A slip of one letter tells the model nothing.
            return "decline"
        return {"action" if self._approval.kind == "mcpToolCall" else "decision": "decline", "reason": reason}


class Questioner:
    """Puts the core's questions in a conversation, one at a time. Each stays above the input until it is answered."""

    def __init__(self, prompt: "Prompt", view: TurnView, own_thread: Callable[[], str | None]) -> None:
        self._prompt = prompt
        self._view = view
        self._own_thread = own_thread
        self._asking = anyio.Lock()

    async def approve(self, approval: Approval) -> Decision | Json:
        async with self._asking:
            question, screen = ApprovalQuestion(approval), self._prompt.screen
            question.explain(self._view)
            whose = "" if approval.thread_id == self._own_thread() else " (for a sub-agent)"
            subject, room = " ⏎ ".join(question.subject.split("\n")), 2 * screen.console.width
            subject = subject if len(subject) <= room else f"{subject[:room]}… (all of it is above)"
            line = await self._prompt.ask(
                [(f"Allow{whose}? ", "bold yellow"), (subject, "bold")],
                *([(caution, "yellow")] for caution in question.cautions),
                *(["  ", *choice] for choice in question.choices),
            )
            self._view.aside(("  ? ", "bold yellow"), question.meaning(line or "no"))
        return question.decide(line or "")

    async def answer(self, question: UserQuestion) -> Answered:
        async with self._asking:
            self._view.paragraph((question.text, "bold yellow"))
            if question.form is None:
                return await self._choice_or_text(question.text, question.options)
            return await self._form(question.params["serverName"], question.form)

    async def _form(self, server: str, schema: Json) -> Json | None:
        if (await self._choice_or_text(f"Answer the MCP server `{server}`?", ["yes", "no"]) or "").lower() not in (
            "y",
            "yes",
        ):
            return None
        filled = {}
        for name, field in schema.get("properties", {}).items():
            optional = name not in schema.get("required", ())
            about = " ".join(
                filter(None, (field.get("title", name), field.get("description"), "(- skips it)" * optional))
            )
            options = field.get("enum") or [choice["const"] for choice in field.get("oneOf", ())]
            options = options or ["yes", "no"] * (field.get("type") == "boolean")
            while name not in filled:
                if (typed := await self._choice_or_text(about, options)) is None:
                    return None
                if optional and typed == "-":
                    break
                with contextlib.suppress(ValueError):
                    filled[name] = _value(typed, field.get("type"), options)
        return filled

    async def _choice_or_text(self, text: str, options: list[str]) -> str | None:
        numbered = {str(number): str(option) for number, option in enumerate(options, 1)}
        rows: list[list[Span]] = [["  ", (f"[{number}] ", "bold"), option] for number, option in numbered.items()]
        if (line := await self._prompt.ask([(text, "bold yellow")], *rows)) is None:
            return None
        self._view.line(("? ", "bold yellow"), answer := numbered.get(line, line))
        return answer


def _value(typed: str, kind: str | None, options: list[str]) -> object:
    """Raises ValueError if it does not fit."""
    if options and typed not in options:
        raise ValueError(typed)
    match kind:
        case "boolean":
            return typed == "yes"
        case "integer":
            return int(typed)
        case "number":
            return float(typed)
        case "array":
            return [part.strip() for part in typed.split(",")]
    return typed
