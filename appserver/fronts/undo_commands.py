"""`/diff`, `/undo` and `/redo`."""

from appserver.fronts.last_change import RESTORED, last_diff, undo_last
from appserver.fronts.session import PersonSession, fenced
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.support.jsons import Json
from appserver.support.text import cut_middle

MAX_DIFF = 256 << 10  # Bytes of a diff that go into a message.


async def diff(session: PersonSession, text: str) -> None:
    if not (changed := await last_diff(session.ask, session.id)):
        session.say("No turn has changed any file.")
        return
    shown = cut_middle(changed["diff"], MAX_DIFF, "\n… `appserver diff` shows what is left out here …\n")
    session.say(fenced(shown, "diff") + _left_out(changed))


async def undo(session: PersonSession, text: str) -> None:
    if text not in ("", "force", "--force"):
        raise RpcError("/undo takes nothing after it but `force`", INVALID_PARAMS)
    if result := await undo_last(session.ask, session.id, force=bool(text)):
        way_on = "`/undo force` overwrites those changes, and `/redo` would bring them back."
        session.say(_report(result, "Undone", way_on))
    else:
        session.say("There is nothing to undo.")


async def redo(session: PersonSession, text: str) -> None:
    result = await session.ask("thread/files/redo", {"threadId": session.id})
    session.say(_report(result, "Redone", "Take those changes out, and try again."))


def _left_out(result: Json) -> str:
    paths = ", ".join(f"`{path}`" for path in result["leftOut"])
    return f"\n\nThese changed too, but are not in the snapshots: {paths}" if paths else ""


def _report(result: Json, done: str, way_on: str) -> str:
    if result["applied"]:
        files = [f"- `{file['path']}`: {RESTORED[file['kind']]}" for file in result["files"]]
        return "\n".join([f"{done}:", "", *files]) + _left_out(result)
    if not result["conflicts"]:
        return "No file was changed."
    paths = "\n".join(f"- `{path}`" for path in result["conflicts"])
    return f"No file was changed, because of a conflict with later changes to:\n\n{paths}\n\n{way_on}"
