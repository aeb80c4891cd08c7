"""What every run shares: two tasks, the model that carries them out, and the checks on what the server was asked."""

import json
import re
import subprocess
import threading
from pathlib import Path

from scripts.real_clients.tap import Tap
from tests.harness.rig import say
from tests.harness.steps import outputs, shell

HERE = Path(__file__).parent
CACHE = HERE.parent.parent / ".cache" / "clients"

# Only a shell turns the command into the figure, so an answer shows that the command ran and the model was told.
FIRST, FIRST_ANSWER = "Please square 111", "The square is 12321"
SECOND, SECOND_ANSWER = "Please square 222", "The square is 49284"
ENDLESS, BEGINNING = "Please talk on and on", "Once upon a time"


def reply(body):
    """By content, not by order, because clients make model requests of their own, such as for a title."""
    request = json.loads(body)
    if request.get("text", {}).get("format"):
        return say('{"title": "Squares"}')
    if ENDLESS in json.dumps(request["input"][-1]):
        return say(f"{BEGINNING}\n\n", threading.Event())
    prompts = " ".join(json.dumps(item) for item in request["input"] if item.get("role") == "user")
    if not (asked := re.findall(r"Please square (\d+)", prompts)):
        return say("ok")
    if told := re.search(rf"square of {asked[-1]}: (\d+)", json.dumps(outputs(request))):
        return say("The square ", f"is {told[1]}")
    *_, before, last = request["input"]
    if last in outputs(request) and "square of" in json.dumps(before):  # Running it again would never end.
        return say(f"The command failed: {last['output']}")
    return shell(f'echo "square of {asked[-1]}: $(({asked[-1]} * {asked[-1]}))"')


class Stage:
    def __init__(self, rig, name):
        self.rig = rig
        self.installed = CACHE / name
        self.tap = Tap(CACHE / "traffic" / name)
        self.server = self.tap.executable(rig.binary, rig.root / "bin" / "codex")
        (rig.root / "tmp").mkdir()
        self.env = rig.env | {"TMPDIR": str(rig.root / "tmp")}
        rig.model.default = reply

    def run(self, *command, **env):
        """One life of a client, and so of its server. Returns its stdout, and keeps its stderr with the traffic."""
        done = subprocess.run(
            command,
            env=self.env | env,
            cwd=self.rig.workspace,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        with open(self.tap.folder / "client.stderr", "a") as log:
            log.write(done.stderr)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return done.stdout

    def assert_resumed(self):
        """A second server took up the first one's thread, and gave the model the first command's output again."""
        *earlier, last = [
            conversation for conversation in self.tap.conversations() if conversation.results("turn/start")
        ]
        started = {result["thread"]["id"] for before in earlier for result in before.results("thread/start")}
        assert started & {result["thread"]["id"] for result in last.results("thread/resume")}
        told = [json.dumps(outputs(request)) for request in self.rig.model.requests]
        assert any("111: 12321" in text and "222: 49284" in text for text in told)
