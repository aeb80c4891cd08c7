"""Errors, silent retries, keys and the network."""

import socket
import ssl
import subprocess
import sys
import threading
from email.utils import formatdate

import anyio
import httpcore2
import pytest

from appserver.config.auth_json import store_key
from appserver.config.schema.providers import AuthCommand
from tests.harness.apis import APIS, Answer
from tests.harness.asking import ask
from tests.harness.service import Plain, Service
from tests.harness.steps import soon

pytestmark = pytest.mark.anyio

AT_ONCE = {"retry-after-ms": "0"}


def error(message="no", **fields):
    return {"error": {"message": message, **fields}}


def failed(status):
    return {"httpConnectionFailed": {"httpStatusCode": status}}


@pytest.mark.parametrize(
    ("status", "body", "info", "retryable", "requests", "words"),
    [
        (400, "plain words", "other", False, 1, "plain words"),
        (400, error(type="exceed_context_size_error"), "contextWindowExceeded", False, 1, "context window"),
        (400, error("This model's maximum context length is 8 tokens"), "contextWindowExceeded", False, 1, "8 tokens"),
        (400, error("x/y is not a valid model ID"), "modelNotFound", False, 1, "`model`"),
        (400, error("Model does not support images"), "other", False, 1, "images"),
        (401, error(), failed(401), False, 1, "`env_key`"),
        (402, error(), "usageLimitExceeded", False, 1, "billing"),
        (403, "", failed(403), False, 1, "`env_key`"),
        (404, "<html>", failed(404), False, 1, "`base_url`"),
        (404, {"error": "model 'x' not found"}, "modelNotFound", False, 1, "`model`"),
        (308, "", failed(308), False, 1, "`base_url`"),
        (408, "", failed(408), True, 3, "408"),
        (429, error(), {"responseTooManyFailedAttempts": {"httpStatusCode": 429}}, True, 1, "429"),
        (429, error(type="insufficient_quota"), "usageLimitExceeded", False, 1, "quota"),
        (500, error("oops"), "internalServerError", True, 3, "oops"),
        (500, error(code="inference_hook_denied"), "inferenceHookDenied", False, 1, ""),
        (502, "", failed(502), True, 3, "Bad Gateway"),
        (503, error(code="server_is_overloaded"), "serverOverloaded", False, 3, "overloaded"),
        (529, error(type="overloaded_error"), "serverOverloaded", True, 3, "overloaded"),
    ],
)
async def test_each_status_has_its_meaning(connect, service, status, body, info, retryable, requests, words):
    service.will(*[Plain(status, body, AT_ONCE)] * 3)
    found = (await ask(connect(request_max_retries=2))).error
    assert (found.info, found.retryable, found.status, len(service.seen)) == (info, retryable, status, requests)
    assert words in found.message


@pytest.mark.parametrize(
    ("code", "info", "retryable"),
    [
        ("context_length_exceeded", "contextWindowExceeded", False),
        ("usage_not_included", "usageLimitExceeded", False),
        ("server_is_overloaded", "serverOverloaded", False),
        ("cyber_policy", "cyberPolicy", False),
        ("bio_policy", "bioPolicy", False),
        ("inference_hook_denied", "inferenceHookDenied", False),
        ("api_key_spend_limit_exceeded", "apiKeySpendLimitExceeded", False),
        ("project_spend_limit_exceeded", "projectSpendLimitExceeded", False),
        ("organization_spend_limit_exceeded", "organizationSpendLimitExceeded", False),
        ("invalid_prompt", "other", False),
        ("rate_limit_exceeded", "rateLimitExceeded", True),
        ("novel", "other", True),
    ],
)
async def test_each_code_in_a_stream_has_its_meaning(connect, service, code, info, retryable):
    details = {"code": code, "message": "Please try again in 0.7s."}
    service.will([{"type": "response.failed", "response": {"error": details}}], [{"type": "error", **details}])
    for _ in range(2):
        found = (await ask(connect())).error
        assert (found.info, found.retryable) == (info, retryable) and "0.7s" in found.message
        assert found.retry_after == 0.7


async def test_a_rate_limit_is_retried_in_silence_if_the_turn_may_not_retry(connect, service):
    service.will(Plain(429, "", AT_ONCE))
    assert (await ask(connect(request_max_retries=1, stream_max_retries=0))).completed


@pytest.mark.parametrize(
    "said",
    [
        "This model's maximum context length is 8192 tokens.",
        "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
        "input length and `max_tokens` exceed context limit: 188240 + 32000 > 200000",
        "Input is too long for requested model.",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
        "The number of tokens to keep from the initial prompt is greater than the context length.",
    ],
)
async def test_a_full_context_is_known_by_its_words_where_it_has_no_code(connect, service, said):
    service.will(Plain(400, error(said)))
    assert (await ask(connect("chat"))).error.context_full


@pytest.mark.parametrize("said", ['"m" does not support thinking', "Unsupported parameter: 'reasoning_effort' is not"])
async def test_a_model_that_cannot_reason_is_asked_without_an_effort_from_then_on(connect, service, said):
    service.will(Plain(400, error(said)))
    provider = connect("chat")
    for model in "m", "m", "other":
        assert (await ask(provider, model=model, effort="medium")).completed
    assert [seen.body.get("reasoning_effort") for seen in service.seen] == ["medium", None, None, "medium"]


async def test_a_level_of_effort_that_the_model_lacks_is_reported(connect, service):
    service.will(Plain(400, error("Unsupported value: 'reasoning_effort' does not support 'max' with this model.")))
    assert "'max'" in (await ask(connect("chat"), effort="max")).error.message and len(service.seen) == 1


async def test_a_silent_retry_succeeds_unless_the_server_forbids_it(connect, service, wire_api):
    service.will(Plain(500), Answer(["ok"]), Plain(500, "", {"x-should-retry": "false"}))
    provider = connect(wire_api, request_max_retries=1)
    assert (await ask(provider)).completed
    assert not (await ask(provider)).error.retryable and len(service.seen) == 3


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "60"}, 60),
        ({"retry-after": "60", "retry-after-ms": "1500"}, 1.5),
        ({"retry-after": formatdate(0, usegmt=True)}, 0),
        ({"retry-after": "soon"}, None),
        ({"retry-after": "inf"}, None),
    ],
)
async def test_retry_after_is_read(connect, service, headers, seconds):
    service.will(Plain(429, "", headers))
    assert (await ask(connect())).error.retry_after == seconds


async def test_a_long_wait_is_left_to_the_turn(connect, service):
    service.will(Plain(503, "", {"retry-after": "600"}))
    found = (await ask(connect(request_max_retries=4))).error
    assert (found.retryable, found.retry_after) == (True, 600)


async def test_an_address_that_never_answered_fails_at_once_and_one_that_did_is_retried(connect):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        found = (await ask(connect(base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"))).error
    assert (found.info, found.retryable) == (failed(None), False) and "`base_url`" in found.message

    with Service() as brief:
        brief.will(Plain(500, "", {"connection": "close"}))
        provider = connect(base_url=brief.url)
        await ask(provider)
    found = (await ask(provider)).error
    assert (found.info, found.retryable) == (failed(None), True)


@pytest.mark.parametrize(
    "url", [None, "127.0.0.1:1/v1", "ftp://127.0.0.1", "http://", "http://127.0.0.1:99999", "http://["]
)
async def test_a_malformed_url_is_named(connect, url):
    assert "`base_url`" in (await ask(connect(base_url=url))).error.message


async def test_a_page_in_place_of_a_stream_fails_at_once(connect, service, wire_api):
    service.will(Plain(200, "<html>Welcome</html>", {"content-type": "text/html"}))
    found = (await ask(connect(wire_api))).error
    assert not found.retryable and "`base_url`" in found.message and "Welcome" in found.message


async def test_a_connection_lost_in_the_body_can_be_retried(connect, service):
    service.will(Plain(200, "data: {}\n\n", {"content-length": 999, "connection": "close"}))
    found = (await ask(connect())).error
    assert found.retryable and found.message.startswith("stream disconnected before completion")


async def test_no_secret_is_shown_even_at_the_cut_of_a_long_message(connect, service, monkeypatch):
    monkeypatch.setenv("TEST_TEAM", "secret-team")
    provider = connect(
        experimental_bearer_token="secret/token",
        query_params={"api-key": "secret query", "api-version": "2026"},
        http_headers={"X-Auth": "Basic secret-header"},
        env_http_headers={"X-Team": "TEST_TEAM"},
    )
    quoted = r"secret/token secret\/token secret%2Ftoken secret query secret-header secret-team 2026"
    service.will(Plain(403, quoted), Plain(400, "x" * 3992 + "secret/token" * 9000))
    first, second = (await ask(provider)).error.message, (await ask(provider)).error.message
    assert first.endswith("[redacted] " * 6 + "2026") and "secret" not in first + second
    assert service.seen[0].path == "/v1/responses?api-key=secret+query&api-version=2026"


async def test_a_key_that_cannot_be_a_header_is_neither_sent_nor_shown(connect, service):
    found = (await ask(connect(experimental_bearer_token="secret\r\nX-Extra: 1"))).error
    assert "authorization" in found.message and "secret" not in found.message and not service.seen


@pytest.mark.parametrize("key", ["sk-made-up", "gsk_" + "a1B2" * 10, "0f" * 16])
async def test_a_key_pasted_in_place_of_its_variable_is_not_shown(connect, key):
    found = (await ask(connect(env_key=key))).error
    assert "`env_key`" in found.message and key not in found.message


async def test_keys_are_tried_in_order_and_read_for_each_request(connect, service, tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "variable")
    monkeypatch.setenv("OPENAI_API_KEY", "only for the built-in provider")
    sources = {
        "env_key": "TEST_KEY",
        "experimental_bearer_token": "literal",
        "auth": AuthCommand(command="echo", args=["printed"]),
        "requires_openai_auth": True,
    }
    for source in list(sources):
        await ask(provider := connect(**sources))
        del sources[source]
    store_key(tmp_path, "stored")
    await ask(provider)
    sent = [seen.headers["authorization"] for seen in service.seen]
    assert sent == ["Bearer variable", "Bearer literal", "Bearer printed", None, "Bearer stored"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"env_key": "TEST_UNSET", "env_key_instructions": "Ask IT."}, "`TEST_UNSET`. Ask IT."),
        ({"auth": AuthCommand(command="false")}, "exited with status 1"),
        ({"auth": AuthCommand(command="true")}, "printed no key"),
        ({"auth": AuthCommand(command="/no/such/program")}, "could not be run"),
        ({"requires_openai_auth": True}, "auth.json"),
    ],
)
async def test_without_its_key_no_request_is_sent(connect, service, tmp_path, keys, words):
    (tmp_path / "auth.json").write_text("{broken")
    provider = connect(**keys)
    found = (await ask(provider)).error
    assert words in found.message and not found.retryable and not service.seen
    assert provider.credential_problem() == (None if "auth" in keys else found.message)


async def test_many_streams_are_open_at_once(connect, service):
    gate, answers = threading.Event(), []

    def last():
        gate.set()
        yield from APIS["responses"].stream(Answer(["a"]))

    service.will(*[Answer(["a", gate])] * 119, last())

    async def one():
        answers.append(await ask(connect()))

    with anyio.fail_after(30):
        async with anyio.create_task_group() as group:
            for _ in range(120):
                group.start_soon(one)
    assert sum(bool(heard.completed) for heard in answers) == 120


async def test_cancelling_before_the_headers_closes_the_connection(connect, service):
    service.will(threading.Event())
    async with anyio.create_task_group() as group:
        group.start_soon(ask, connect())
        assert await anyio.to_thread.run_sync(soon, lambda: service.seen)
        group.cancel_scope.cancel()
    assert await anyio.to_thread.run_sync(service.hung_up.wait, 10)


async def test_a_stream_left_open_after_its_end_does_not_hold_the_turn(connect, service, api, wire_api):
    service.will([*api.stream(Answer(["ok"])), threading.Event()])
    with anyio.fail_after(10):
        assert (await ask(connect(wire_api))).completed


async def test_plain_http_loads_no_certificates(connect, monkeypatch):
    monkeypatch.setattr(httpcore2, "default_ssl_context", lambda **_: pytest.fail("certificates were loaded"))
    monkeypatch.setenv("SSL_CERT_FILE", "/no/such/file")
    assert (await ask(connect())).completed


@pytest.mark.parametrize("trusted", [True, False])
async def test_tls_is_verified_against_ssl_cert_file(connect, tmp_path, monkeypatch, trusted):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with Service(tls) as secure:
        heard = await ask(connect(base_url=secure.url))
    assert heard.completed if trusted else "CERTIFICATE_VERIFY_FAILED" in heard.error.message


@pytest.mark.parametrize(("variable", "exempt"), [("HTTP_PROXY", ""), ("ALL_PROXY", ""), ("HTTP_PROXY", "127.0.0.1")])
async def test_proxy_variables_are_honoured(connect, service, monkeypatch, variable, exempt):
    with Service() as proxy:
        monkeypatch.setenv(variable, proxy.origin)
        monkeypatch.setenv("NO_PROXY", exempt)
        assert (await ask(connect())).completed
    assert [seen.path for seen in proxy.seen] == ([] if exempt else [f"{service.url}/responses"])


def test_making_a_provider_imports_no_http_client():
    code = "import sys, appserver.providers.provider; sys.exit('h11' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
