"""Slash commands. A prompt whose first word is none of them is ordinary text."""

import re
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from appserver.fronts.acp import undo_commands
from appserver.fronts.acp.content import text_block
from appserver.fronts.acp.session import EditorSession
from appserver.fronts.revisions import check_revision
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker


class SlashCommand(NamedTuple):
    """`run` is given the text after the command's name, and `hint` tells the user what that may be."""

    run: Callable[[EditorSession, str], Awaitable[None]]
    description: str
    hint: str | None = None


async def _compact(session: EditorSession, text: str) -> None:
    await session.run_turn("thread/compact/start")


async def _review(session: EditorSession, text: str) -> None:
    target = {"type": "custom", "instructions": text} if text else {"type": "uncommittedChanges"}
    await session.run_turn("review/start", target=target)


async def _review_branch(session: EditorSession, text: str) -> None:
    if not text:
        raise RpcError("/review-branch needs the name of a branch", INVALID_PARAMS)
    await in_worker(check_revision, text, session.place.cwd)
    await session.run_turn("review/start", target={"type": "baseBranch", "branch": text})


async def _review_commit(session: EditorSession, text: str) -> None:
    if not text:
        raise RpcError("/review-commit needs the hash of a commit", INVALID_PARAMS)
    await in_worker(check_revision, text, session.place.cwd)
    await session.run_turn("review/start", target={"type": "commit", "sha": text})


async def _status(session: EditorSession, text: str) -> None:
    options = session.options
    tokens = "none yet"
    if usage := session.view.usage:
        tokens = f"{usage['total']['totalTokens']:,} in all, {usage['last']['totalTokens']:,} in the last request"
        if window := usage["modelContextWindow"]:
            tokens += f", of {window:,} that fit"
    model = options.model or "the provider's default"
    lines = {
        "Model": f"{model} ({options.effort})" if options.effort else model,
        "Folder": f"`{session.place.cwd}`",
        "Mode": options.mode,
        "Tokens": tokens,
        "Thread": f"`{session.id}`",
    }
    session.view.chunks.say("\n".join(f"- **{label}:** {value}" for label, value in lines.items()))


COMMANDS = {
    "compact": SlashCommand(_compact, "Summarise the conversation, to make room in the context"),
    "review": SlashCommand(_review, "Review the uncommitted changes, or what you describe", "what to review"),
    "review-branch": SlashCommand(_review_branch, "Review the changes against a branch", "branch"),
    "review-commit": SlashCommand(_review_commit, "Review one commit", "commit hash"),
    "status": SlashCommand(_status, "Show the model, folder, mode and tokens"),
    "diff": SlashCommand(undo_commands.diff, "Show what the last turn that changed files did to them"),
    "undo": SlashCommand(
        undo_commands.undo, "Take back the last turn's changes to files", "`force` overrides a conflict"
    ),
    "redo": SlashCommand(undo_commands.redo, "Take back the last /undo"),
}


def available(session: EditorSession) -> list[Json]:
    described = [(name, command.description, command.hint) for name, command in COMMANDS.items()]
    described += [(f"${name}", skill["description"], "what to do") for name, skill in session.skills.items()]
    return [
        {"name": name, "description": description, "input": {"hint": hint} if hint else None}
        for name, description, hint in described
    ]


async def carry_out(session: EditorSession, inputs: list[Json]) -> None:
    """Run the command that a prompt starts with, or else a turn."""
    first, *others = inputs
    typed = re.fullmatch(r"\s*/(\S+)(.*)", first.get("text", ""), re.DOTALL)
    name, rest = typed.groups() if typed else ("", "")
    if name in COMMANDS:
        text = "\n".join([rest, *(part.get("text", "") for part in others)])
        await COMMANDS[name].run(session, text.strip())
        return
    if name.startswith("$") and (skill := session.skills.get(name[1:])):
        inputs = [text_block(name + rest), *others, {"type": "skill", "name": skill["name"], "path": skill["path"]}]
    await session.run_turn("turn/start", input=inputs)
