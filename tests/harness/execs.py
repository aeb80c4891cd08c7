"""Running `exec` as a script would, and reading what it prints."""

import contextlib
import fcntl
import json
import struct
import subprocess
import termios


@contextlib.contextmanager
def in_repository(rig):
    """The rig, with a Git repository for a workspace. Ends whatever `spawn` left running."""
    git(rig, "init", "-b", "main")
    rig.spawned = []
    yield rig
    for process in rig.spawned:
        process.kill()
        process.wait()


def git(rig, *words):
    author = ["-c", "user.name=Rig", "-c", "user.email=rig@example.invalid"]
    subprocess.run(["git", *author, *words], cwd=rig.workspace, env=rig.env, check=True, capture_output=True)


def spawn(rig, *words, stdin=subprocess.PIPE, cwd=None, before=(), env=None):
    argv = [rig.binary, *before, "exec", *map(str, words)]
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    rig.spawned.append(subprocess.Popen(argv, cwd=cwd or rig.workspace, env={**rig.env, **(env or {})}, **pipes))
    return rig.spawned[-1]


def finish(process, piped=None):
    streams = process.communicate(piped, timeout=30)
    return subprocess.CompletedProcess(process.args, process.returncode, *streams)


def run(rig, *words, piped="", status=0, **options):
    ran = finish(spawn(rig, *words, **options), piped)
    assert ran.returncode == status, ran.stderr
    return ran


def refuse(rig, *words, status=1, **options):
    """Runs a command that must fail before it asks the model. Returns its stderr."""
    asked = len(rig.model.requests)
    ran = run(rig, *words, status=status, **options)
    assert ran.stdout == "" and ran.stderr.strip() and "Traceback" not in ran.stderr
    assert len(rig.model.requests) == asked
    return ran.stderr


def events(ran):
    """Every line of stdout, less the warnings."""
    parsed = [json.loads(line) for line in ran.stdout.splitlines()]
    return [event for event in parsed if event.get("item", {}).get("type") != "error"]


def shown(ran, kind, stage="completed"):
    return [e["item"] for e in events(ran) if e["type"] == f"item.{stage}" and e["item"]["type"] == kind]


def thread_of(ran):
    return events(ran)[0]["thread_id"]


def prompt(rig):
    return rig.model.requests[-1]["input"][-1]["content"][-1]["text"]


def unread(pipe):
    """The bytes that wait in it."""
    return struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]
