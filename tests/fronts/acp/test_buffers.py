"""An editor that offers `fs/*`: text is read from its buffers, and written through it."""

from pathlib import Path

import pytest

from tests.harness.editor import PERMISSION
from tests.harness.rig import call
from tests.harness.steps import patch, shell, told

BOTH = {"readTextFile": True, "writeTextFile": True}


class Buffered:
    """Keeps each file that it is asked for open, with plain line ends, and never notices a change on the disk."""

    def __init__(self, rig, launch, abilities=BOTH, mode="workspace-write", **place):
        self.rig, self.editor = rig, launch({"fs": abilities})
        self.session = self.editor.session(mode, **place)
        self.buffers, self.asked, self.written = {}, [], []
        self.save = lambda path, text: path.write_bytes(text.encode())
        self.on_question = lambda request: self.editor.choose(request, "reject_once")

    def does(self, *replies, prompt="go"):
        self.rig.model.will(*replies)
        asked = self.editor.submit(self.session, prompt)
        while "method" in (sent := self.editor.until(lambda m: "id" in m and ("method" in m or m["id"] == asked))):
            if sent["method"] == PERMISSION:
                self.on_question(sent)
                continue
            try:
                self.editor.write({"id": sent["id"], "result": self._answer(sent["params"])})
            except OSError as error:
                self.editor.write({"id": sent["id"], "error": {"code": -32603, "message": str(error)}})
        assert sent["result"] == {"stopReason": "end_turn"}

    def _answer(self, params):
        assert params["sessionId"] == self.session
        self.asked.append(path := Path(params["path"]))
        if "content" not in params:
            return {"content": self.buffers.setdefault(path.name, path.read_text("utf-8-sig"))}
        self.save(path, params["content"])
        self.buffers[path.name] = params["content"]
        self.written.append((path.name, params["content"]))
        return {}


def edit(old, new, path="main.py"):
    return call("edit_file", path=path, old_text=old, new_text=new)


@pytest.fixture
def main(rig):
    (path := rig.workspace / "main.py").write_text("debug = True\n")
    return path


def test_an_editor_that_offers_to_write_files_is_given_the_edit(rig, launch, main):
    """An editor builds its list of changes to keep or reject from these requests."""
    user = Buffered(rig, launch)
    user.does(edit("True", "False"))
    assert user.written == [("main.py", "debug = False\n")]
    user.does(prompt="/undo")
    assert main.read_text() == "debug = True\n"


@pytest.mark.parametrize("abilities", [BOTH, {"readTextFile": True}])
def test_unsaved_text_is_read_and_edited_and_outlives_an_undo(rig, launch, main, abilities):
    user = Buffered(rig, launch, abilities)
    user.buffers["main.py"] = "debug = True\nport = 80\nmine = 1\n"
    user.does(call("read_file", path="main.py"))
    assert "port = 80" in told(rig) and main.read_text() == "debug = True\n"
    user.does(edit("80", "81"), edit("81", "82"), edit("82", "443"))
    assert main.read_text() == "debug = True\nport = 443\nmine = 1\n"
    user.does(prompt="/undo")
    assert main.read_text() == "debug = True\nport = 80\nmine = 1\n"


def test_a_whole_write_over_unsaved_text_is_refused_until_the_model_has_read_it(rig, launch, main):
    user = Buffered(rig, launch)
    user.buffers["main.py"] = "debug = True\nmine = 1\n"
    user.does(call("write_file", path="main.py", content="debug = False\n"))
    assert "not seen" in told(rig) and not user.written
    user.does(call("read_file", path="main.py"), call("write_file", path="main.py", content="mine = 1\n"))
    assert main.read_text() == "mine = 1\n"


@pytest.mark.parametrize("saves", [True, False])
def test_the_disk_gets_the_exact_bytes_and_mode_whatever_the_editor_does(rig, launch, main, saves):
    main.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n")
    main.chmod(0o755)
    user = Buffered(rig, launch)
    user.save = user.save if saves else lambda path, text: None
    user.does(edit("two", "2"), patch("*** Update File: main.py", "*** Move to: bin/tool.py", "@@", "-one", "+1"))
    assert user.written == [("main.py", "one\n2\n"), ("tool.py", "1\n2\n")] and not main.exists()
    moved = rig.workspace / "bin" / "tool.py"
    assert (moved.read_bytes(), moved.stat().st_mode & 0o777) == (b"\xef\xbb\xbf1\r\n2\r\n", 0o755)


def test_what_a_formatter_did_stays_and_so_does_what_a_command_did_unnoticed(rig, launch, main):
    user = Buffered(rig, launch)
    user.does(edit("True", "False"), shell("echo 'more = 1' >> main.py", login=False), edit("False", "None"))
    assert main.read_text() == "debug = None\nmore = 1\n"
    user.save = lambda path, text: path.write_text(text.replace(" = ", "="))
    user.does(edit("None", "0"))
    assert main.read_text() == "debug=0\nmore=1\n"


def test_a_refused_write_puts_the_patchs_other_files_back(rig, launch, main):
    user = Buffered(rig, launch)

    def save(path, text):
        if path.name == "z.py":
            raise OSError("it is locked")
        path.write_text(text)

    user.save = save
    user.does(patch("*** Add File: a.py", "+a", "*** Update File: main.py", "@@", "+b", "*** Add File: z.py", "+z"))
    assert "it is locked" in told(rig) and list(rig.workspace.iterdir()) == [main]
    assert main.read_text() == user.buffers["main.py"] == "debug = True\n"


def test_nothing_is_written_without_leave_or_over_what_the_user_typed_meanwhile(rig, launch, main):
    user = Buffered(rig, launch, mode="read-only")
    user.buffers["main.py"] = "debug = True\nunsaved = 1\n"
    user.does(edit("True", "False"))
    assert not user.written and main.read_text() == "debug = True\n"

    def type_and_allow(request):
        user.buffers["main.py"] += "typed = 2\n"
        user.editor.choose(request, "allow_once")

    user.on_question = type_and_allow
    user.does(edit("True", "False"))
    assert "has changed since" in told(rig) and user.buffers["main.py"] == "debug = True\nunsaved = 1\ntyped = 2\n"


def test_the_editor_hears_only_of_text_in_its_folders_and_by_its_own_spelling(rig, launch, main):
    (rig.root / "outside.txt").write_text("out\n")
    (rig.workspace / "link.txt").symlink_to(rig.root / "outside.txt")
    (rig.workspace / "latin.txt").write_bytes(b"caf\xe9 one\n")
    (alias := rig.root / "alias").symlink_to(rig.workspace)
    user = Buffered(rig, launch, cwd=str(alias))
    user.does(edit("out", "in", "link.txt"), edit("one", "two", "latin.txt"), edit("True", "False"))
    assert set(user.asked) == {alias / "main.py"} and (rig.root / "outside.txt").read_text() == "out\n"
    assert (rig.workspace / "latin.txt").read_bytes() == b"caf\xe9 two\n"


def test_the_agent_ends_though_its_editor_left_in_the_middle_of_a_write(rig, launch, main):
    editor = launch({"fs": {"writeTextFile": True}})
    rig.model.will(edit("True", "False"))
    editor.submit(editor.session())
    editor.expect("fs/write_text_file")
    editor.process.stdin.close()
    assert editor.process.wait(15) == 0 and main.read_text() == "debug = True\n"
