"""`thread/backgroundTerminals/*`."""

from tests.harness.steps import finished, shell
from tests.harness.tools import perform, session_id, type_in


def test_terminals_are_paged_belong_to_one_thread_and_are_all_ended_by_clean(rig, client):
    thread, other = client.thread(sandbox="read-only"), client.thread()
    ids = [session_id(perform(rig, client, thread, shell("sleep 600", tty=tty, yield_time_ms=0))) for tty in (0, 1)]
    first = client.ask("thread/backgroundTerminals/list", threadId=thread, limit=1)
    second = client.ask("thread/backgroundTerminals/list", threadId=thread, cursor=first["nextCursor"])
    assert [int(terminal["processId"]) for terminal in first["data"] + second["data"]] == ids
    ended = client.ask("thread/backgroundTerminals/terminate", threadId=other, processId=str(ids[0]))
    assert ended == {"terminated": False}
    client.ask("thread/backgroundTerminals/clean", threadId=thread)
    assert [item["status"] for item in finished(client, "commandExecution")] == ["failed"] * 2
    assert client.ask("thread/backgroundTerminals/list", threadId=thread)["data"] == []
    assert "exited with code 137" in perform(rig, client, thread, type_in(ids[0], ""))
