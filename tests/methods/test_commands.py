"""`command/exec`."""

import base64

from tests.harness.steps import refusal, running, soon

OUTPUT = "command/exec/outputDelta"


def encoded(data):
    return base64.b64encode(data).decode()


def streamed(client):
    return b"".join(base64.b64decode(delta["deltaBase64"]) for delta in client.events(OUTPUT))


def test_only_a_profile_moves_the_workspace_to_the_folder_of_the_command(rig):
    client = rig.start("-c", "sandbox_mode=workspace-write")
    (other := rig.root / "other").mkdir()
    for name, confinement, folder in [
        ("configured", {}, rig.workspace),
        ("policy", {"sandboxPolicy": {"type": "workspaceWrite"}}, rig.workspace),
        ("profile", {"permissionProfile": ":workspace"}, other),
    ]:
        client.ask("command/exec", command=["touch", name, str(rig.workspace / name)], cwd=str(other), **confinement)
        assert list(rig.root.glob(f"*/{name}")) == [folder / name]


def test_writes_sent_at_once_arrive_in_order_and_the_id_is_free_afterwards(client):
    pieces = [bytes([letter]) * 100_000 for letter in b"abc"]
    for _ in range(2):
        started = client.send("command/exec", command=["cat"], processId="p", streamStdin=True, disableTimeout=True)
        for piece in pieces:
            client.send("command/exec/write", processId="p", deltaBase64=encoded(piece))
        client.send("command/exec/write", processId="p", closeStdin=True)
        assert client.result(started) == {"exitCode": 0, "stdout": b"".join(pieces).decode(), "stderr": ""}


def test_a_stream_stops_at_its_cap_and_says_so(client):
    options = {"processId": "p", "streamStdoutStderr": True, "outputBytesCap": 5}
    assert client.ask("command/exec", command=["seq", "100000"], **options) == {
        "exitCode": 0,
        "stdout": "",
        "stderr": "",
    }
    assert streamed(client) == b"1\n2\n3" and client.events(OUTPUT)[-1]["capReached"]


def test_a_terminal_in_the_sandbox_has_its_size_and_its_ctrl_c(client):
    script = "trap 'stty size; exit 5' INT; stty size; while :; do sleep 0.05; done"
    options = {"processId": "p", "tty": True, "sandboxPolicy": {"type": "readOnly"}, "disableTimeout": True}
    started = client.send("command/exec", command=["sh", "-c", script], **options)
    client.expect(OUTPUT)
    client.ask("command/exec/resize", processId="p", size={"rows": 5, "cols": 50})
    client.ask("command/exec/write", processId="p", deltaBase64=encoded(b"\x03"))
    assert client.result(started)["exitCode"] == 5 and streamed(client) == b"24 80\r\n^C5 50\r\n"


def test_each_bad_request_has_its_code_and_a_command_ends_with_its_client(client):
    options = {"processId": "p", "streamStdoutStderr": True, "disableTimeout": True}
    client.send("command/exec", command=["sh", "-c", "echo $$; exec sleep 600"], **options)
    client.expect(OUTPUT)
    size = {"rows": 1, "cols": 1}
    for code, method, params in [
        (-32600, "", {"command": []}),
        (-32600, "", {"tty": True}),
        (-32600, "", {"processId": "p"}),
        (-32600, "/write", {"processId": "p", "closeStdin": True}),
        (-32600, "/resize", {"processId": "p", "size": size}),
        (-32600, "/terminate", {"processId": "q"}),
        (-32602, "", {"timeoutMs": 1, "disableTimeout": True}),
        (-32602, "", {"outputBytesCap": 1, "disableOutputCap": True}),
        (-32602, "", {"timeoutMs": -1}),
        (-32602, "", {"size": size}),
        (-32602, "", {"processId": "q", "tty": True, "size": size | {"rows": 0}}),
        (-32602, "/write", {"processId": "p"}),
        (-32602, "/write", {"processId": "p", "deltaBase64": "é"}),
        (-32603, "", {"command": ["no-such-program"]}),
        (-32603, "", {"cwd": "missing"}),
        (-32603, "", {"env": {"a=b": "\0"}}),
    ]:
        assert refusal(client, f"command/exec{method}", **{"command": ["true"]} | params)[0] == code, params
    pid = int(streamed(client))
    assert running(pid)
    client.close()
    assert soon(lambda: not running(pid))
