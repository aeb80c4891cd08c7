"""What a terminal is shown: colour, diffs, tables and progress."""

import contextlib
import io
import os
import pty
import re
import subprocess
import sys
import threading

import pytest

from appserver.cli.terminal import formatting
from appserver.cli.terminal.screen import ERASE_LINE, Screen
from tests.harness.rig import say
from tests.harness.steps import PATCHING_MODEL, patch, shell, soon

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b1m\rover"
STYLE = r"\x1b\[[0-9;]*m"


class FakeTerminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    return FakeTerminal()


def test_a_diff_is_coloured_by_its_hunks_and_not_by_how_a_line_begins(terminal):
    Screen(terminal).diff("--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- gone\n+new\x1b[2J\n")
    assert terminal.getvalue().replace("\x1b[0m", "").splitlines() == [
        *("\x1b[1m--- a/x", "\x1b[1m+++ b/x", "\x1b[36m@@ -1 +1 @@"),
        *("\x1b[31m--- gone", "\x1b[32m+new\\x1b[2J"),
    ]


def test_a_table_lines_up_wide_characters_and_keeps_each_row_on_one_line(capsys):
    formatting.print_table(["NAME", "N", "NOTE"], [["漢字", "1", "two\nlines"], ["a", "100", ""]], right=["N"])
    assert capsys.readouterr().out.splitlines() == ["NAME    N  NOTE", "漢字    1  two lines", "a     100"]


def test_slow_work_shows_a_bar_that_is_erased_and_quick_work_shows_nothing(terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr(formatting, "PATIENCE", 60)
    with formatting.progress("Quick", 4):
        pass
    assert terminal.getvalue() == ""
    monkeypatch.setattr(formatting, "PATIENCE", 0)
    with formatting.progress("Slow", 4) as advance:
        advance()
        assert soon(lambda: "Slow " + "━" * 6 + "─" * 18 + " 1/4" in re.sub(STYLE, "", terminal.getvalue()), 30)
    assert terminal.getvalue().endswith(ERASE_LINE)


@pytest.mark.parametrize(("command", "colour"), [("exec", True), ("run", True), ("exec", False)])
def test_a_turn_is_coloured_unless_no_color_is_set_and_its_text_sends_no_escapes(rig, command, colour):
    gate = threading.Event()
    added = patch("*** Add File: new", f"+{HOSTILE}".replace("\r", ""))
    rig.model.will(shell("seq 30; printf '\\033[2J'", login=False), added, say(gate, HOSTILE))
    env = rig.env | {"TERM": "xterm"} | ({} if colour else {"NO_COLOR": "1"})
    words = [rig.binary, command, "-m", PATCHING_MODEL, *(["--yolo"] if command == "exec" else []), "go"]
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen(words, env=env, cwd=rig.workspace, stdin=theirs, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):  # How Linux ends a terminal.
            while data := screen.read(4096):
                shown += data
                if re.search(b"Thinking|Writing", shown):
                    gate.set()
    text = shown.decode().replace("\r\n", "\n")
    assert gate.is_set() and bool(re.search(STYLE, text)) == colour
    plain = re.sub(STYLE, "", text).replace("\r" + ERASE_LINE, "")
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", plain) and plain.count(r"\x9b1m\rover") == 1
    assert "$ seq 30" in plain and "  │ … 19 more lines\n" in plain and "± add new\n  │ " in plain
