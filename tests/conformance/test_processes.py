"""`process/*`: a client's own programs, outside any thread and any sandbox."""

import base64

import pytest

from tests.harness.steps import refusal, running, soon
from tests.harness.vendors import launch

HANDLE = {"processHandle": "h"}  # The reference frees a handle only some time after `process/exited`.


def spawn(rig, client, script, **params):
    assert client.ask("process/spawn", **HANDLE, command=["sh", "-c", script], cwd=str(rig.workspace), **params) == {}


def exited(client):
    return client.expect("process/exited")["params"]


def streamed(client):
    return b"".join(base64.b64decode(delta["deltaBase64"]) for delta in client.events("process/outputDelta"))


def write(client, data, **params):
    client.ask("process/writeStdin", **HANDLE, deltaBase64=base64.b64encode(data).decode(), **params)


@pytest.mark.beyond
def test_output_and_status_come_after_the_response_and_the_handle_is_free_again(rig):
    client = rig.start("-c", 'sandbox_mode="read-only"')
    for _ in range(2):
        client.forget()
        spawn(
            rig,
            client,
            'touch made; echo "$ADDED ${LANG-unset}"; echo no >&2; exit 3',
            env={"ADDED": "yes", "LANG": None},
        )
        ended = exited(client)
        assert (ended["exitCode"], ended["stdout"], ended["stderr"]) == (3, "yes unset\n", "no\n")
        assert [m.get("method") for m in client.log if "result" in m or m["method"] == "process/exited"] == [
            None,
            "process/exited",
        ]
    assert (rig.workspace / "made").exists()


def test_input_is_written_and_output_is_streamed(rig, client):
    spawn(rig, client, "cat", streamStdin=True, streamStdoutStderr=True)
    write(client, b"\xff\0one")
    write(client, b"two", closeStdin=True)
    assert (exited(client)["stdout"], streamed(client)) == ("", b"\xff\0onetwo")


def test_a_terminal_is_resized(rig, client):
    spawn(rig, client, "read line; stty size", tty=True)
    client.ask("process/resizePty", **HANDLE, size={"rows": 31, "cols": 101})
    write(client, b"\n")
    assert exited(client)["exitCode"] == 0 and b"31 101" in streamed(client)


@pytest.mark.beyond
def test_limits_cut_the_output_and_the_time_and_null_lifts_them(rig, client):
    spawn(rig, client, "printf abcdef; printf e >&2", outputBytesCap=3)
    ended = exited(client)
    assert (ended["stdout"], ended["stdoutCapReached"], ended["stderrCapReached"]) == ("abc", True, False)
    spawn(rig, client, "printf abcdef", outputBytesCap=0, streamStdoutStderr=True)
    assert exited(client)["stdoutCapReached"]
    assert [delta["capReached"] for delta in client.events("process/outputDelta")] == [True]
    for params, size in ({}, 1 << 20), ({"outputBytesCap": None, "timeoutMs": None}, 1_100_000):
        spawn(rig, client, "yes | head -c 1100000", **params)
        assert len(exited(client)["stdout"]) == size
    spawn(rig, client, "sleep 60", timeoutMs=50)
    assert exited(client)["exitCode"] == 124


@pytest.mark.beyond
def test_a_process_is_killed_by_request_and_when_its_client_goes(rig, client):
    spawn(rig, client, "sleep 60", timeoutMs=None)
    assert "duplicate" in refusal(client, "process/spawn", **HANDLE, command=["true"], cwd="/")[1]
    assert "not enabled" in refusal(client, "process/writeStdin", **HANDLE, closeStdin=True)[1]
    assert refusal(client, "process/resizePty", **HANDLE, size={"rows": 1, "cols": 1})[0] == -32600
    assert "no active" in refusal(client, "command/exec/terminate", processId="h")[1]
    client.ask("process/kill", **HANDLE)
    assert exited(client)["exitCode"] == 137
    assert refusal(client, "process/kill", **HANDLE)[1] == 'no active process for process handle "h"'
    spawn(rig, client, "echo $$; exec sleep 60", timeoutMs=None, streamStdoutStderr=True)
    client.expect("process/outputDelta")
    client.close()
    assert soon(lambda: not running(int(streamed(client))), rig.timeout)


def test_a_bad_request_starts_nothing(rig, client):
    for changes, code in (
        ({"command": []}, -32600),
        ({"processHandle": ""}, -32600),
        ({"cwd": "relative"}, -32600),
        ({"timeoutMs": -1}, -32602),
        ({"size": {"rows": 1, "cols": 1}}, -32602),
        ({"tty": True, "size": {"rows": 0, "cols": 1}}, -32602),
        ({"command": ["no-such-program"]}, -32603),
    ):
        assert refusal(client, "process/spawn", **HANDLE | {"command": ["true"], "cwd": "/"} | changes)[0] == code
    spawn(rig, client, "true")
    assert exited(client)["exitCode"] == 0


@pytest.mark.beyond
def test_a_providers_key_does_not_reach_it(rig):
    client = launch(rig, OPENAI_API_KEY="sk-made-up-000000000000", MINE="kept")
    spawn(rig, client, 'echo "$OPENAI_API_KEY$MINE"')
    assert exited(client)["stdout"] == "kept\n"
