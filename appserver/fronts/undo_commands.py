"""`/diff`, `/undo` and `/redo`."""

from collections.abc import Iterable

from appserver.fronts.last_change import (
    OnConflict,
    beyond_the_text,
    last_diff,
    not_taken_back,
    restored,
    undo_last,
    why_nothing,
)
from appserver.fronts.session import PersonSession, fenced
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.support.jsons import Json
from appserver.support.text import cut_middle

MAX_DIFF = 256 << 10  # Bytes of a diff that go into a message.
_CHOICES: dict[str, OnConflict] = {"": None, "force": "force", "skip": "skipConflicts"}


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
