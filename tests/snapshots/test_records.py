"""The part of a fold that undo goes by."""

from appserver.rollout.fold.snapshots import (
    Restore,
    Snapshots,
    closing_record,
    opening_record,
    restore_record,
    watched_record,
)
from appserver.support.jsons import dumps, loads


def test_only_a_finished_restore_takes_spans_back_and_a_checkpoint_keeps_it_all():
    step = {"cwd": "/work", "before": "x", "after": "y"}
    first, second = (Restore(name, [name], [step], False, []) for name in ("undone", "open"))
    records = [
        opening_record("one", "undone", {"cwd": "/work", "before": "a"}),
        closing_record("undone", {"after": "b", "disputed": ["theirs"]}),
        opening_record("two", "idle", {"cwd": "/work", "before": "c"}),
        closing_record("idle", {"after": "c"}),
        opening_record("two", "open", {"cwd": "/work", "before": "c"}),
        watched_record("three"),
        opening_record("three", "failed", {"cwd": "/work", "before": None, "fault": "git is not installed"}),
        restore_record(first, "finished"),
        restore_record(second, "unfinished"),
    ]
    live, resumed = Snapshots(), Snapshots()
    for offset, record in enumerate(records):
        live.apply(record.type, loads(dumps(record.payload)), offset)
    resumed.restore(loads(dumps(live.state())))
    assert vars(resumed) == vars(live)
    assert [span.id for span in resumed.standing()] == ["open", "failed"]
    assert [span.id for span in resumed.standing(5)] == ["failed"]
    assert resumed.unclosed("/work") == {"open"}
