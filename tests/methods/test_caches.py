"""The caches of a home may be slow, but they hold up no turn, lose no work and keep nothing alive."""

import os
import weakref

import anyio
import pytest

from appserver.config.layers import ConfigSource
from appserver.methods.server_lifecycle import running
from appserver.protocol.threads import ThreadResumeParams, ThreadStartParams
from appserver.store.files import list_index
from appserver.store.files.caches import Index
from appserver.threads import rename_archive_delete, start_resume_fork
from tests.harness.steps import talk

FOLDER = "sessions/2025/01/01"
NAME = "rollout-2025-01-01T00-00-00-00000000-0000-7000-8000-{:012d}.jsonl"


def test_lists_and_searches_that_wait_for_an_index_leave_workers_for_turns(rig, client):
    (rig.home / FOLDER).mkdir(parents=True)
    os.mkfifo(stuck := rig.home / FOLDER / NAME.format(1))  # Whoever opens it waits.
    requests = [client.send("thread/list") for _ in range(45)]
    requests += [client.send("thread/search", searchTerm="hello") for _ in range(45)]
    thread, _ = talk(client, "hello")
    with stuck.open("wb"):
        stuck.unlink()
    for request in requests:
        client.result(request)
    assert [found["id"] for found in client.ask("thread/list")["data"]] == [thread]


async def reload(manager, thread_id):
    await start_resume_fork.resume_thread(
        manager, manager.source, thread_id, ThreadResumeParams.parse({"threadId": thread_id, "model": "other"})
    )


@pytest.mark.anyio
@pytest.mark.parametrize("close", [rename_archive_delete.delete, rename_archive_delete.archive, reload])
async def test_a_rollout_is_let_go_however_its_thread_is_closed(rig, monkeypatch, close):
    monkeypatch.setenv("HOME", str(rig.root))
    monkeypatch.setattr("appserver.threads.manager.WORTH_COLLECTING", 1)
    async with running(ConfigSource(rig.home, {})) as manager:
        params = ThreadStartParams.parse({"cwd": str(rig.workspace)})
        thread = await start_resume_fork.start_thread(manager, manager.source, params, "test", lambda _: anyio.sleep(0))
        await thread.commit()
        thread_id, rollout = thread.id, weakref.ref(thread.rollout)
        del thread
        await close(manager, thread_id)
        with anyio.fail_after(10):
            while rollout():
                await anyio.sleep(0.01)


def test_a_first_list_that_is_cut_off_goes_on_from_where_it_was(tmp_path, monkeypatch):
    (tmp_path / FOLDER).mkdir(parents=True)
    for number in range(5):
        (tmp_path / FOLDER / NAME.format(number)).touch()
    read, summarize = [], list_index.summarize

    def cut_off_at_the_fourth(rollout):
        read.append(rollout.header.id)
        if len(read) == 4:
            raise KeyboardInterrupt
        return summarize(rollout)

    monkeypatch.setattr(list_index, "SAVE_SECONDS", -1)
    monkeypatch.setattr(list_index, "summarize", cut_off_at_the_fourth)
    with pytest.raises(KeyboardInterrupt):
        Index(tmp_path).refresh()
    Index(tmp_path).refresh()
    assert (len(read), len(set(read))) == (6, 5)
