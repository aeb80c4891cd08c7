"""Snapshots as the first release stored them: one pair for a whole turn. The frozen home is never regenerated."""

import shutil
from pathlib import Path

from appserver.snapshots.repository import SnapshotStore
from tests.harness.undoing import kinds, redo, restore, sh, tree

FROZEN = Path(__file__).parent.parent / "data" / "snapshots-1" / "home"
THREAD = "01a2cfeb-7e63-7000-b699-2083eed8e6c4"


def test_its_turns_can_be_shown_undone_and_redone(rig):
    """The third turn had been undone, and a kill cut off the fourth. All ran in /workspace."""
    shutil.copytree(FROZEN, rig.home, dirs_exist_ok=True, copy_function=shutil.copy)
    [rollout] = rig.home.glob("sessions/**/*.jsonl")
    rollout.write_text(rollout.read_text().replace("/workspace", str(rig.workspace)))
    store = SnapshotStore(rig.home, {})
    store.repository("/workspace").path.rename(store.repository(str(rig.workspace)).path)
    sh(rig, "umask 022; echo build/ > .gitignore; mkdir build; echo 2 > build/out; ln -s notes link; echo cut > cut")
    sh(rig, "umask 022; seq 30 | sed -e 2s/.*/agent/ > notes; echo x > run; chmod 755 run")
    client = rig.start()
    first, second, _, killed = (turn["id"] for turn in client.turns(THREAD))

    assert kinds(client.ask("thread/files/diff", threadId=THREAD, turnId=second)) == {"link": "add", "run": "add"}
    assert restore(client, THREAD, killed)["conflicts"] == ["cut"]
    assert kinds(restore(client, THREAD, killed, force=True)) == {"cut": "delete"}
    sh(rig, "sed -i 20s/.*/mine/ notes")
    edited = tree(rig.workspace)
    result = restore(client, THREAD, first)
    assert kinds(result) == {"notes": "update", "old/f": "add", "link": "delete", "run": "delete"}
    assert result["applied"] and result["leftOut"] == ["build"]
    assert sh(rig, "sed -n '2p;20p' notes; stat -c %a old old/f") == "2\nmine\n750\n600\n"
    assert redo(client, THREAD)["applied"] and tree(rig.workspace) == edited
    assert [kinds(redo(client, THREAD)) for _ in range(2)] == [{"cut": "add"}, {"undone": "add"}]
