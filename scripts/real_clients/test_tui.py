"""The reference's terminal UI, attached to the server's unix socket and typed at through tmux."""

import contextlib
import subprocess
import time

from scripts.real_clients.stage import FIRST, FIRST_ANSWER, SECOND, SECOND_ANSWER
from tests.conftest import REFERENCE
from tests.support.steps import soon


class Screen:
    def __init__(self, stage):
        self.stage = stage

    def tmux(self, *words):
        return self.stage.run("tmux", "-S", self.stage.rig.root / "tmux", *words)

    def text(self):
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def wait_for(self, text):
        assert soon(lambda: text in self.text(), 60), f"no {text!r} in:\n{self.text()}"

    def enter(self, text):
        self.tmux("send-keys", "-l", text)
        self.wait_for(text)
        time.sleep(0.5)  # An Enter that follows at once is taken as part of a paste.
        self.tmux("send-keys", "Enter")


@contextlib.contextmanager
def attached(stage, front, back):
    """A new server, and a new UI on it."""
    command = [stage.rig.binary, "app-server", "--listen", f"unix://{back}"]
    server = subprocess.Popen(command, env=stage.env, cwd=stage.rig.workspace, stdin=subprocess.DEVNULL)
    screen = Screen(stage)
    try:
        assert soon(back.exists, 20)
        ui = [REFERENCE, "--no-alt-screen", "--remote", f"unix://{front}"]
        screen.tmux("new-session", "-d", "-x", "120", "-y", "50", *ui, ";", "set-option", "remain-on-exit", "on")
        screen.wait_for("scripted")
        yield screen
        (stage.tap.folder / f"{time.time_ns()}.screen").write_text(screen.text())
        screen.tmux("kill-server")
    finally:
        server.terminate()
        server.wait()
        back.unlink(missing_ok=True)


def test_tui(stage):
    rig = stage.rig
    rig.configure(tables=f'[projects."{rig.workspace}"]\ntrust_level = "trusted"')
    front, back = rig.root / "tap.sock", rig.root / "server.sock"
    stage.tap.relay(front, back)

    with attached(stage, front, back) as screen:
        screen.enter(FIRST)
        screen.wait_for(FIRST_ANSWER)
        screen.wait_for("111: 12321")

    with attached(stage, front, back) as screen:
        screen.enter("/resume")
        screen.wait_for(" ago")
        screen.tmux("send-keys", "Enter")
        screen.wait_for(FIRST_ANSWER)
        screen.enter(SECOND)
        screen.wait_for(SECOND_ANSWER)
    stage.assert_resumed()
