"""A thread that is deleted leaves none of its words behind."""

import pytest

from tests.harness.hooking import hook, install
from tests.harness.steps import restart, talk
from tests.harness.tools import with_env


def holders(folder, text):
    files = (path for path in folder.rglob("*") if path.is_file())
    return [str(path.relative_to(folder)) for path in files if text.encode() in path.read_bytes()]


@pytest.mark.beyond
def test_delete_removes_what_a_hook_spilt(rig, monkeypatch):
    (rig.root / "tmp").mkdir()
    with_env(rig, monkeypatch, TMPDIR=str(rig.root / "tmp"))
    client = install(rig, UserPromptSubmit=[hook("echo Your prompt: $(cat); seq 9000")])
    thread, _ = talk(client, "My password is made-up-8888888888.")
    assert "Your prompt" in rig.model.saw() and holders(rig.root / "tmp", "made-up-8888888888")
    with_env(rig, monkeypatch, TMPDIR=str(rig.workspace))
    restart(rig, client).ask("thread/delete", threadId=thread)
    assert not holders(rig.root, "made-up-8888888888")


@pytest.mark.beyond
def test_delete_removes_the_dumps_of_that_threads_requests(rig):
    rig.configure(top="dump_model_requests = true")
    client = rig.start()
    talk(client, "Keep this one.")
    thread, _ = talk(client, "My password is made-up-8888888888.")
    assert holders(rig.home / "appserver/requests", "made-up-8888888888")
    client.ask("thread/delete", threadId=thread)
    assert not holders(rig.home, "made-up-8888888888") and holders(rig.home / "appserver/requests", "Keep this one")


@pytest.mark.parametrize("count", [1, 10])
def test_delete_leaves_no_piece_of_a_prompt_in_the_search_index(rig, client, count):
    kept, _ = talk(client, "Keep this one.")
    threads = [talk(client, "My password is 龘靐齉爩.")[0] for _ in range(count)]
    assert client.ask("thread/search", searchTerm="password")["data"]
    for thread in threads:
        client.ask("thread/delete", threadId=thread)
    assert not holders(rig.home / "appserver", "靐齉")
    assert [found["thread"]["id"] for found in client.ask("thread/search", searchTerm="this one")["data"]] == [kept]


@pytest.mark.beyond
def test_what_a_hook_spilt_for_an_ephemeral_thread_ends_with_it(rig, monkeypatch):
    (rig.root / "tmp").mkdir()
    with_env(rig, monkeypatch, TMPDIR=str(rig.root / "tmp"))
    client = install(rig, UserPromptSubmit=[hook("echo Your prompt: $(cat); seq 9000")])
    talk(client, "My password is made-up-8888888888.", ephemeral=True)
    assert holders(rig.root / "tmp", "made-up-8888888888")
    client.close()
    assert not holders(rig.root, "made-up-8888888888")
