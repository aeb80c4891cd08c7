"""Random edits by the agent and the user, with restores and redos between them. Every line written is unique."""

import itertools
import random

import pytest

from tests.harness.rig import RpcError
from tests.harness.undoing import does, redo, restore, sh, tree

PATHS = ["a", "b", "c", "d/e", "d/f", "g", "g/h"]


def script(dice, who, numbers):
    """A few edits as one command. Those that cannot work, such as to a file that is a folder, do nothing."""
    edits = []
    for _ in range(dice.randint(1, 2)):
        path, other, line, place = *dice.sample(PATHS, 2), f"{who} {next(numbers)}", dice.randint(1, 30)
        choices = {
            f"sed -i '{place}a {line}' {path}": 6,
            f"sed -i '{place}c {line}' {path}": 3,
            f"mkdir -p $(dirname {path}); echo {line} >> {path}": 3,
            f"rm -r {path}": 1,
            f"mv -T {path} {other}": 0.5,
            f"chmod +x {path}": 0.5,
        }
        edits += dice.choices(list(choices), list(choices.values()))
    return f"({'; '.join(edits)}) 2>/dev/null || true"


def lines_by(who, files):
    return {line for data, _ in files.values() for line in data.decode().splitlines() if line.startswith(who)}


@pytest.mark.parametrize("seed", range(2))
def test_no_line_that_the_user_wrote_is_lost_and_a_redo_is_exact(rig, client, seed):
    dice, numbers, thread = random.Random(seed), itertools.count(), client.thread()
    sh(rig, 'mkdir d; for f in a b c d/e g; do seq -f "first $f %g" 30 > $f; done')
    turns = []  # Each with the files as they were before it.
    untouched_since = 0  # The first turn after which only the agent has written.
    for _ in range(40):
        files = tree(rig.workspace)
        action = dice.choices(["agent", "user", "restore", "force", "redo"], [5, 3, 3, 1, 1])[0] if turns else "agent"
        if action == "agent":
            turns.append((does(rig, client, thread, script(dice, "agent", numbers)), files))
            continue
        if action == "user":
            sh(rig, script(dice, "user", numbers))
        elif action == "redo":
            try:
                result = redo(client, thread)
            except RpcError as error:
                assert "nothing to redo" in error.message
                continue
            # It may repeat what the agent did to the user's lines, but those are in a snapshot, and no others go.
            known = set().union(*(lines_by("user", before) for _, before in turns))
            assert lines_by("user", files) - known <= lines_by("user", tree(rig.workspace))
            assert result["applied"] or tree(rig.workspace) == files
        else:
            position = dice.randrange(max(0, len(turns) - 4), len(turns))
            result = restore(client, thread, turns[position][0], force=action == "force")
            now = tree(rig.workspace)
            assert result["applied"] or (result["conflicts"] and now == files)
            if position >= untouched_since:
                assert now == turns[position][1]
            if not result["conflicts"]:
                assert lines_by("user", files) <= lines_by("user", now)
            if now != files and (result["conflicts"] or dice.random() < 0.3):
                assert redo(client, thread)["applied"] and tree(rig.workspace) == files
        if tree(rig.workspace) != files:
            untouched_since = len(turns)
