"""The way to a provider: keys, certificates, proxies, the size of a response, and the log."""

import json
import ssl
import subprocess
import sys

import pytest

from tests.harness.rig import Client, output, response, say
from tests.harness.vendors import chat, launch, ok, stream, table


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


# Python as it is on a Mac, as far as proxies go: urllib's own code reads a stand-in for the system's settings.
MAC_PROXY = """
import sys, sysconfig, types, zoneinfo
sysconfig.get_config_vars()
settings = sys.modules["_scproxy"] = types.ModuleType("_scproxy")
settings._get_proxies = lambda: {{"http": {proxy!r}, "https": {proxy!r}}}
settings._get_proxy_settings = lambda: {{"exclude_simple": False, "exceptions": {exceptions!r}}}
sys.platform = "darwin"
"""


def on_a_mac(rig, proxy, exceptions):
    """The variables under which Python finds this proxy in the system's settings."""
    (rig.root / "sitecustomize.py").write_text(MAC_PROXY.format(proxy=proxy, exceptions=exceptions))
    return {"PYTHONPATH": str(rig.root), "PYTHONDONTWRITEBYTECODE": "1"}


@pytest.mark.beyond
@pytest.mark.parametrize("exceptions", [["*.local", "localhost"], []])
def test_a_local_model_is_not_reached_through_a_macs_proxy(rig, serve, exceptions):
    """`localhost` is the host of every built-in local provider."""
    proxy = serve(lambda *request: (502, {"error": "the proxy does not forward to your machine"}))
    model = serve(lambda path, headers, body: chat() if path.endswith("/chat/completions") else (404, {}))
    rig.configure(tables="[model_providers.llamacpp]\nrequest_max_retries = 0\nstream_max_retries = 0")
    client = launch(rig, CODEX_OSS_PORT=str(model.server_port), **on_a_mac(rig, proxy.url, exceptions))
    turn = client.turn(client.thread(modelProvider="llamacpp", model="m"), "A private prompt.")
    assert not proxy.bodies, "the prompt went to the proxy"
    ok(turn)


@pytest.mark.beyond
def test_a_macs_exceptions_match_whatever_the_port(rig):
    """It only asks which way a request would go."""
    script = """
from appserver.support.http.client import proxy_for
from appserver.support.http.url import Url
print([bool(proxy_for(Url.parse(f"http://{host}:8000/v1"), {})) for host in ("gpu.corp.test", "elsewhere.test")])
"""
    env = rig.env | on_a_mac(rig, "http://proxy.test", ["*.corp.test"])
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip() == "[False, True]"
