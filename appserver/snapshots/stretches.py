"""A stretch: the time between two snapshots of a folder, and what is known of whose its changes are.

Callers store one as a JSON object and hand it back. The first release wrote only `cwd`, `before`, `after`, `disputed`
and `fault`, for a whole turn.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from appserver.snapshots.entries import Difference, Move, is_among, is_folder, parents
from appserver.snapshots.git import SnapshotError

EVERYTHING = ""  # As a path, the whole folder.


class Stretch(NamedTuple):
    """Paths are relative to the folder, and a folder stands for all in it."""

    before: str
    after: str
    reach: Mapping[str, bool]  # What the tools could write. The innermost path decides.
    foreign: frozenset[str] = frozenset()  # What someone else changed.
    disputed: frozenset[str] = frozenset()  # What someone else may have changed.
    cut_off: bool = False  # It ends later than its tools did, as after a kill.
    moves: tuple[Move, ...] = ()  # Those of which a snapshot lacks one end.
    brought: frozenset[str] = frozenset()  # What may be the only copy of bytes that the tools did not make.
    left_out: tuple[str, ...] = ()  # What changed beyond the snapshots. It may lie outside the folder.

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        """It comes from a rollout, which anyone may have written."""
        try:
            moves = tuple(Move(*move) for move in stored.get("moves", ()))
            if any(
                name in ("", ".", "..") or "\0" in name for move in moves for end in move for name in end.split("/")
            ):
                raise ValueError
            foreign, disputed, brought = (frozenset(stored.get(key, ())) for key in ("foreign", "disputed", "brought"))
            reach = dict(stored.get("reach", {EVERYTHING: True}))
            left_out = tuple(map(str, stored.get("left_out", ())))
        except (TypeError, ValueError, AttributeError):
            raise SnapshotError("what the thread has stored of a snapshot is damaged") from None
        before, after = str(stored["before"]), str(stored["after"])
        return cls(before, after, reach, foreign, disputed, "cut_off" in stored, moves, brought, left_out)

    def could_make(self, change: Difference) -> bool:
        """Writing a file also makes the folders that it needs."""
        if change.path in self.foreign:
            return False
        if reaches(self.reach, change.path):
            return True
        holds_one = any(allowed and change.path in parents(path) for path, allowed in self.reach.items())
        return holds_one and change.before is None and is_folder(change.after)

    def is_doubtful(self, path: str) -> bool:
        return self.cut_off or is_among(path, self.disputed)


def reaches(rules: Mapping[str, bool], path: str) -> bool:
    """`path` may be absolute, if the rules' paths are. Either way the root is ""."""
    return next((rules[each] for each in (path, *parents(path), EVERYTHING) if each in rules), False)
