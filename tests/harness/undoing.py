"""Steps for tests of undo."""

import os
import subprocess

from tests.harness.rig import call, say

LINES = "".join(f"line {n}\n" for n in range(40))


def tree(folder):
    """Every file and link below the folder, with its bytes or target and whether it runs."""
    return {
        str(path.relative_to(folder)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), os.access(path, os.X_OK))
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def sh(rig, script):
    identity = {f"GIT_{who}_{what}": "a@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    return subprocess.check_output(["bash", "-ec", script], cwd=rig.workspace, env=rig.env | identity, text=True)


def does(rig, client, thread, script):
    """A turn in which the model runs the script. Returns the turn's id."""
    rig.model.will(call("exec_command", cmd=script, login=False), say("done"))
    return client.turn(thread, "work")["id"]


def restore(client, thread, turn, **params):
    return client.ask("thread/files/restore", threadId=thread, beforeTurnId=turn, **params)


def kinds(result):
    return {file["path"]: file["kind"] for file in result["files"]}


def redo(client, thread):
    return client.ask("thread/files/redo", threadId=thread)
