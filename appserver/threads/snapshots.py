"""What becomes of a thread's snapshots when it is forked or deleted."""

from pathlib import Path

from appserver.rollout.rollout import Rollout
from appserver.support.tasks import in_worker


async def share_snapshots(home: Path, source_id: str, fork: Rollout) -> None:
    """So that the fork can still undo its inherited turns once the source is deleted."""
    if fork.fold.snapshots.turns and not fork.ephemeral:
        from appserver.snapshots.upkeep import share

        await in_worker(share, home, source_id, fork.header.id)


async def free_snapshots(home: Path, thread_id: str) -> None:
    from appserver.snapshots.upkeep import free

    await in_worker(free, home, thread_id)
