"""Snapshots and the store, without a server."""

import os
import random
import shutil
import time

import pytest

from appserver.snapshots import retention, scanner
from appserver.snapshots.git import SnapshotError
from appserver.snapshots.objects import compare, missing
from appserver.snapshots.repository import SnapshotStore
from appserver.snapshots.scanner import Limits
from appserver.snapshots.tracker import Tracker
from tests.harness.tools import write

LIMITS = Limits(10_000, 1 << 30)


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def tracker_in(home, work):
    return Tracker(SnapshotStore(home, {"PATH": os.environ["PATH"]}), str(work))


def changed(tracker, before, after):
    with tracker.repository.opened() as git:
        return [change.path for change in compare(git, [(before, after)])[0] if change.kind]


def meddle(dice, work):
    """One change of a kind that a watcher could miss."""
    here, there = (work.joinpath(*dice.choices("abc", k=dice.randint(1, 3))) for _ in range(2))
    match dice.randrange(9):
        case 0 | 1 | 2:
            here.parent.mkdir(parents=True, exist_ok=True)
            here.write_text(str(dice.randrange(10)))
        case 3:
            here.rename(there)
        case 4:
            shutil.rmtree(here)
            here.mkdir()
        case 5:
            here.unlink()
        case 6:
            os.link(here, there)
        case 7:
            (here.parent / ".gitignore").write_text(dice.choice(["a/\n", "b\n", "", "*\n"]))
        case 8:
            here.chmod(dice.choice([0o700, 0o755]))


def test_a_watched_tree_gives_the_snapshot_that_reading_all_of_it_would(tmp_path, work, monkeypatch):
    monkeypatch.setattr(scanner, "WORTH_WATCHING", 5)
    watching, dice = tracker_in(tmp_path / "home", work), random.Random(1)
    for _ in range(60):
        for _ in range(8):
            try:
                meddle(dice, work)
            except OSError:
                continue
        afresh = tracker_in(tmp_path / "home", work)
        assert watching.take(["one"], LIMITS) == afresh.take(["other"], LIMITS)


def test_later_snapshots_read_only_what_changed_even_in_another_process(tmp_path, work, monkeypatch):
    write(work, {f"{n % 50}/{n}": str(n) for n in range(1000)})
    time.sleep(0.03)  # A file that has only just been written is read again.
    first = tracker_in(tmp_path / "home", work).take(["one"], LIMITS)
    tracker = tracker_in(tmp_path / "home", work)
    assert (tracker.take(["one"], LIMITS), tracker.written) == (first, 0)
    write(work, {"7/7": "new"})
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda folder: listed.append(folder) or scandir(folder))
    third = tracker.take(["one"], LIMITS)
    assert (len(listed), tracker.written, changed(tracker, first, third)) == (1, 3, ["7/7"])


def test_the_home_is_left_out_of_a_folder_that_holds_it(work):
    tracker = tracker_in(work / "home", work)
    assert tracker.take(["one"], LIMITS) == tracker.take(["one"], LIMITS)


def test_old_snapshots_go_first_and_freeing_one_owner_spares_the_others(tmp_path, work):
    home, now = tmp_path / "home", time.time()
    store, tracker, snapshots = SnapshotStore(home, os.environ), tracker_in(home, work), []
    for days_ago in range(8, 0, -1):
        write(work, {"noise": os.urandom(200_000)})
        snapshots.append(tracker.take([f"owner{days_ago}"], LIMITS))
        os.utime(tracker.repository.pins_of(f"owner{days_ago}") / snapshots[-1], (now, now - days_ago * 24 * 3600))

    def kept():
        with tracker.repository.opened() as git:
            return [snapshot for snapshot in snapshots if snapshot not in missing(git, snapshots)]

    retention.tidy(store, 1 << 30, 6.5)
    assert kept() == snapshots[2:]
    retention.tidy(store, 900_000, 30)
    assert kept() == snapshots[4:] and retention.size_of(store) < 900_000
    retention.free(store, "owner1")
    assert kept() == snapshots[4:7] and retention.size_of(store) < 700_000
    with pytest.raises(SnapshotError, match="no snapshot"):
        changed(tracker, snapshots[6], snapshots[7])
    assert tracker.take(["owner1"], LIMITS) == snapshots[7] and kept() == snapshots[4:]
