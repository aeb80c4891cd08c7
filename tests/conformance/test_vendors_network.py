"""The way to a provider: keys, certificates, proxies, the size of a response, and the log."""

import json
import ssl
import subprocess

import pytest

from tests.harness.rig import Client, output, response, say
from tests.harness.vendors import launch, ok, stream, table


def test_keys_are_read_from_the_homes_env_file(rig, serve):
    """An editor started from the Dock or a launcher has none of the shell's variables."""
    server = serve(lambda *request: stream(say("ok")))
    (rig.home / ".env").write_text("VENDOR_KEY=key-from-the-file\n")
    rig.configure(tables=table(server, "responses", more='env_key = "VENDOR_KEY"'))
    client = launch(rig, 'model_provider="vendor"')
    ok(client.turn(client.thread(), "Hi."))


def test_codex_ca_certificate_is_trusted(rig, serve):
    def issue(name, *more):
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run([*command.split(), *more], cwd=rig.root, check=True, capture_output=True)

    issue("ca", "-addext", "keyUsage=keyCertSign")
    issue(
        "site",
        "-CA",
        "ca.pem",
        "-CAkey",
        "ca.key",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "basicConstraints=CA:FALSE",
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(rig.root / "site.pem", rig.root / "site.key")
    rig.configure(tables=table(serve(lambda *request: stream(say("ok")), tls), "responses"))
    client = launch(rig, 'model_provider="vendor"', CODEX_CA_CERTIFICATE=str(rig.root / "ca.pem"))
    ok(client.turn(client.thread(), "Hi."))


def test_no_proxy_takes_a_range(rig, serve):
    proxy = serve(lambda *request: (403, {"error": "the proxy cannot reach that host"}))
    client = launch(rig, HTTP_PROXY=proxy.url, NO_PROXY="127.0.0.0/8")
    ok(client.turn(client.thread(), "Hi."))


MIB = 1 << 20


def chat_chunk(delta, finish=None):
    return b"data: %s\n\n" % json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}).encode()


def speak_chat(rig, monkeypatch):
    """Have the scripted model answer chat completions, with the bytes that it is given."""
    config = rig.home / "config.toml"
    config.write_text(config.read_text().replace('wire_api = "responses"', 'wire_api = "chat"'))
    handler = rig.model._http.RequestHandlerClass
    answer = handler.do_POST

    def answer_any_path(self):
        self.path = "/v1/responses"
        answer(self)

    monkeypatch.setattr(handler, "do_POST", answer_any_path)
    rig.model.default = lambda body: [chat_chunk({"content": "ok"}, "stop"), b"data: [DONE]\n\n"]


@pytest.mark.beyond
@pytest.mark.parametrize("form", ["whole items", "chat arguments", "chat spaces"])
def test_the_limit_on_one_response_holds_in_whatever_form_it_comes(rig, monkeypatch, form):
    rig.model.keep_requests = False
    if form == "whole items":
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "x" * MIB}]}
        rig.model.will(response(*[output(item)] * 34))
    else:
        speak_chat(rig, monkeypatch)
        opening = {"tool_calls": [{"index": 0, "id": "call_1", "function": {"name": "exec_command"}}]}
        more = {"tool_calls": [{"index": 0, "function": {"arguments": "x" * MIB}}]}
        pieces = [opening, *[more] * 34] if form == "chat arguments" else [{"content": " " * MIB}] * 34
        rig.model.will([*map(chat_chunk, pieces), chat_chunk({}, "stop"), b"data: [DONE]\n\n"])
    client = rig.start()
    turn = client.turn(client.thread(), "Go.")
    assert turn["status"] == "failed"
    assert "32 Mi" in turn["error"]["message"]


def test_the_debug_log_says_why_a_turn_failed(rig):
    env = rig.env | {"APPSERVER_LOG": "debug", "RUST_LOG": "debug"}
    client = Client([rig.binary, "app-server"], env, rig.workspace, rig.timeout)
    rig.clients.append(client)
    client.initialize()
    rig.model.will(502)
    assert client.turn(client.thread(), "go")["status"] == "failed"
    client.close()
    assert "Bad Gateway" in (rig.root / "stderr.log").read_text()
