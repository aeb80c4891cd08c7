"""A conversation in a real terminal: a tmux of the test's own."""

import contextlib
import itertools
import shlex
import subprocess

from tests.harness.steps import soon

_numbers = itertools.count()


class Terminal:
    def __init__(self, rig, words, columns=120, rows=50, **env):
        self._rig, self._env = rig, rig.env | env
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", str(rig.root / f"tmux{next(_numbers)}")]
        self.do(
            "new",
            "-d",
            "-x",
            str(columns),
            "-y",
            str(rows),
            f"read; {shlex.join([rig.binary, *words])}; echo ENDED-WITH-$?; sleep 600",
        )
        self.written = rig.root / f"written{next(_numbers)}"
        self.do("pipe-pane", f"cat > {self.written}")
        self.press("Enter")

    def do(self, *words):
        return subprocess.check_output(
            [*self._tmux, *words], env=self._env | {"SHELL": "/bin/bash"}, cwd=self._rig.workspace, text=True
        )

    def text(self, *flags):
        """The window and its scrollback."""
        return self.do("capture-pane", "-p", "-S", "-2000", *flags).rstrip()

    def shows(self, *phrases):
        assert soon(lambda: all(phrase in self.text() for phrase in phrases), 30), self.text()
        return self.text()

    def ends_with(self, phrase):
        assert soon(lambda: phrase in self.text().rpartition("─\n")[2], 30), self.text()

    def is_idle(self):
        assert soon(lambda: "Ctrl-C stops" not in self.text() and "Working" not in self.text(), 30), self.text()

    def press(self, *keys):
        self.do("send", *keys)

    def write(self, text):
        self.do("send", "-l", text)

    def type(self, line):
        self.write(line)
        self.press("Enter")

    def paste(self, text):
        self.do("set-buffer", text)
        self.do("paste-buffer", "-p")

    def close(self):
        self.do("kill-server")


def trust(rig, top="", tables=""):
    rig.configure(top=top, tables=f'[projects."{rig.workspace}"]\ntrust_level = "trusted"\n{tables}')


@contextlib.contextmanager
def terminals(rig):
    """A function that starts `appserver` in a trusted project, and by default waits for its status line."""
    trust(rig)
    with contextlib.ExitStack() as stack:

        def start(*words, ready="context ", **options):
            screen = stack.enter_context(contextlib.closing(Terminal(rig, words, **options)))
            screen.shows(ready)
            return screen

        yield start
