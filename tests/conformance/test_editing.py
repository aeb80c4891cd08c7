"""Editing files: with patches, and with the plain tools that other models are offered."""

import json
import os
import random

import pytest

from tests.harness.hooking import hook, install
from tests.harness.rig import call, items
from tests.harness.steps import PATCHING_MODEL, patch, start_behind, told

MIB = 1 << 20
AS_ANY_USER = "" if os.geteuid() else "setpriv --bounding-set=-dac_override --inh-caps=-dac_override"


def shell_patch(body):
    return call("exec_command", cmd=f"apply_patch <<'EOF'\n*** Begin Patch\n{body}\n*** End Patch\nEOF")


@pytest.mark.beyond
def test_added_lines_go_below_their_anchor(rig, client):
    rest = "    pass\n\ndef second():\n    pass\n"
    (file := rig.workspace / "target").write_text(f"def first():\n{rest}")
    rig.model.will(patch("*** Update File: target", "@@ def first():", "+    log()"))
    client.turn(client.thread(model=PATCHING_MODEL), "go")
    assert file.read_text() == f"def first():\n    log()\n{rest}"


def test_two_edits_far_apart_in_a_repetitive_file_do_not_hang_the_turn(rig, client):
    dice = random.Random(1)
    labels = "".join(f"{dice.randrange(120)}\n" for _ in range(400_000))  # 1.2 MB
    (rig.workspace / "labels.csv").write_text(f"first\n{labels}last\n")
    rig.model.will(shell_patch("*** Update File: labels.csv\n@@\n-first\n+First\n@@\n-last\n+Last"))
    assert client.turn(client.thread(), "Go.")["status"] == "completed"
    assert (rig.workspace / "labels.csv").read_text() == f"First\n{labels}Last\n"


def test_deleting_a_binary_file_does_not_send_and_store_its_bytes_as_text(rig, client):
    (rig.workspace / "cache.db").write_bytes(b"\xff" + bytes(2 * MIB))
    thread = client.ask("thread/start")["thread"]
    rig.model.will(shell_patch("*** Delete File: cache.db"))
    client.turn(thread["id"], "Go.")
    assert max(len(json.dumps(message)) for message in client.log) < 2 * MIB
    assert os.path.getsize(thread["path"]) < 2 * MIB


def test_a_patch_that_was_applied_is_not_reported_as_failed(rig, client):
    os.mkdir(latin_1 := os.fsencode(rig.root) + b"/caf\xe9")
    os.symlink(latin_1, rig.workspace / "menu")
    (file := rig.workspace / "menu" / "today.txt").write_text("soup\n")
    rig.model.will(shell_patch("*** Update File: menu/today.txt\n-soup\n+stew"))
    client.turn(client.thread(), "Go.")
    assert (file.read_text() == "stew\n") == ("Success" in told(rig))


def test_a_patch_leaves_a_read_only_file_alone(rig):
    (file := rig.workspace / "generated.txt").write_text("old\n")
    file.chmod(0o444)
    client = start_behind(rig, f"exec {AS_ANY_USER}")
    rig.model.will(shell_patch("*** Update File: generated.txt\n@@\n-old\n+new"))
    client.turn(client.thread(), "Go.")
    assert file.read_text() == "old\n"


@pytest.mark.beyond
def test_an_edit_needs_one_match_and_keeps_the_files_line_endings(rig, client):
    (file := rig.workspace / "a.ini").write_bytes(b"[a]\r\nport = 1\r\n[b]\r\nport = 1\r\n")
    thread = client.thread(sandbox="workspace-write")
    rig.model.will(call("edit_file", path="a.ini", old_text="port = 1", new_text="port = 2"))
    client.turn(thread, "Go.")
    assert "2" in told(rig) and b"port = 2" not in file.read_bytes()
    rig.model.will(call("edit_file", path="a.ini", old_text="[b]\nport = 1", new_text="[b]\nport = 2"))
    client.turn(thread, "Go.")
    assert file.read_bytes() == b"[a]\r\nport = 1\r\n[b]\r\nport = 2\r\n"
    assert [item["status"] for item in items(client.turns(thread), "fileChange")][-1] == "completed"


@pytest.mark.beyond
def test_a_hook_that_guards_patches_guards_the_other_edit_tools(rig):
    client = install(rig, PreToolUse=[hook("grep -q secret && { echo no >&2; exit 2; }; true", "apply_patch")])
    rig.model.will(*(call("write_file", path=f"new/{name}", content="x") for name in ("secret", "plain")))
    client.turn(client.thread(), "Go.")
    assert [path.name for path in rig.workspace.glob("new/*")] == ["plain"]
