"""The part of a fold that undo goes by."""

from appserver.rollout.fold.snapshots import Restore, Snapshots, closing_record, opening_record, restore_record
from appserver.support.jsons import dumps, loads


def test_only_a_finished_restore_takes_turns_back_and_a_checkpoint_keeps_it_all():
    first, second = (Restore(name, (name,), (("/work", "x", "y"),), False) for name in ("one", "two"))
    records = [
        opening_record("one", "thread", "/work", "a"),
        closing_record("one", "b", ["theirs"]),
        opening_record("two", "thread", "/work", "c"),
        opening_record("three", "thread", "/work", None, "git is not installed"),
        restore_record(first, "finished"),
        restore_record(second, "unfinished"),
    ]
    live, resumed = Snapshots(), Snapshots()
    for offset, record in enumerate(records):
        live.apply(record.type, loads(dumps(record.payload)), offset)
    resumed.restore(loads(dumps(live.state())))
    assert vars(resumed) == vars(live)
    assert [turn.turn_id for turn in resumed.standing()] == ["two", "three"]
    assert [turn.turn_id for turn in resumed.standing(3)] == ["three"]
