"""Editing files: with patches, and with the plain tools that other models are offered."""

import json
import os
import random
import threading
from pathlib import Path

import pytest

from tests.harness.hooking import hook, install
from tests.harness.rig import call, items, message, say
from tests.harness.steps import PATCHING_MODEL, offered, patch, shell, start_behind, told
from tests.harness.tools import write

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


def edited(rig, client, before, tool, **arguments):
    write(rig.workspace, {"target": before})
    rig.model.will(shell("cat target", login=False), call(tool, path="target", **arguments))
    client.turn(client.thread(sandbox="workspace-write"), "go")
    assert tool in offered(rig.model.requests[0])
    return (rig.workspace / "target").read_bytes()


@pytest.mark.beyond
def test_a_loose_match_does_not_move_a_line_out_of_its_loop(rig, client):
    before = b"for x in y:\n    a()\n    b()\n"
    after = edited(rig, client, before, "edit_file", old_text="a()\nb()", new_text="a()\nc()")
    assert after == before.replace(b"b()", b"c()")


@pytest.mark.beyond
def test_a_loose_match_keeps_the_files_indentation(rig, client):
    before = b"def save(rows):\n    for row in rows:\n        check(row)\n        store(row)\n"
    texts = {"old_text": "check(row)\nstore(row)", "new_text": "check(row)\nstore(row, 1)"}
    assert edited(rig, client, before, "edit_file", **texts) == before.replace(b"store(row)", b"store(row, 1)")


@pytest.mark.beyond
def test_a_loose_match_keeps_typographic_marks_on_lines_that_stay(rig, client):
    before = "label = 'Today\u2019s menu'\nsize = 1\n"
    texts = {"old_text": "label = 'Today's menu'\nsize = 1", "new_text": "label = 'Today's menu'\nsize = 2"}
    assert edited(rig, client, before, "edit_file", **texts).decode() == before.replace("1", "2")


@pytest.mark.beyond
def test_write_file_keeps_a_files_byte_order_mark_and_line_ends(rig, client):
    before = b"\xef\xbb\xbfname;city\r\nZo\xc3\xab;Oslo\r\n"
    after = edited(rig, client, before, "write_file", content="name;city\nZoë;Bergen\n")
    assert after == before.replace(b"Oslo", b"Bergen")


@pytest.mark.beyond
def test_rewriting_a_file_keeps_its_line_endings(rig, client):
    after = edited(rig, client, "@echo off\r\nset A=1\r\n", "write_file", content="@echo off\nset A=2\n")
    assert after == b"@echo off\r\nset A=2\r\n"


@pytest.mark.beyond
def test_rewriting_a_file_in_an_older_encoding_does_not_ruin_its_letters(rig, client):
    """The model writes back what `cat` showed it."""
    data = "title=Men\u00fc\nrows=10\n".encode("cp1252")
    after = edited(rig, client, data, "write_file", content=data.decode(errors="replace").replace("10", "20"))
    assert after == data.replace(b"10", b"20")


@pytest.mark.beyond
def test_a_path_from_the_home_folder_makes_no_folder_named_tilde(rig, client):
    rig.model.will(call("write_file", path="~/.config/tool/settings.ini", content="a = 1\n"))
    client.turn(client.thread(), "go")
    assert not (rig.workspace / "~").exists()
    assert Path(rig.env["HOME"], ".config/tool/settings.ini").read_text() == "a = 1\n"


@pytest.mark.beyond
def test_a_rewrite_does_not_silently_drop_what_the_user_added_since(rig, client):
    thread = client.thread()
    rig.model.will(call("write_file", path="todo.md", content="- wash\n"), say("done"))
    client.turn(thread, "one")
    write(rig.workspace, {"todo.md": "- wash\n- call the bank\n"})
    rig.model.will(call("write_file", path="todo.md", content="- wash\n- dry\n"), say("done"))
    client.turn(thread, "two")
    assert "- call the bank\n" in (rig.workspace / "todo.md").read_text() and "Read all of it again" in told(rig)


@pytest.mark.beyond
def test_what_the_user_saves_during_a_turn_survives_write_file(rig, client):
    write(rig.workspace, {"notes.md": "old\n"})
    saved = threading.Event()
    rig.model.will(
        shell("cat notes.md"), [*message("Now I write.", saved), *call("write_file", path="notes.md", content="new\n")]
    )
    turn = client.begin(client.thread(), "Rewrite the notes.")["id"]
    client.expect("item/agentMessage/delta")
    write(rig.workspace, {"notes.md": "old\nthe user's own line\n"})
    saved.set()
    client.finish(turn)
    assert "the user's own line" in (rig.workspace / "notes.md").read_text() and "not seen" in told(rig)


@pytest.mark.beyond
def test_json_content_that_arrives_parsed_is_written(rig, client):
    value = {"name": "shop", "private": True}
    assert json.loads(edited(rig, client, "null", "write_file", content=value)) == value


@pytest.mark.beyond
def test_an_edit_that_misses_shows_the_nearest_lines(rig, client):
    values = "".join(f"value_{n} = compute({n})\n" for n in range(200))
    before = f"{values}\ndef total(prices, tax_rate):\n    return sum(prices) * tax_rate\n"
    edited(
        rig,
        client,
        before,
        "edit_file",
        old_text="def total(prices, tax):\n    return sum(prices) * tax",
        new_text="x = 1",
    )
    assert "def total(prices, tax_rate):" in told(rig)


@pytest.mark.beyond
def test_an_ambiguous_edit_says_where_the_matches_are(rig, client):
    lines = ["    return None" if n in (137, 412) else f"# {chr(97 + n % 26)}" for n in range(1, 500)]
    edited(rig, client, "\n".join(lines), "edit_file", old_text="    return None", new_text="    return 0")
    assert "137" in told(rig) and "412" in told(rig)


@pytest.mark.beyond
@pytest.mark.parametrize(
    ("name", "before", "old", "new"),
    [("a.py", "def f():\n    return 1\n", "f():", "f()"), ("a.json", '{"a": 1}\n', "1}", "1,}")],
)
def test_an_edit_that_breaks_a_files_syntax_says_so(rig, client, name, before, old, new):
    write(rig.workspace, {name: before})
    rig.model.will(call("edit_file", path=name, old_text=old, new_text=new))
    client.turn(client.thread(), "Change it.")
    assert "syntax" in told(rig).lower() and "line 1" in told(rig).lower()
