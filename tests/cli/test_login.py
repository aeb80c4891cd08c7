"""`appserver login`, `login status` and `logout`."""

import codecs
import json
import os
import pty
import stat
import subprocess
import sys

import pytest

from tests.conftest import OURS

KEY = "sk-made-up-for-tests"
OPENCLAWS_WORDS = "Logged in using an API key - "


@pytest.fixture
def auth(tmp_path):
    return tmp_path / "not yet made" / "auth.json"


@pytest.fixture
def env(auth):
    return {"CODEX_HOME": str(auth.parent)}


@pytest.fixture
def run(env):
    def run(*words, typed=b"", **more):
        done = subprocess.run([OURS, *words], input=typed, env=env | more, capture_output=True, timeout=20)
        assert not done.stdout and KEY.encode() not in done.stderr and b"Traceback" not in done.stderr
        return done.returncode, done.stderr.decode()

    return run


def test_a_key_is_stored_privately_in_the_references_format_until_logout(run, auth):
    assert run("login", "status") == (1, "Not logged in\n") and not auth.parent.exists()
    assert run("login", "--with-api-key", typed=codecs.BOM_UTF8 + f"\r\n{KEY}\r\n".encode())[0] == 0
    assert json.loads(auth.read_text()) == {"auth_mode": "apikey", "OPENAI_API_KEY": KEY}
    assert stat.S_IMODE(auth.stat().st_mode) == 0o600
    assert run("-c", "a=1", "login", "status", "-c", "b=2") == (0, f"{OPENCLAWS_WORDS}from auth.json\n")
    assert [run("logout"), run("logout")] == [(0, "Logged out\n")] * 2
    assert run("login", "status")[0] == 1 and not os.listdir(auth.parent)


def test_a_config_that_forbids_keys_binds_the_command_too(run, auth):
    status, said = run("login", "-c", "forced_login_method=chatgpt", typed=KEY.encode())
    assert status == 1 and "forced_login_method" in said and not auth.exists()


def test_the_variable_counts_as_a_login_and_logout_says_that_it_stays(run):
    assert run("login", "status", OPENAI_API_KEY=KEY) == (0, f"{OPENCLAWS_WORDS}from OPENAI_API_KEY\n")
    assert run("login", "status", OPENAI_API_KEY=" ")[0] == 1
    assert "OPENAI_API_KEY is still set" in run("logout", OPENAI_API_KEY=KEY)[1]


def test_what_cannot_be_a_key_is_refused_and_the_old_one_stays(run, auth):
    run("login", typed=KEY.encode())
    for typed, cause in (b" \n", "empty"), (b"one\ntwo", "one line"), (b"\xff", "ASCII"), (b"k" * 100_000, "over"):
        status, said = run("login", typed=typed)
        assert status == 1 and cause in said
    assert KEY in auth.read_text()


@pytest.mark.parametrize("damage", [f'{{"OPENAI_API_KEY": "{KEY}', "[]"])
def test_a_damaged_file_is_named_and_logging_in_replaces_it_with_a_private_one(run, auth, damage):
    auth.parent.mkdir()
    auth.write_text(damage)
    auth.chmod(0o644)
    status, said = run("login", "status")
    assert status == 1 and str(auth) in said
    run("login", typed=KEY.encode())
    assert run("login", "status")[0] == 0 and stat.S_IMODE(auth.stat().st_mode) == 0o600


def test_a_key_typed_at_a_terminal_is_not_echoed(env, auth):
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([OURS, "login"], env=env, start_new_session=True, **streams):
        shown = b""
        while b"API key: " not in shown:
            shown += os.read(ours, 1000)
        os.write(ours, f"{KEY}\n".encode())
        while b"logged in" not in shown:
            shown += os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)
    assert KEY.encode() not in shown and KEY in auth.read_text()


def test_status_reads_no_stdin_and_loads_no_server(env):
    command = [sys.executable, "-X", "importtime", "-m", "appserver", "login", "status"]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        imported = {line.split()[-1] for line in process.stderr}
    assert "appserver.config.auth_json" in imported and not imported & {"anyio", "pydantic_core", "h11"}


@pytest.mark.parametrize("store", ["keyring", "ephemeral"])
def test_a_key_that_must_not_go_in_a_file_is_refused(run, auth, store):
    status, err = run("login", "-c", f"cli_auth_credentials_store={store}", typed=KEY.encode())
    assert status == 1 and store in err and not auth.exists()
