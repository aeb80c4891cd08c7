"""What "undo" and "diff" mean to a person, who names no turn: the last turn that changed files."""

from appserver.client.pages import Ask, newest_turns
from appserver.support.jsons import Json

RESTORED = {"add": "brought back", "update": "changed back", "delete": "removed"}


async def last_diff(ask: Ask, thread_id: str) -> Json | None:
    async for turn in newest_turns(ask, thread_id, "notLoaded"):
        result: Json = await ask("thread/files/diff", {"threadId": thread_id, "turnId": turn["id"]})
        if result["files"]:
            return result
    return None


async def undo_last(ask: Ask, thread_id: str, force: bool = False, dry_run: bool = False) -> Json | None:
    """A turn that has been undone has nothing left to restore, so each call goes one turn further back."""
    async for turn in newest_turns(ask, thread_id, "notLoaded"):
        params = {"threadId": thread_id, "beforeTurnId": turn["id"]}
        result: Json = await ask("thread/files/restore", params | {"dryRun": True})
        if result["files"] or result["conflicts"]:
            return result if dry_run else await ask("thread/files/restore", params | {"force": force})
    return None
