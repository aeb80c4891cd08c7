"""Everyday work in the sandbox: servers, temporary files and caches. Only ports that a test has opened are tried."""

import os
import re
import shutil
import socket
import sys

import pytest

from tests.harness.rig import call
from tests.harness.sandboxes import start_with_bwrap, succeeding
from tests.harness.steps import shell, soon
from tests.harness.tools import perform, printed, python, with_env, write

pytestmark = pytest.mark.beyond


def serving(rig, client, thread):
    """Starts a web server as a session, and returns a command that succeeds if it reaches that server."""
    write(rig.workspace, {"index.html": "SERVED\n"})
    server = f"{sys.executable} -um http.server 18761 --bind 127.0.0.1"
    perform(rig, client, thread, shell(server, yield_time_ms=250, login=False))
    printed(client, "Serving HTTP")
    return python("import urllib.request as u; print(u.urlopen('http://127.0.0.1:18761/').read())")


def test_a_sandboxed_command_reaches_the_server_that_its_thread_started_and_no_other(rig, monkeypatch):
    with_env(rig, monkeypatch, http_proxy="http://127.0.0.1:1", no_proxy=rig.model.url.removeprefix("http://"))
    client = rig.start()
    thread = client.thread(sandbox="workspace-write")
    fetch = serving(rig, client, thread)
    assert "SERVED" in perform(rig, client, thread, shell(fetch, login=False))
    assert "sandbox has no network" in perform(rig, client, client.thread(sandbox="workspace-write"), shell(fetch))
    with socket.create_server(("127.0.0.1", 0)) as ours:
        connect = python(f"import socket; socket.create_connection({ours.getsockname()})")
        assert succeeding(rig, client, thread, [connect, fetch]) == [fetch]
    assert succeeding(rig, client, thread, [fetch], sandboxPolicy={"type": "readOnly"}) == [], "it could write for it"
    assert succeeding(rig, client, thread, [fetch], sandboxPolicy={"type": "workspaceWrite"}) == [fetch]


def test_where_no_loopback_can_be_shared_each_command_has_its_own(rig):
    client = start_with_bwrap(rig, f'case "$*" in *--dev-bind*) exit 1;; esac; exec {shutil.which("bwrap")} "$@"')
    thread = client.thread()
    assert "sandbox has no network" in perform(rig, client, thread, shell(serving(rig, client, thread)))


def test_a_read_only_command_has_a_temporary_folder_of_its_own(rig, client):
    thread = client.thread(sandbox="read-only")
    script = 'f=$(mktemp) && echo KEPT-$((6*7)) > "$f" && cat "$f"; touch made; echo "<$f>"; chmod 500 "$TMPDIR"'
    said = perform(rig, client, thread, shell(script, login=False))
    assert "KEPT-42" in said and not (rig.workspace / "made").exists()
    attempts = [f"grep KEPT {(file := re.search('<(.*)>', said)[1])}"]
    assert succeeding(rig, client, thread, attempts) == attempts
    assert succeeding(rig, client, client.thread(sandbox="workspace-write"), attempts) == []
    assert "denies" not in perform(rig, client, thread, call("view_image", path=file))
    client.close()
    assert not list((rig.home / "appserver" / "threads").iterdir())


def test_a_package_managers_cache_does_not_fail_offline_work(rig, client):
    write(rig.workspace, {"package.json": '{"name": "shop", "version": "1.0.0"}'})
    packing = shell("npm pack --offline --no-update-notifier", login=False, yield_time_ms=30_000)
    assert "exited with code 0" in perform(rig, client, client.thread(sandbox="workspace-write"), packing)


def test_a_package_manager_gets_a_private_cache_unless_it_may_write_its_own(rig, client):
    script = 'cache=${npm_config_cache:-~/.npm}; mkdir -p "$cache" && touch "$cache/entry"'
    (rig.root / ".npm").mkdir()
    thread = client.thread(sandbox="workspace-write")
    assert succeeding(rig, client, thread, [script, "touch ~/.npm/entry"]) == [script]
    assert not (rig.root / ".npm" / "entry").exists()
    policy = {"type": "workspaceWrite", "writableRoots": [str(rig.root / ".npm")]}
    assert succeeding(rig, client, thread, [script], sandboxPolicy=policy) == [script]
    assert (rig.root / ".npm" / "entry").exists()


def test_a_failure_that_the_sandbox_causes_says_so_and_how_to_ask_for_more(rig, client):
    for policy, remedy in (("on-request", "require_escalated"), ("never", "tell the user")):
        thread = client.thread(sandbox="workspace-write", approvalPolicy=policy)
        for command in ("mkdir ~/.cache", "git init", "rmdir .codex", "git init -q sub; git clone sub ."):
            last = perform(rig, client, thread, shell(command)).splitlines()[-1]
            assert "sandbox" in last and remedy in last, command
    assert "sandbox" not in perform(rig, client, thread, shell("false"))


def test_an_empty_project_shows_the_model_no_unexplained_folders(rig, client):
    said = perform(rig, client, client.thread(sandbox="workspace-write"), shell("ls -A | sed 's/^/entry:/'"))
    assert [name for name in re.findall(r"entry:(\S+)", said) if name not in rig.model.saw(0)] == []


def test_a_killed_server_leaves_no_folders_in_the_project(rig, client):
    perform(rig, client, client.thread(sandbox="workspace-write"), shell("echo up; sleep 600", yield_time_ms=250))
    printed(client, "up")
    second = rig.start()
    second.turn(second.thread(), "go")
    assert os.listdir(rig.workspace), "they are in use"
    client.kill()
    second.turn(second.thread(sandbox="workspace-write"), "go")
    assert soon(lambda: os.listdir(rig.workspace) == [])
