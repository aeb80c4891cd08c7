"""Moves of which snapshots lack one end. Undo moves them back, or stops: it never removes the only copy."""

import os

import pytest

from tests.harness.steps import shell
from tests.harness.undoing import does, fill, kinds, redo, restore, sh, tree

START = """
printf 'data/\\ncache/\\n*.bin\\n/web/dist\\n' > .gitignore
mkdir -p data/raw cache src/lib web/dist web/cache; seq 100 > data/raw/survey; seq 200 > data/notes
echo code > src/lib/a; echo same > src/b; echo same > data/b; echo built > web/dist/app; echo kept > web/cache/x
echo page > web/index; head -c 2000000 /dev/urandom > model.bin; seq 300 > ../outside
"""


@pytest.mark.parametrize("files", [0, 1100], ids=["walked", "watched"])
def test_what_was_moved_goes_back_and_a_redo_moves_it_again(rig, client, files):
    sh(rig, START)
    fill(rig, files)
    before, thread = tree(rig.workspace), client.thread()
    for scripts in (
        ["mv data/raw/survey ."],
        ["mv data/notes src/b"],
        ["mv model.bin model"],
        ["mv model.bin cache/"],
        ["mv src cache/"],
        ["mv web frontend"],
        ["mkdir -p old/2020; mv data old/2020/"],
        ["mv data was; mv cache data"],
        ["rm -r src; mv data src"],
        ["mv src/b moved; echo more >> moved"],
        ["echo 1 >> src/lib/a", "mv src cache/", "mkdir src; echo 2 > src/new"],
        ["mv data one", "echo more >> one/notes; rm one/b", "mv one two"],
    ):
        rig.model.will(*(shell(script, login=False) for script in scripts))
        turn = client.turn(thread, "go")["id"]
        after = tree(rig.workspace)
        assert restore(client, thread, turn)["applied"] and tree(rig.workspace) == before, scripts
        assert redo(client, thread)["applied"] and tree(rig.workspace) == after, scripts
        assert restore(client, thread, turn)["applied"] and tree(rig.workspace) == before, scripts
    assert sorted(os.listdir(rig.workspace)) == [".gitignore", "cache", "data", "model.bin", "src", "web"]


@pytest.mark.parametrize(
    ("script", "conflict"),
    [
        ("mv ../outside here", "here"),
        ("cp -p ../outside here; rm ../outside", "here"),  # As `mv` does between disks.
        ("cp -r data copy; rm -r data", "copy/notes"),
        ("mv data/notes .; sed -i 1d notes", "notes"),
        ("tar cf all.tar data; rm -r data", "all.tar"),
        ("mv data old; mkdir data", "old"),
        ("mv data was; mv cache data; mv was cache", "data"),
    ],
)
def test_what_may_be_the_only_copy_is_a_conflict(rig, client, script, conflict):
    sh(rig, START)
    turn = does(rig, client, thread := client.thread(), script)
    after = tree(rig.workspace)
    assert conflict in restore(client, thread, turn)["conflicts"] and tree(rig.workspace) == after
    assert restore(client, thread, turn, force=True)["applied"]
    assert redo(client, thread)["applied"] and tree(rig.workspace) == after


def test_copies_and_what_the_turn_made_elsewhere_are_simply_removed(rig, client):
    sh(rig, START + "tar cf ../all.tar data")
    before, thread = tree(rig.workspace), client.thread()
    copies = "cp -a src copy; cp data/notes notes; mkdir out; tar xf ../all.tar -C out --strip-components 1"
    rig.model.will(shell("echo draft > ../draft"), shell(f"mv ../draft .; {copies}"))
    assert restore(client, thread, client.turn(thread, "go")["id"])["applied"] and tree(rig.workspace) == before


def test_a_move_between_roots_goes_back_and_what_changed_on_the_way_is_named(rig, client):
    sh(rig, START + "mkdir ../common; echo shared > ../common/file")
    thread = client.thread(runtimeWorkspaceRoots=[str(rig.workspace), str(rig.root / "common")])
    result = restore(client, thread, does(rig, client, thread, "mv ../common/file .; mv data sets; rm sets/notes"))
    assert result["applied"] and kinds(result) == {"file": "delete", "../common/file": "add"}
    assert result["leftOut"] == ["data"] and sh(rig, "ls data") == "b\nraw\n"


def test_moves_deep_in_a_large_ignored_folder(rig, client):
    sh(rig, START + "mkdir -p cache/{1..300}/deep; seq 50 > cache/7/deep/mine")
    before, thread = tree(rig.workspace), client.thread()
    assert restore(client, thread, does(rig, client, thread, "mv model.bin cache/9/deep/"))["applied"]
    assert tree(rig.workspace) == before
    assert restore(client, thread, does(rig, client, thread, "mv cache/7/deep/mine ."))["conflicts"] == ["mine"]
