"""`appserver store import` and `export`."""

import contextlib
import json
import subprocess

import pytest

from appserver.rollout.wire_turns import shown_turn
from appserver.store.files.store import FileStore
from appserver.store.postgres.import_export import Outcome, Transfer
from appserver.store.postgres.store import open_postgres
from appserver.store.store import Busy
from tests.harness.steps import install, prompts
from tests.harness.storing import begin, content, found, said, stored, turn
from tests.rollout.story import thaw

pytestmark = pytest.mark.anyio


@pytest.fixture
async def store(postgres):
    async with open_postgres(postgres.emptied(), 15) as opened:
        yield opened


async def copy_all(home, store, importing):
    transfer = Transfer(home, store)
    ids, copy = (transfer.files, transfer.to_store) if importing else (await transfer.stored_ids(), transfer.to_home)
    return {thread_id: await copy(thread_id) for thread_id in ids}


async def shown(store, thread_id):
    view = await store.view(thread_id)
    turns = [shown_turn(view, one, "full") for one in view.fold.history.turns]
    return turns, await view.context("scripted"), view.name or view.fold.name, view.archived, view.fold.goal


async def continued(store, thread_id, prompt):
    await turn(rollout := await store.open(thread_id), prompt)
    await rollout.log.close()


async def test_every_kind_of_thread_goes_in_and_out_whole_and_only_once(rig, store, tmp_path):
    for name in "paginated", "legacy", "release-0.133.0":
        install(rig, name)
    thaw(rig)
    local = FileStore(rig.home)
    added = await copy_all(rig.home, store, importing=True)
    assert len(added) > 15 and set(added.values()) == {Outcome.ADDED}
    assert await copy_all(tmp_path, store, importing=False) == added
    for thread_id in added:
        assert (
            await shown(local, thread_id)
            == await shown(store, thread_id)
            == await shown(FileStore(tmp_path), thread_id)
        )
    assert await found(store, said="e") == await found(local, said="e")
    for home in rig.home, tmp_path:
        for importing in True, False:
            assert set((await copy_all(home, store, importing)).values()) == {Outcome.UNCHANGED}


@pytest.mark.parametrize("damage", [lambda data: data, lambda data: data + b'{"torn', lambda data: data[9:]])
async def test_the_shorter_copy_is_lengthened_and_diverged_ones_are_left_alone(store, tmp_path, damage):
    local = FileStore(tmp_path)
    thread_id = await stored(local, "1")
    [path] = tmp_path.rglob("rollout-*")
    path.write_bytes(damage(path.read_bytes()))
    await copy_all(tmp_path, store, importing=True)
    for source, importing, prompt in (store, False, "2"), (local, True, "3"):
        await continued(source, thread_id, prompt)
        assert await copy_all(tmp_path, store, not importing) == {thread_id: Outcome.UNCHANGED}
        assert await copy_all(tmp_path, store, importing) == {thread_id: Outcome.EXTENDED}
    assert await said(local, thread_id) == await said(store, thread_id) == ["1", "2", "3"]
    assert await found(store, said="3") == [thread_id]

    await continued(local, thread_id, "here")
    await continued(store, thread_id, "there")
    before = [content(await one.view(thread_id)) for one in (local, store)]
    for importing in True, False:
        assert await copy_all(tmp_path, store, importing) == {thread_id: Outcome.DIVERGED}
    assert [content(await one.view(thread_id)) for one in (local, store)] == before


async def test_a_file_that_has_a_writer_is_not_lengthened(store, tmp_path):
    local = FileStore(tmp_path)
    thread_id = await stored(local, "1")
    await copy_all(tmp_path, store, importing=True)
    await begin(await store.open(thread_id), "2")
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback((await local.open(thread_id)).log.close)
        with pytest.raises(Busy):
            await copy_all(tmp_path, store, importing=False)


def test_the_references_fork_and_revert_come_back_for_it_with_their_new_turns(rig, fleet, reference):
    threads = install(rig, "paginated")
    ids = [threads[name]["id"] for name in ("fork", "reverted")]

    def transfer(action, home):
        ran = subprocess.run([rig.binary, "store", action, "--json"], env=fleet.env(home), capture_output=True)
        return ran.returncode, json.loads(ran.stdout)["counts"]

    assert transfer("import", rig.home) == (0, {"added": 3})
    hosted, expected = fleet.start(), {}
    for thread_id in ids:
        hosted.ask("thread/resume", threadId=thread_id, cwd=str(rig.workspace))
        hosted.turn(thread_id, "from a server")
        expected[thread_id] = prompts(hosted.turns(thread_id))
    assert transfer("export", rig.home) == (0, {"already there": 1, "extended": 2})
    assert transfer("export", fleet.homes[hosted]) == (0, {"added": 3})
    for home in rig.home, fleet.homes[hosted]:
        rig.home = home
        theirs = rig.start(binary=reference)
        for thread_id in ids:
            theirs.ask("thread/resume", threadId=thread_id, cwd=str(rig.workspace))
            # Of its own files, it shows no turn of a base that is not in its index.
            first = 0 if home == fleet.homes[hosted] else -2
            assert prompts(theirs.turns(thread_id))[first:] == expected[thread_id][first:]
            theirs.turn(thread_id, "from the reference")
            assert all(prompt in rig.model.saw() for prompt in expected[thread_id])
        theirs.close()
    hosted.turn(ids[0], "meanwhile")
    assert transfer("import", rig.home) == (1, {"already there": 1, "diverged": 1, "extended": 1})
