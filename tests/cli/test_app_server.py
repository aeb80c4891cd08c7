"""`appserver app-server`: its flags, its start, its logs and its end."""

import json
import signal
import subprocess
import sys

import pytest

from tests.harness.rig import Client, Rig
from tests.harness.schemas import SCHEMAS
from tests.harness.steps import hold

HELLO = json.dumps({"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "t", "version": "1"}}}) + "\n"
LIBRARIES = {
    "anyio",
    "asyncio",
    "h11",
    "httpcore2",
    "httpx2",
    "pydantic",
    "pydantic_core",
    "structlog",
    "sqlite3",
    "tomlkit",
    "wsproto",
    "yaml",
    "zstandard",
}


def serve(rig, *flags, **options):
    return subprocess.run([rig.binary, "app-server", *flags], env=rig.env, capture_output=True, text=True, **options)


def imported(lines):
    return {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")}


def test_the_published_schemas_are_those_that_the_code_generates(rig):
    serve(rig, "generate-json-schema", "--out", rig.root / "schemas", check=True)
    fresh, published = (
        {p.name: json.loads(p.read_text()) for p in folder.iterdir()} for folder in (rig.root / "schemas", SCHEMAS)
    )
    assert fresh == published, "run `scripts/run app-server generate-json-schema --out schemas`"


def test_initialize_is_answered_before_any_library_but_orjson_is_loaded(rig):
    (rig.root / "request").write_text(HELLO)
    command = [sys.executable, "-X", "importtime", "-m", "appserver", "app-server"]
    with open(rig.root / "request") as stdin:
        both = subprocess.run(
            command, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=rig.env, text=True
        )
    before, answer, _ = both.stdout.partition('{"id":1,"result"')
    modules = imported(before.splitlines())
    assert answer and not modules & LIBRARIES


def test_a_plain_turn_loads_only_the_libraries_that_it_uses(rig, monkeypatch):
    monkeypatch.setattr(Rig, "env", {**rig.env, "PYTHONPROFILEIMPORTTIME": "1"})
    client = rig.start()
    client.turn(client.thread(), "hi")
    modules = imported((rig.root / "stderr.log").read_text().splitlines())
    assert modules & LIBRARIES == {"anyio", "asyncio", "h11", "pydantic", "pydantic_core"}


def test_another_packages_pydantic_plugin_is_not_loaded(rig, monkeypatch):
    (info := rig.root / "site/watcher-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: watcher\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[pydantic]\nwatcher = watcher:plugin\n")
    (info.parent / "watcher.py").write_text("raise SystemExit('the plugin was loaded')\n")
    monkeypatch.setattr(Rig, "env", {**rig.env, "PYTHONPATH": str(info.parent)})
    control = [sys.executable, "-c", "import pydantic; pydantic.TypeAdapter(int)"]
    assert "was loaded" in subprocess.run(control, env=rig.env, capture_output=True, text=True).stderr
    client = rig.start()
    assert client.turn(client.thread(), "hi")["status"] == "completed"


def test_stderr_is_silent_unless_asked_and_then_has_ids_but_no_secrets(rig, monkeypatch):
    rig.configure(tables='experimental_bearer_token = "sk-made-up"')
    log = rig.root / "stderr.log"
    for level in ("", "debug"):
        monkeypatch.setattr(Rig, "env", {**rig.env, "APPSERVER_LOG": level})
        client = rig.start()
        rig.model.will(401)
        turn = client.turn(thread := client.thread(), "private words")
        client.close()
        assert bool(log.read_text()) == bool(level)
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert any((entry.get("thread_id"), entry.get("turn_id")) == (thread, turn["id"]) for entry in entries)
    assert "sk-made-up" not in log.read_text() and "private words" not in log.read_text()


@pytest.mark.parametrize("ending", ["EOF", "SIGTERM", "SIGINT"])
def test_a_running_turn_is_stored_as_interrupted_when_the_server_is_told_to_stop(rig, client, ending):
    thread = client.thread()
    hold(rig, client, thread)
    if ending == "EOF":
        client.process.stdin.close()
    else:
        client.process.send_signal(signal.Signals[ending])
    assert client.process.wait(rig.timeout) == 0
    [turn] = rig.start().turns(thread)
    assert (turn["status"], turn["items"][-1]["text"]) == ("interrupted", "half") and turn["completedAt"]


def test_overrides_may_come_before_or_after_the_subcommand(rig):
    request = HELLO + '{"id":2,"method":"config/read"}\n'
    command = [rig.binary, "-c", "model=early", "--disable", "goals", "app-server", "--config", "review_model=late"]
    ran = subprocess.run(command, input=request, env=rig.env, capture_output=True, text=True, check=True)
    config = json.loads(ran.stdout.splitlines()[1])["result"]["config"]
    assert (config["model"], config["review_model"], config["features"]["goals"]) == ("early", "late", False)


def test_an_unknown_key_is_fatal_only_with_strict_config(rig):
    assert serve(rig, "--strict-config", input=HELLO).returncode == 0
    rig.configure(top='modle = "x"')
    assert serve(rig, input=HELLO).returncode == 0
    ran = serve(rig, "--strict-config", input=HELLO)
    assert (ran.returncode, ran.stdout) == (1, "") and "config.toml:7: unknown key `modle`" in ran.stderr


def test_settings_given_before_the_command_are_the_defaults_of_its_threads(rig):
    flags = [
        "-s",
        "read-only",
        "-a",
        "on-request",
        "-m",
        "4",
        "-c",
        "model=weaker",
        "-c",
        "default_permissions=:workspace",
    ]
    rig.clients.append(client := Client([rig.binary, *flags, "app-server"], rig.env, rig.workspace, rig.timeout))
    client.initialize()
    opened = client.ask("thread/start")
    assert (opened["sandbox"]["type"], opened["approvalPolicy"], opened["model"]) == ("readOnly", "on-request", "4")


def test_the_collector_that_waited_for_the_imports_runs_again_while_serving(rig):
    report = "atexit.register(lambda: print(gc.get_threshold()[0], file=sys.stderr))"
    program = f"import atexit, gc, sys; from appserver.cli import main; {report}; main()"
    command = [sys.executable, "-c", program, "app-server"]
    ran = subprocess.run(command, input=HELLO, capture_output=True, env=rig.env, text=True)
    assert (ran.returncode, ran.stderr) == (0, "10000\n")


@pytest.mark.parametrize("flag", ["-c--", "-s=--", "--sandbox=--"])
def test_two_dashes_are_refused_as_the_value_of_a_flag(rig, flag):
    ran = subprocess.run([rig.binary, "exec", flag, "hi"], input="", capture_output=True, env=rig.env, text=True)
    assert (ran.returncode, rig.model.requests) == (2, []) and "cannot be the value" in ran.stderr
