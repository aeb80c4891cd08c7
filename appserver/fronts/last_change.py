"""What "undo" and "diff" mean to a person, who names no turn, and the words for what came of them."""

from collections.abc import Iterator
from typing import Literal

from appserver.client.pages import Ask
from appserver.support.jsons import Json

OnConflict = Literal["force", "skipConflicts"] | None

_RESTORED = {"add": "brought back", "update": "changed back", "delete": "removed"}
_MADE = {"add": "folder made", "update": "permissions changed", "delete": "folder removed"}


async def last_diff(ask: Ask, thread_id: str) -> Json | None:
    """That of the turn which `undo_last` would take back."""
    result: Json = await ask("thread/files/diff", {"threadId": thread_id, "lastTurn": True})
    return result if "turnId" in result else None


async def undo_last(ask: Ask, thread_id: str, on_conflict: OnConflict = None, dry_run: bool = False) -> Json | None:
    params = {"threadId": thread_id, "lastTurn": True, "dryRun": dry_run} | ({on_conflict: True} if on_conflict else {})
    result: Json = await ask("thread/files/restore", params)
    return result if "turnId" in result else None


def restored(result: Json) -> Iterator[tuple[str, str, str]]:
    """For each thing that a restore or a redo does: its kind, the words for it, and the path."""
    for move in result.get("moves", ()):
        yield "update", "moved back", f"{move['source']} -> {move['target']}"
    for file in result["files"]:
        yield file["kind"], _RESTORED[file["kind"]], file["path"]
    for folder in result.get("folders", ()):
        yield folder["kind"], _RESTORED[folder["kind"]], folder["path"] + "/"


def beyond_the_text(diff: Json) -> Iterator[tuple[str, str]]:
    """What a turn did that the text of its diff cannot show, as words and a path."""
    for move in diff.get("moves", ()):
        yield "moved", f"{move['source']} -> {move['target']}"
    for folder in diff.get("folders", ()):
        yield _MADE[folder["kind"]], folder["path"] + "/"
    if not diff["diff"]:
        yield from (("permissions changed", file["path"]) for file in diff["files"])
    yield from not_taken_back(diff)


def not_taken_back(result: Json) -> Iterator[tuple[str, str]]:
    for path in result["leftOut"]:
        is_head = f"/{path}".endswith("/.git/HEAD")
        yield (
            "moved to another commit or branch, which undo leaves" if is_head else "changed, but not in the snapshots",
            path,
        )


def why_nothing(result: Json) -> str | None:
    """For an undo that has neither a conflict nor anything to do."""
    if result["conflicts"] or any(restored(result)):
        return None
    if result["leftOut"]:
        return "all that is left of the last turn's changes is beyond the snapshots"
    return "the last turn's changes are no longer in the files"
