"""The torture of undo: kills during snapshots, restores and redos.

A turn rewrites over a hundred files, and the user then edits one of them. Whenever the kill comes, the next server must
reach the files from before the turn by a restore, and those from after it by a redo, each with the user's edit.
If the kill cut the command off, nobody can tell whose its changes are, and the restore must be forced.
"""

import random
import threading
import time
from collections import Counter

from tests.harness.rig import Client, Rig, RpcError, call, say
from tests.harness.undoing import redo, restore, tree

FILES = 150
# It removes, changes and adds files, and puts a folder in the place of a file.
SCRIPT = "rm -r d0; sed -i '1s/.*/agent {0}/' d1/* shared; cp -r d2 d3; rm swap; mkdir swap; echo {0} > swap/f"


class UndoTorture:
    """Each life ends with the files as they were before its turn."""

    def __init__(self, rig: Rig, seed: int) -> None:
        self.rig = rig
        self.chance = random.Random(seed)
        self.counts: Counter[str] = Counter()
        self.seconds: dict[str, float] = {}  # How long each step took when it was not killed.
        for number in range(FILES):
            (folder := rig.workspace / f"d{number % 3}").mkdir(exist_ok=True)
            (folder / str(number)).write_text(f"file {number}\n" * 20)
        (rig.workspace / "swap").write_text("a file\n")
        (rig.workspace / "shared").write_text("line\n" * 10)
        self.script = ""
        rig.model.default, rig.model.keep_requests = self.reply, False
        self.client = rig.start()

    def reply(self, body: bytes):
        return say("done") if b"function_call_output" in body else call("exec_command", cmd=self.script, login=False)

    def live(self, number: int, victim: str | None) -> None:
        before, thread = tree(self.rig.workspace), self.client.thread()
        self.script = SCRIPT.format(number)
        turn = self.client.begin(thread, "go")["id"]
        self.step("a turn", victim, before, lambda client: client.finish(turn))
        if victim != "a turn":
            with open(self.rig.workspace / "shared", "a") as shared:
                shared.write(f"user {number}\n")
            before["shared"] = (before["shared"][0] + f"user {number}\n".encode(), False)
        after = tree(self.rig.workspace)

        if victim == "a turn" and restore(self.client, thread, turn, dryRun=True)["conflicts"]:
            self.expect(after, "a restore that conflicts", lambda client: restore(client, thread, turn))
            self.expect(before, "a forced restore", lambda client: restore(client, thread, turn, force=True))
            self.expect(after, "its redo", lambda client: redo(client, thread))
            self.expect(before, "the last restore", lambda client: restore(client, thread, turn, force=True))
            return

        self.step("a restore", victim, after, lambda client: restore(client, thread, turn))
        if victim == "a restore" and self.chance.random() < 0.5:
            self.expect(after, "a redo after a killed restore", lambda client: redo_if_any(client, thread))
        self.expect(before, "a restore", lambda client: restore(client, thread, turn))
        if before == after:  # The kill came before the command.
            return
        self.step("a redo", victim, before, lambda client: redo(client, thread))
        if victim != "a redo" or self.chance.random() < 0.5:
            self.expect(after, "a redo", lambda client: redo_if_any(client, thread))
        self.expect(before, "the last restore", lambda client: restore(client, thread, turn))
        if self.chance.random() < 0.3:
            self.client.ask("thread/delete", threadId=thread)

    def step(self, name: str, victim: str | None, files: dict, action) -> None:
        """`files` are as it finds them."""
        if name != victim:
            began = time.monotonic()
            action(self.client)
            self.seconds[name] = min(time.monotonic() - began, 1)
            return
        killer = threading.Timer(self.chance.uniform(0, self.seconds[name]), self.client.process.kill)
        killer.start()
        moment = "after"
        try:
            action(self.client)
        except (EOFError, BrokenPipeError):
            moment = "during"
        killer.join()
        self.client.close()
        self.rig.clients.clear()
        self.client = self.rig.start()
        written = "with" if tree(self.rig.workspace) != files else "before any"
        self.counts[f"kills {moment} {name}" + (f", {written} files written" if moment == "during" else "")] += 1

    def expect(self, wanted: dict, name: str, action) -> None:
        result = action(self.client)
        found = tree(self.rig.workspace)
        wrong = sorted(path for path in found.keys() | wanted.keys() if found.get(path) != wanted.get(path))
        if wrong:
            raise FilesLost(f"after {name}, these are wrong: {wrong[:10]}; its conflicts: {result.get('conflicts')}")


class FilesLost(Exception):
    """A restore or a redo did not give the files that it must."""


def redo_if_any(client: Client, thread: str) -> dict:
    """A kill may have come before the restore began, or after the redo ended."""
    try:
        return redo(client, thread)
    except RpcError as error:
        if "nothing to redo" not in error.message:
            raise
        return {}


def torture_undo(rig: Rig, kills: int, seed: int) -> Counter[str]:
    """Raises FilesLost. Returns where the kills came."""
    run = UndoTorture(rig, seed)
    run.live(0, None)
    for number in range(1, kills + 1):
        run.live(number, run.chance.choice(["a turn", "a restore", "a redo"]))
    if "Traceback" in (log := (rig.root / "stderr.log").read_text(errors="replace")):
        raise FilesLost(log)
    return run.counts
