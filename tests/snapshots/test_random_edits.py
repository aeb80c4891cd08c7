"""Random work by the agent and the user, with restores and redos between. Every line written is unique.

The user also writes during turns and runs git, both sides move things into and out of ignored folders, and the server
is killed. No unforced restore may remove a line that the user wrote while no tool ran.
"""

import itertools
import random

import pytest

from tests.harness.rig import RpcError
from tests.harness.steps import shell
from tests.harness.undoing import in_turn, redo, restore, sh, still_talking, tree

COVERED = ["a", "b", "c", "d/e", "d/f", "g", "g/h"]
MOVABLE = [*COVERED, "d", "data", "data/x", "data/y", "out/z", "out/d", "sets"]
GIT = ["add -A", "commit -qam work", "stash -q", "stash -qu", "stash pop -q", "checkout -q -- .", "reset -q HEAD~"]
ACTIONS = {"agent": 5, "killed": 0.7, "user": 2, "git": 1.5, "restore": 3.5, "force": 1, "skip": 0.5, "redo": 1}


class Story:
    def __init__(self, rig, seed):
        self.rig = rig
        self.dice = random.Random(seed)
        self.numbers = itertools.count()
        self.client = rig.start()
        self.thread = self.client.thread()
        self.turns = []  # Each with the files as they were before it.
        self.seen_by_tools = set()  # The lines that were there when some command began.
        self.exact_since = 0  # The first turn after which only the agent has written, and only what is covered.
        sh(rig, "git init -q; printf 'data/\\nout/\\n' > .gitignore; mkdir d data out")
        sh(rig, 'for f in a b c d/e g data/x; do seq -f "user $f %g" 30 > $f; done; git add .; git commit -qm start')

    def files(self):
        return {path: file for path, file in tree(self.rig.workspace).items() if not path.startswith(".git/")}

    def script(self, who):
        """A few edits as one command. Those that cannot work, such as to a file that is a folder, do nothing."""
        edits = []
        for _ in range(self.dice.randint(1, 2)):
            path, other = self.dice.sample(COVERED, 2)
            source, target = self.dice.sample(MOVABLE, 2)
            line, place = f"{who} {next(self.numbers)}", self.dice.randint(1, 30)
            choices = {
                f"sed -i '{place}a {line}' {path}": 6,
                f"sed -i '{place}c {line}' {path}": 3,
                f"mkdir -p $(dirname {path}); echo {line} >> {path}": 3,
                f"echo {line} >> {source}": 2 * (who == "user"),
                f"rm -r {path}": 1,
                f"mv -T {path} {other}": 0.5,
                f"mv -nT {source} {target}": 7,
                f"chmod +x {path}": 0.5,
            }
            edits += self.dice.choices(list(choices), list(choices.values()))
        return f"({'; '.join(edits)}) 2>/dev/null || true"

    def user(self, during_turn=False):
        sh(self.rig, self.script("user"))
        self.exact_since = len(self.turns) + during_turn

    def git(self):
        sh(self.rig, f"git {self.dice.choice(GIT)} >/dev/null 2>&1 || true")
        self.exact_since = len(self.turns)

    def agent(self, killed=False):
        def command():
            if self.dice.random() < 0.3:
                self.user(during_turn=True)
            if "mv -nT" in (script := self.script("agent")):
                self.exact_since = len(self.turns) + 1
            self.seen_by_tools |= users_lines(self.files())
            return shell(script, login=False)

        files, commands = self.files(), [command] * self.dice.randint(1, 2)
        if killed and self.dice.random() < 0.6:
            in_turn(self.rig, *commands, shell(f"{self.script('agent')}; kill -9 {self.client.process.pid}"))
            turn = self.client.begin(self.thread, "go")["id"]
            self.client.process.wait(60)
            self.user(during_turn=True)
        else:
            turn, gate = still_talking(self.rig, self.client, self.thread, *commands)
            if self.dice.random() < 0.3:
                self.user(during_turn=True)
            if killed:
                self.client.kill()
            gate.set()
        if killed:
            self.client = self.rig.start()
            self.client.ask("thread/resume", threadId=self.thread)
        else:
            self.client.finish(turn)
        self.turns.append((turn, files))

    def killed(self):
        self.agent(killed=True)

    def restore(self, **choice):
        files, position = self.files(), self.dice.randrange(max(0, len(self.turns) - 3), len(self.turns))
        result = restore(self.client, self.thread, self.turns[position][0], **choice)
        now = self.files()
        assert result["applied"] or (result["conflicts"] and now == files)
        if position >= self.exact_since:
            assert now == self.turns[position][1]
        if not (choice.get("force") and result["conflicts"]):
            assert users_lines(files) <= users_lines(now)
        if now != files and (result["conflicts"] or self.dice.random() < 0.3):
            assert redo(self.client, self.thread)["applied"] and self.files() == files
        if self.files() != files:
            self.exact_since = len(self.turns)

    def force(self):
        self.restore(force=True)

    def skip(self):
        self.restore(skipConflicts=True)

    def redo(self):
        files = self.files()
        try:
            result = redo(self.client, self.thread)
        except RpcError as error:
            assert "nothing to redo" in error.message
            return
        # It may repeat what the agent did to the user's lines, but those are in a snapshot, and no others go.
        assert users_lines(files) - self.seen_by_tools <= users_lines(self.files())
        assert result["applied"] or self.files() == files
        self.exact_since = len(self.turns)


def users_lines(files):
    return {line for data, _ in files.values() for line in data.decode().splitlines() if line.startswith("user")}


@pytest.mark.parametrize("seed", range(2))
def test_no_line_that_the_user_wrote_is_lost_and_a_redo_is_exact(rig, seed):
    story = Story(rig, seed)
    for action in ["agent", *story.dice.choices(list(ACTIONS), list(ACTIONS.values()), k=45)]:
        getattr(story, action)()
