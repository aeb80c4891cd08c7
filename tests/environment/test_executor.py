"""`appserver exec-server`, as the reference's server speaks to it."""

import base64
import subprocess

import pytest

from appserver.config.permissions import from_policy
from appserver.environment.wire import to_sandbox
from tests.harness.executors import running
from tests.harness.rig import Client
from tests.harness.steps import PATCHING_MODEL, patch, refusal, shell, told
from tests.harness.tools import write

WORKSPACE = from_policy({"type": "workspaceWrite", "excludeSlashTmp": True, "excludeTmpdirEnvVar": True})


@pytest.fixture
def executor(rig):
    started = Client([rig.binary, "exec-server", "--listen", "stdio"], rig.env | {"A_KEY": "1"}, rig.workspace, 60)
    assert "initialize" in refusal(started, "environment/status")[1]
    started.ask("initialize", clientName="test")
    yield started
    started.close()


def test_the_file_methods_keep_to_the_sandbox(rig, executor):
    write(rig.workspace, {"tree/a": "one", "tree/.hidden/b": "two", ".git/HEAD": "x"})
    (rig.workspace / "out").symlink_to(rig.root)
    sandbox, here = to_sandbox((WORKSPACE, str(rig.workspace))), rig.workspace.as_uri()

    def ask(method, path, **params):
        return executor.ask(f"fs/{method}", path=f"{here}/{path}", sandbox=sandbox, **params)

    def refused(method, path, **params):
        return refusal(executor, f"fs/{method}", path=f"{here}/{path}", sandbox=sandbox, **params)

    copying = {"sourcePath": f"{here}/tree", "recursive": True, "sandbox": sandbox}
    executor.ask("fs/copy", destinationPath=f"{here}/copy", **copying)
    ask("createDirectory", "copy/x/y")
    ask("writeFile", "copy/x/y/z", dataBase64="w6k=")
    assert base64.b64decode(ask("readFile", "copy/.hidden/b")["dataBase64"]) == b"two"
    assert [entry["fileName"] for entry in ask("readDirectory", "copy")["entries"]] == [".hidden", "a", "x"]
    walked = ask("walk", "copy", options={"maxDepth": 1, "pruneHiddenDirectories": True})
    assert [entry["path"].removeprefix(f"{here}/copy/") for entry in walked["entries"]] == [".hidden", "a", "x", "x/y"]
    assert ask("getMetadata", "copy/x/y/z")["size"] == 2 and ask("canonicalize", "out")["path"] == rig.root.as_uri()
    ask("remove", "copy")
    assert refused("readFile", "copy/a")[0] == refused("getMetadata", "copy")[0] == -32004

    for method, path in ("writeFile", "out/x"), ("createDirectory", "out/x"), ("remove", ""), ("remove", ".git/HEAD"):
        assert "denied" in refused(method, path, dataBase64="")[1]
    assert "denied" in refused("readFile", "out/home/config.toml")[1]
    assert "denied" in refusal(executor, "fs/copy", destinationPath=f"{here}/out/x", **copying)[1]
    assert not (rig.root / "x").exists() and (rig.workspace / "tree/a").exists()


def test_a_process_is_replayed_and_what_cannot_be_enforced_is_refused(rig, executor):
    start = {"processId": "p", "argv": ["sh", "-c", "echo $A_KEY.$SET.$HOME"], "cwd": rig.workspace.as_uri(), "env": {}}
    unknown = {"permissions": {"type": "new"}, "cwd": start["cwd"]}
    for wrong in ({"enforceManagedNetwork": True}, {"sandbox": unknown}, {"cwd": "/tmp"}, {"argv": []}):
        refusal(executor, "process/start", **start | wrong)
    policy = {"inherit": "all", "ignoreDefaultExcludes": False, "exclude": [], "set": {"SET": "2"}, "includeOnly": []}
    assert executor.ask("process/start", **start, envPolicy=policy) == {"processId": "p", "sandboxType": "none"}
    if not executor.events("process/closed"):
        executor.expect("process/closed")
    assert "already exists" in refusal(executor, "process/start", **start)[1]
    read = executor.ask("process/read", processId="p", afterSeq=None)
    assert base64.b64decode(read["chunks"][0]["chunk"]).decode() == f".2.{rig.root}\n"
    assert (read["exitCode"], read["closed"], read["nextSeq"]) == (0, True, 4)
    assert refusal(executor, "http/request")[0] == -32601


def test_the_references_sandbox_holds_on_our_executor(rig, reference):
    with running(rig, rig.binary) as box:
        client = rig.start(binary=reference)
        rig.model.will(patch("*** Add File: deep/new", "+text"), shell("touch in ../out; echo $WHERE", login=False))
        client.turn(box.thread(client, model=PATCHING_MODEL, sandbox="workspace-write"), "Go.")
    assert "the-box" in told(rig) and (box.folder / "deep/new").read_text() == "text\n"
    assert (box.folder / "in").exists() and not (rig.root / "out").exists()


def test_a_listener_beyond_loopback_needs_a_token(rig):
    listening = ["bwrap", "--unshare-net", "--dev-bind", "/", "/", rig.binary, "exec-server", "--listen=ws://0.0.0.0:0"]
    ran = subprocess.run(listening, env=rig.env, capture_output=True, text=True, timeout=60)
    assert ran.returncode == 1 and "--ws-token-file" in ran.stderr
