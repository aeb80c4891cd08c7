"""The reference's terminal UI, attached to the server's unix socket and typed at through tmux."""

import contextlib
import subprocess
import time

from scripts.real_clients.stage import BEGINNING, ENDLESS, FIRST, FIRST_ANSWER, SECOND, SECOND_ANSWER
from tests.conftest import REFERENCE
from tests.harness.steps import soon


class Screen:
    def __init__(self, stage):
        self.stage = stage

    def tmux(self, *words):
        return self.stage.run("tmux", "-S", self.stage.rig.root / "tmux", *words)

    def text(self):
        return self.tmux("capture-pane", "-p", "-J", "-S", "-")

    def wait_for(self, text, times=1):
        assert soon(lambda: self.text().count(text) >= times, 60), f"no {text!r} in:\n{self.text()}"

    def enter(self, text):
        self.tmux("send-keys", "-l", text)
        self.wait_for(text)
        time.sleep(0.5)  # An Enter that follows at once is taken as part of a paste.
        self.press("Enter")

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def ask(self, prompt, answer):
        """Some commands are refused until the turn is over, which its last line shows."""
        self.enter(prompt)
        self.wait_for(answer)
        assert soon(lambda: "Worked for" in self.text().rpartition(answer)[2], 60), self.text()


@contextlib.contextmanager
def attached(stage):
    """A new server, and a new UI on it."""
    front, back = stage.rig.root / "tap.sock", stage.rig.root / "server.sock"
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
    stage.tap.relay(rig.root / "tap.sock", rig.root / "server.sock")

    with attached(stage) as screen:
        screen.ask(FIRST, FIRST_ANSWER)
        screen.wait_for("111: 12321")

    with attached(stage) as screen:
        screen.enter("/resume")
        screen.wait_for(" ago")
        screen.press("Enter")
        screen.wait_for(FIRST_ANSWER)
        screen.ask(SECOND, SECOND_ANSWER)
        stage.assert_resumed()
        screen.press("!")
        screen.enter("echo $((6 * 7)) by hand")
        screen.wait_for("42 by hand")
        steer_and_interrupt(stage, screen)
        fork_and_compact(stage, screen)
        change_model(stage, screen)


def steer_and_interrupt(stage, screen):
    screen.enter(ENDLESS)
    screen.wait_for(BEGINNING)
    screen.ask("Please square 333", "The square is 110889")
    assert stage.tap.conversations()[-1].results("turn/steer")
    screen.enter(ENDLESS)
    screen.wait_for(BEGINNING, times=2)
    screen.press("Escape")
    screen.wait_for("Conversation interrupted")


def fork_and_compact(stage, screen):
    screen.enter("/fork")
    screen.wait_for("Fork created")
    screen.ask("Please square 444", "The square is 197136")
    [forked] = stage.tap.conversations()[-1].results("thread/fork")
    request = stage.rig.model.requests[-1]
    assert request["client_metadata"]["thread_id"] == forked["thread"]["id"] and "111: 12321" in str(request)
    screen.ask("/compact", "Context compacted")


def change_model(stage, screen):
    screen.enter("/model")
    screen.wait_for("Select Model")
    screen.press("2")
    screen.wait_for("Select Reasoning Level")
    screen.press("Enter")
    screen.wait_for("Model changed to")
    screen.ask("Please square 555", "The square is 308025")
    request = stage.rig.model.requests[-1]
    assert request["model"].startswith("gpt-") and request["model"] in (stage.rig.home / "config.toml").read_text()
    assert "111: 12321" not in str(request), "the compaction has replaced it"
