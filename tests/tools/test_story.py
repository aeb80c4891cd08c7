"""From "fix the failing test" to the answer."""

import shlex
import sys

from tests.harness.rig import say
from tests.harness.steps import answer, outputs, patch, shell
from tests.harness.tools import COMMAND, commit_all, escalated, git, write

SHOP = "def total(prices):\n    return sum(prices[1:])\n"
TEST = """\
import unittest
from shop import total

class Shop(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([1, 2, 3]), 6)
"""


def test_the_agent_fixes_a_failing_test_inside_the_sandbox_and_asks_before_it_commits(rig, client):
    write(rig.workspace, {"shop.py": SHOP, "test_shop.py": TEST})
    commit_all(rig.workspace)
    run_tests = f"{shlex.quote(sys.executable)} -B -m unittest"
    commit = "git -c user.name=agent -c user.email=agent@example.invalid commit -qam 'Count the first price'"
    rig.model.will(
        shell(run_tests),
        shell("cat shop.py"),
        patch(
            "*** Update File: shop.py",
            "@@ def total(prices):",
            "-    return sum(prices[1:])",
            "+    return sum(prices)",
        ),
        shell(commit),
        escalated(commit),
        shell(run_tests),
        say("The first price was skipped. The test passes now."),
    )
    thread = client.thread(approvalPolicy="on-request", sandbox="workspace-write")
    turn = client.begin(thread, "Fix the failing test, and commit.")
    asked = answer(client, COMMAND, decision="accept")["params"]
    assert client.finish(turn["id"])["status"] == "completed"

    failing, read, patched, denied, _, passing = (item["output"] for item in outputs(rig.model.requests[-1]))
    assert "5 != 6" in failing and read.endswith(SHOP) and "\nM shop.py\n" in patched
    assert "Read-only file system" in denied and passing.endswith("OK\n")
    assert git(rig.workspace, "log", "--format=%s").splitlines() == ["Count the first price", "Start"]
    assert client.events("turn/diff/updated")[-1]["diff"].endswith(
        " def total(prices):\n-    return sum(prices[1:])\n+    return sum(prices)\n"
    )
    assert sorted(path.name for path in rig.workspace.iterdir()) == [".git", "shop.py", "test_shop.py"]

    client.close()
    [stored] = rig.start().turns(thread)
    assert [(item["type"], item.get("status")) for item in stored["items"]] == [
        ("userMessage", None),
        ("commandExecution", "failed"),
        ("commandExecution", "completed"),
        ("fileChange", "completed"),
        ("commandExecution", "failed"),
        ("commandExecution", "completed"),
        ("commandExecution", "completed"),
        ("agentMessage", None),
    ]
    assert stored["items"][2]["commandActions"][0]["type"] == "read" and stored["items"][5]["id"] == asked["itemId"]
