"""`/diff`, `/undo` and `/redo`."""

from appserver.fronts.acp.content import fenced
from appserver.fronts.acp.session import EditorSession
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.support.jsons import Json
from appserver.support.text import cut_middle

MAX_DIFF = 256 << 10  # Bytes of a diff that go into a message.
RESTORED = {"add": "brought back", "update": "changed back", "delete": "removed"}


async def diff(session: EditorSession, text: str) -> None:
    async for turn in session.backend.turns(session.id, "desc", "notLoaded"):
        changed = await _ask(session, "diff", turnId=turn["id"])
        if changed["files"]:
            shown = cut_middle(changed["diff"], MAX_DIFF, "\n… `appserver diff` shows what is left out here …\n")
            session.view.chunks.say(fenced(shown, "diff"))
            return
    session.view.chunks.say("No turn has changed any file.")


async def undo(session: EditorSession, text: str) -> None:
    if text not in ("", "force", "--force"):
        raise RpcError("/undo takes nothing after it but `force`", INVALID_PARAMS)
    async for turn in session.backend.turns(session.id, "desc", "notLoaded"):
        # A turn that has been undone has nothing left to restore, so each /undo goes one turn further back.
        trial = await _ask(session, "restore", beforeTurnId=turn["id"], dryRun=True)
        if trial["files"] or trial["conflicts"]:
            result = await _ask(session, "restore", beforeTurnId=turn["id"], force=bool(text))
            way_on = "`/undo force` overwrites those changes, and `/redo` would bring them back."
            session.view.chunks.say(_report(result, "Undone", way_on))
            return
    session.view.chunks.say("There is nothing to undo.")


async def redo(session: EditorSession, text: str) -> None:
    result = await _ask(session, "redo")
    session.view.chunks.say(_report(result, "Redone", "Take those changes out, and try again."))


async def _ask(session: EditorSession, verb: str, **params: object) -> Json:
    result: Json = await session.backend.ask(f"thread/files/{verb}", {"threadId": session.id, **params})
    return result


def _report(result: Json, done: str, way_on: str) -> str:
    if result["applied"]:
        files = [f"- `{file['path']}`: {RESTORED[file['kind']]}" for file in result["files"]]
        return "\n".join([f"{done}:", "", *files])
    if not result["conflicts"]:
        return "No file was changed."
    paths = "\n".join(f"- `{path}`" for path in result["conflicts"])
    return f"No file was changed, because of a conflict with later changes to:\n\n{paths}\n\n{way_on}"
