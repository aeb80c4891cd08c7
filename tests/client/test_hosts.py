"""The hosts in examples/, run as programs on the scripted provider."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tests.harness.steps import soon

EXAMPLES = Path(__file__).parents[2] / "examples"
CONFIG = """
model_provider = "script"
[model_providers.script]
wire_api = "scripted"
script = "replies.jsonl"
"""


def script(rig, *replies):
    (rig.home / "config.toml").write_text(CONFIG)
    (rig.home / "replies.jsonl").write_text("\n".join(map(json.dumps, replies)))


def calling(name, **arguments):
    return {"calls": [{"name": name, "arguments": arguments}]}


def command(name, *arguments):
    return [sys.executable, "-W", "error", EXAMPLES / name, *arguments]


def run(rig, name, *arguments, stdin=""):
    options = {"env": rig.env, "cwd": rig.workspace, "capture_output": True, "text": True, "timeout": 60}
    return subprocess.run(command(name, *arguments), input=stdin, **options)


def stored(rig):
    return "".join(path.read_text() for path in rig.home.glob("sessions/**/*.jsonl"))


def test_the_reviewer_reads_the_diff_and_prints_typed_findings(rig):
    commit = "git init -q; echo 'n = 1' >a.py; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a"
    subprocess.run(f"{commit}; echo 'n = 1 / 0' >a.py", shell=True, check=True, cwd=rig.workspace, env=rig.env)
    finding = {"path": "a.py", "line": 1, "severity": "serious", "problem": "It divides by zero."}
    script(rig, calling("changes"), {"text": "Looks bad."}, {"text": json.dumps({"findings": [finding]})})
    done = run(rig, "review.py")
    assert (done.returncode, done.stdout) == (1, "a.py:1: serious: It divides by zero.\n"), done
    assert done.stderr.endswith("tokens, price unknown\n") and "+n = 1 / 0" in stored(rig)


def test_the_queue_is_killed_and_goes_on_with_no_job_done_twice_and_no_approval_lost(rig):
    def work(job, line, **more):
        return {"when": job} | calling("exec_command", cmd=line, login=False, yield_time_ms=30_000, **more)

    script(
        rig,
        *(work("one", "echo one >>done"), {"when": "one", "text": "first"}),
        *(work("two", "echo two >>done; sleep 30"), {"when": "two", "text": "second"}),
        work("three", "echo three >>done", sandbox_permissions="require_escalated", justification="Why not?"),
        {"when": "three", "text": "third"},
    )
    jobs, log = rig.root / "jobs", rig.workspace / "done"
    jobs.write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\n\r\nthree\r\n")
    log.touch()
    with subprocess.Popen(command("jobs.py", jobs), env=rig.env, cwd=rig.workspace, stdout=subprocess.DEVNULL) as host:
        try:
            assert soon(lambda: len(log.read_text().split()) == 2 and "appserver_request" in stored(rig), 60)
        finally:
            host.kill()
    assert "echo three" in run(rig, "jobs.py", stdin="y\n").stdout
    for _ in range(2):
        done = run(rig, "jobs.py", jobs)
        assert (done.returncode, done.stderr) == (0, "")
        assert sorted(done.stdout.splitlines()) == ["1: first", "2: second", "4: third"]
        assert sorted(log.read_text().split()) == ["one", "three", "two"]


def test_the_bridge_mirrors_resumes_and_seeds_a_fresh_thread(rig):
    chat = rig.root / "chat"
    script(rig, {"text": "Hello, Ada."}, {"text": "You are Ada."})
    assert run(rig, "chat.py", chat, stdin="I am Ada.\n\n").stdout == "Hello, Ada.\n"
    assert run(rig, "chat.py", chat, stdin="Who am I?\n").stdout == "You are Ada.\n"
    shutil.rmtree(rig.home)
    rig.home.mkdir()
    script(rig, {"text": "Still Ada."})
    assert run(rig, "chat.py", chat, stdin="And now?\n").stdout == "Still Ada.\n"
    assert "user: I am Ada.\\n\\nassistant: Hello, Ada." in stored(rig)
    entries = [json.loads(line) for line in (chat / "transcript.jsonl").read_text().splitlines()[1:]]
    said = ["I am Ada.", "Hello, Ada.", "Who am I?", "You are Ada.", "And now?", "Still Ada."]
    assert [entry["message"]["content"] for entry in entries] == said
