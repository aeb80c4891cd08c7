"""Steps for tests of the agent's tools."""

import re
import shlex
import subprocess
import sys

from tests.harness.rig import Rig, call, say
from tests.harness.steps import answer, shell, told

COMMAND = "item/commandExecution/requestApproval"
FILES = "item/fileChange/requestApproval"
ELICIT = "mcpServer/elicitation/request"
DELTA = "item/commandExecution/outputDelta"
CAUTIOUS = {"approvalPolicy": "on-request", "sandbox": "read-only"}


def granular(**allowed):
    return {"granular": {"sandbox_approval": False, "rules": False, "mcp_elicitations": False} | allowed}


def escalated(cmd, **arguments):
    return shell(cmd, sandbox_permissions="require_escalated", justification="May I?", **arguments)


def python(code):
    return shlex.join([sys.executable, "-Sc", code])


def perform(rig, client, thread, reply, *decisions, method=COMMAND, **params):
    """Runs a turn of one tool call, answering each request for approval. Returns what the model was told."""
    before = len(client.events(method))
    rig.model.will(reply, say("ok"))
    turn = client.begin(thread, "go", **params)
    for decision in decisions:
        answer(client, method, decision=decision)
    assert client.finish(turn["id"])["status"] == "completed"
    assert len(client.events(method)) == before + len(decisions)
    return told(rig)


def session_id(output):
    return int(re.search(r"Process running with session ID (\d+)", output)[1])


def type_in(session, chars, **arguments):
    return call("write_stdin", session_id=session, chars=chars, **arguments)


def printed(client, text):
    """Waits until a command has printed this."""
    while text not in "".join(delta["delta"] for delta in client.events(DELTA)):
        client.expect(DELTA)


def with_env(rig, monkeypatch, **variables):
    """For servers that are started from now on."""
    monkeypatch.setattr(Rig, "env", rig.env | variables)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def git(folder, *arguments, stdin=None):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
    env = {"PATH": "/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(command, cwd=folder, env=env, input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def commit_all(folder):
    for arguments in (["init"], ["add", "."], ["commit", "--allow-empty", "-m", "Start"]):
        git(folder, *arguments)
