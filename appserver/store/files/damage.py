"""Reading every rollout of a home to its end, to find those that are not whole."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from appserver.protocol.errors import RpcError
from appserver.store.files.file_rollout import FileRollout
from appserver.store.files.layout import RolloutFile, current_files, find_files

SHOWN_LINES = 5


class Damage(NamedTuple):
    """What is wrong with a file, and what its owner can do."""

    problem: str
    remedy: str


def check_rollouts(home: Path) -> tuple[int, Iterator[Damage | None]]:
    """How many threads there are, and for each in turn its damage, if any. Raises OSError if they cannot be listed."""
    files = current_files(find_files(home)).values()
    return len(files), (_damage(home, file) for file in files)


def leftovers(home: Path) -> Iterator[Damage]:
    """Files that lie among the rollouts and are none."""
    for path in sorted([*home.glob("sessions/*/*/*/*"), *home.glob("archived_sessions/*")]):
        if path.name.startswith(".") and path.suffix == ".tmp":
            yield Damage(f"{path} is a copy that a crash cut short", "Remove it.")
        elif path.suffix.startswith(".displaced-"):
            problem = f"{path} was in the place of a rollout, and was set aside"
            yield Damage(problem, "Take from it what you need, and remove it.")


def _damage(home: Path, file: RolloutFile) -> Damage | None:
    try:
        rollout = FileRollout(home, file, cached=False)
    except (OSError, RpcError) as error:
        return Damage(f"{file.path}: {error}", "Mend its permissions, or restore it from a backup.")
    if rollout.missing_base:
        problem = f"{file.path} goes on from rollout {rollout.missing_base}, which is missing"
        return Damage(problem, "Restore that file. Until then its earlier turns are not shown.")
    if not (numbers := rollout.damaged_lines()):
        return None
    lines = ("lines " if numbers[1:] else "line ") + ", ".join(map(str, numbers[:SHOWN_LINES]))
    if rest := numbers[SHOWN_LINES:]:
        lines += f" and {len(rest)} more"
    remedy = "The rest still opens. Restore the file from a backup, or fork the thread, which leaves torn lines behind."
    return Damage(f"{file.path} is damaged at {lines}", remedy)
