"""The slash commands that editors and the terminal share. A prompt that starts with none of them is ordinary text."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from appserver.client.pages import Ask
from appserver.fronts.last_change import (
    OnConflict,
    beyond_the_text,
    last_diff,
    not_taken_back,
    restored,
    undo_last,
    why_nothing,
)
from appserver.fronts.modes_models import SessionOptions
from appserver.fronts.notices import fenced
from appserver.fronts.review_targets import check_revision
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker
from appserver.support.text import cut_middle

T = TypeVar("T")

MAX_DIFF = 256 << 10  # Bytes of a diff that go into a message.
_CHOICES: dict[str, OnConflict] = {"": None, "force": "force", "skip": "skipConflicts"}


class PersonSession(Protocol):
    """All that a slash command may touch of an open thread, in an editor or at the terminal."""

    id: str
    cwd: str
    options: SessionOptions
    skills: Json  # By name.

    @property
    def usage(self) -> Json | None:
        """The thread's tokens, as last reported."""

    async def ask(self, method: str, params: Json) -> Any:
        """Make a request of the core."""

    async def run_turn(self, method: str, **params: object) -> None:
        """Start a turn with this method of the core, and return once all of it has been shown."""

    def say(self, markdown: str) -> None: ...


async def diff(session: PersonSession, text: str) -> None:
    if not (changed := await last_diff(session.ask, session.id)):
        session.say("No turn has changed any file, or all that they did has been undone.")
        return
    shown = cut_middle(changed["diff"], MAX_DIFF, "\n… `appserver diff` shows what is left out here …\n")
    session.say(_paragraphs(shown and fenced(shown, "diff"), _listed(beyond_the_text(changed))))


async def undo(session: PersonSession, text: str) -> None:
    if (word := text.removeprefix("--")) not in _CHOICES:
        raise RpcError("/undo takes nothing after it but `force` or `skip`", INVALID_PARAMS)
    if not (result := await undo_last(session.ask, session.id, _CHOICES[word])):
        session.say("There is nothing to undo.")
    elif reason := why_nothing(result):
        passed = "The next `/undo` takes the turn before it." if word else "`/undo skip` passes over that turn."
        session.say(_paragraphs(f"No file was changed, as {reason}.", _listed(not_taken_back(result)), passed))
    else:
        way_on = "`/undo skip` takes back only the rest. `/undo force` overwrites them, and `/redo` brings them back."
        session.say(_report(result, "Undone", way_on, skipping=word == "skip"))


async def redo(session: PersonSession, text: str) -> None:
    if text not in ("", "force", "--force"):
        raise RpcError("/redo takes nothing after it but `force`", INVALID_PARAMS)
    result = await session.ask("thread/files/redo", {"threadId": session.id, "force": bool(text)})
    session.say(_report(result, "Redone", "`/redo force` overwrites them, and `/undo` brings them back."))


def _report(result: Json, done: str, way_on: str, skipping: bool = False) -> str:
    if result["applied"]:
        skipped = [("left as it is", path) for path in result["conflicts"] if skipping]
        lines = [*((words, path) for _, words, path in restored(result)), *skipped, *not_taken_back(result)]
        return _paragraphs(f"{done}:", _listed(lines)) if lines else "No file was changed."
    paths = "\n".join(f"- `{path}`" for path in result["conflicts"])
    return _paragraphs("No file was changed, because of a conflict. These may hold your own work:", paths, way_on)


def _listed(notes: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- `{path}`: {words}" for words, path in notes)


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


class SlashCommand(NamedTuple, Generic[T]):
    """`run` is given the text after the command's name, and `hint` tells the user what that may be."""

    run: Callable[[T, str], Awaitable[None]]
    description: str
    hint: str | None = None


async def _compact(session: PersonSession, text: str) -> None:
    await session.run_turn("thread/compact/start")


async def _review(session: PersonSession, text: str) -> None:
    target = {"type": "custom", "instructions": text} if text else {"type": "uncommittedChanges"}
    await session.run_turn("review/start", target=target)


async def _review_branch(session: PersonSession, text: str) -> None:
    if not text:
        raise RpcError("/review-branch needs the name of a branch", INVALID_PARAMS)
    await in_worker(check_revision, text, session.cwd)
    await session.run_turn("review/start", target={"type": "baseBranch", "branch": text})


async def _review_commit(session: PersonSession, text: str) -> None:
    if not text:
        raise RpcError("/review-commit needs the hash of a commit", INVALID_PARAMS)
    await in_worker(check_revision, text, session.cwd)
    await session.run_turn("review/start", target={"type": "commit", "sha": text})


async def _status(session: PersonSession, text: str) -> None:
    options = session.options
    tokens = "none yet"
    if usage := session.usage:
        tokens = f"{usage['total']['totalTokens']:,} in all, {usage['last']['totalTokens']:,} in the last request"
        if window := usage["modelContextWindow"]:
            tokens += f", of {window:,} that fit"
    model = options.model or "the provider's default"
    lines = {
        "Model": f"{model} ({options.effort})" if options.effort else model,
        "Folder": f"`{session.cwd}`",
        "Mode": options.mode,
        "Tokens": tokens,
        "Thread": f"`{session.id}`",
    }
    session.say("\n".join(f"- **{label}:** {value}" for label, value in lines.items()))


COMMANDS: dict[str, SlashCommand[PersonSession]] = {
    "compact": SlashCommand(_compact, "Summarise the conversation, to make room in the context"),
    "review": SlashCommand(_review, "Review the uncommitted changes, or what you describe", "what to review"),
    "review-branch": SlashCommand(_review_branch, "Review the changes against a branch", "branch"),
    "review-commit": SlashCommand(_review_commit, "Review one commit", "commit hash"),
    "status": SlashCommand(_status, "Show the model, folder, mode and tokens"),
    "diff": SlashCommand(diff, "Show what the last turn that changed files did to them"),
    "undo": SlashCommand(undo, "Take back the last turn's changes to files", "`skip` or `force`, after a conflict"),
    "redo": SlashCommand(redo, "Take back the last /undo", "`force`, after a conflict"),
}


async def usable_skills(ask: Ask, cwd: str) -> Json:
    """Those that can be used in this folder, by name."""
    [found] = (await ask("skills/list", {"cwds": [cwd]}))["data"]
    return {skill["name"]: skill for skill in found["skills"] if skill["enabled"]}


def available(session: PersonSession) -> list[tuple[str, str, str | None]]:
    """The name, description and hint of each command, and of each skill."""
    described = [(name, command.description, command.hint) for name, command in COMMANDS.items()]
    return described + [(f"${name}", skill["description"], "what to do") for name, skill in session.skills.items()]


def split_command(text: str) -> tuple[str, str]:
    """The name after a leading slash, and the rest. The name is empty if there is no slash."""
    typed = re.fullmatch(r"\s*/(\S+)(.*)", text, re.DOTALL)
    return (typed[1], typed[2]) if typed else ("", text)


async def carry_out(session: PersonSession, inputs: list[Json], typed_at: int = 0) -> None:
    """Run the command that the person's text starts with, or else a turn. Inputs before `typed_at` are context."""
    before, typed, after = inputs[:typed_at], inputs[typed_at], inputs[typed_at + 1 :]
    name, rest = split_command(typed.get("text", ""))
    if name in COMMANDS:
        if name == "review":  # It alone takes free text, of which attached files may be a part.
            rest = "\n".join([rest, *(part.get("text", "") for part in after)])
        await COMMANDS[name].run(session, rest.strip())
        return
    if name.startswith("$") and (skill := session.skills.get(name[1:])):
        mention = {"type": "skill", "name": skill["name"], "path": skill["path"]}
        inputs = [*before, {"type": "text", "text": name + rest}, *after, mention]
    await session.run_turn("turn/start", input=inputs)
