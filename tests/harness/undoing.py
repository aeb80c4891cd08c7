"""Steps for tests of undo."""

import os
import subprocess
import threading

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


def redo(client, thread, **params):
    return client.ask("thread/files/redo", threadId=thread, **params)


def in_turn(rig, *replies):
    """Like `rig.model.will`, but a function among the replies is called when its request comes."""
    waiting = iter(replies)
    rig.model.default = lambda body: reply() if callable(reply := next(waiting, say("done"))) else reply


def still_talking(rig, client, thread, *replies):
    """A turn whose tools have ended. The model talks on until the gate opens. Returns the turn's id and the gate."""
    asked, gate = threading.Event(), threading.Event()
    in_turn(rig, *replies, lambda: asked.set() or say("So,", gate, " done."))
    turn = client.begin(thread, "go")["id"]
    assert asked.wait(30)
    return turn, gate


def cli(rig, *words):
    pipes = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
    return subprocess.run([rig.binary, *map(str, words)], cwd=rig.workspace, env=rig.env, **pipes)


def fill(rig, count):
    """With 1,000 files or more, the folder is watched."""
    for number in range(count):
        (folder := rig.workspace / "src" / f"part{number % 30}").mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}").write_text(f"{number}\n")
