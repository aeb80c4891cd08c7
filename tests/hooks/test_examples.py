"""The examples in docs/hooks.md, trusted and run as a user would."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.harness.rig import Rig, say
from tests.harness.steps import patch, prompts, shell, soon, told

PAGE = Path(__file__).parents[2] / "docs/hooks.md"


@pytest.fixture
def client(rig, monkeypatch):
    (rig.root / ".codex").symlink_to(rig.home)  # The default home, which no variable names.
    monkeypatch.setattr(Rig, "env", {name: value for name, value in rig.env.items() if name != "CODEX_HOME"})
    for name, text in re.findall(r"```\w+ (\S+)\n(.*?)```", PAGE.read_text(), re.DOTALL):
        (rig.home / name).write_text(text)
    (rig.workspace / "check.sh").write_text("true")
    subprocess.run([rig.binary, "hooks", "trust"], input=b"y\n" * 5, env=rig.env, capture_output=True, check=True)
    return rig.start()


def test_the_model_is_told_what_is_in_the_folder(rig, client):
    client.turn(client.thread(), "hi")
    assert "Files here: check.sh" in rig.model.saw()


def test_a_private_key_reaches_neither_the_model_nor_the_disk(rig, client):
    thread = client.thread()
    client.turn(thread, "use -----BEGIN OPENSSH PRIVATE KEY----- hunter2")
    client.turn(thread, "sorry")
    assert prompts(client.turns(thread)) == ["sorry"] and "hunter2" not in rig.model.saw()
    assert not [path for path in rig.home.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_a_push_is_refused(rig, client):
    rig.model.will(shell("touch ran; git push"))
    client.turn(client.thread(), "ship it")
    assert "Leave pushing to the user." in told(rig) and not (rig.workspace / "ran").exists()


def test_patches_are_logged(rig, client):
    rig.model.will(patch("*** Add File: new", "+x"))
    client.turn(client.thread(), "go")
    log = rig.workspace / "patches.log"
    assert soon(lambda: log.exists() and log.read_text().endswith("}"), rig.timeout)
    assert "*** Add File: new" in json.loads(log.read_text())["tool_input"]["command"]


def test_a_failing_check_sends_the_model_back_once(rig, client):
    (rig.workspace / "check.sh").write_text("echo two tests fail; exit 1")
    rig.model.will(say("done"), say("I could not mend them"))
    assert client.turn(client.thread(), "go")["items"][0]["text"] == "I could not mend them"
    assert len(rig.model.requests) == 2 and "two tests fail" in rig.model.saw()
