"""The HTTP client, against servers that say exactly these bytes."""

import contextlib
import gzip
import os
import ssl
import subprocess

import anyio
import pytest
from anyio.abc import SocketAttribute
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.tls import TLSStream

from appserver.support.http.client import HttpClient
from appserver.support.http.messages import BadHeader, HttpError, HttpRequest, NeverConnected, ReadTimeout
from appserver.support.http.url import Url

pytestmark = pytest.mark.anyio
OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nok\r\n"


@pytest.fixture
async def http(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    async with contextlib.aclosing(HttpClient(os.environ)) as made:
        yield made


@contextlib.asynccontextmanager
async def serving(talk):
    async def handle(stream):
        async with stream:
            await talk(stream)

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, handle)
        yield f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}"
        tasks.cancel_scope.cancel()


async def head_of(stream):
    return (await BufferedByteReceiveStream(stream).receive_until(b"\r\n\r\n", 1 << 20)).decode()


def saying(reply, heads=None):
    async def talk(stream):
        head = await head_of(stream)
        if heads is not None:
            heads.append(head)
        await stream.send(reply)

    return talk


async def fetch(http, url, into=None, **given):
    chunks = [] if into is None else into
    request = HttpRequest("POST" if "body" in given else "GET", Url.parse(url), given.pop("headers", {}), **given)
    async with http.exchange(request) as response:
        async for chunk in response.chunks():
            chunks.append(chunk)
    return response.status, b"".join(chunks)


@pytest.mark.parametrize(
    ("text", "origin", "target"),
    [
        (" HTTPS://Host.example:443 ", "https://host.example", "/"),
        ("http://[::1]:8080/a b/é%2F?q=é #x", "http://[::1]:8080", "/a%20b/%C3%A9%2F?q=%C3%A9%20"),
        ("http://bücher.example/v1", "http://xn--bcher-kva.example", "/v1"),
    ],
)
def test_an_address_is_spelt_as_it_is_sent(text, origin, target):
    assert (Url.parse(text).origin, Url.parse(text).target) == (origin, target)


@pytest.mark.parametrize("text", ["", "host/v1", "ftp://h:21", "http://", "http://h:99999", "http://a b", "http://[x"])
def test_a_bad_address_is_refused(text):
    with pytest.raises(ValueError, match="not an http"):
        Url.parse(text)


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 100 Continue\r\n\r\n" + OK,
        b"HTTP/1.0 200 OK\r\n\r\nok",
        CHUNKED + b"0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(b"ok", mtime=0),
    ],
)
async def test_each_way_of_sending_a_body_is_read(http, reply):
    async with serving(saying(reply)) as place:
        assert await fetch(http, f"http://{place}") == (200, b"ok")


@pytest.mark.parametrize("reply", [CHUNKED, CHUNKED + b"nonsense\r\n", OK.replace(b": 2", b": 9")])
async def test_a_broken_body_fails_after_its_good_part(http, reply):
    async with serving(saying(reply)) as place:
        with pytest.raises(HttpError):
            await fetch(http, f"http://{place}", got := [])
    assert got == [b"ok"]


async def test_a_connection_is_used_again_until_the_server_closes_it(http):
    served, closed = [], anyio.Event()

    async def twice(stream):
        for _ in range(2):
            await head_of(stream)
            served.append(stream)
            await stream.send(OK)
        await stream.aclose()
        closed.set()

    async with serving(twice) as place:
        for number in range(3):
            assert await fetch(http, f"http://{place}") == (200, b"ok")
            if number == 1:
                await closed.wait()
    assert served[0] is served[1] is not served[2]


async def test_a_password_in_the_address_becomes_a_header_and_a_line_break_is_refused(http):
    async with serving(saying(OK, heads := [])) as place:
        await fetch(http, f"http://me:p%40ss@{place}/x")
        with pytest.raises(BadHeader, match=r"^The header 'x-key' [^!]*$"):
            await fetch(http, f"http://{place}", headers={"x-key": "a!\r\nb: c"})
    [head] = heads
    assert head.startswith("GET /x HTTP/1.1") and "authorization: Basic bWU6cEBzcw==" in head


async def test_silence_and_a_hang_up_are_told_apart(http):
    async with serving(lambda _: anyio.sleep_forever()) as place:
        with pytest.raises(ReadTimeout):
            await fetch(http, f"http://{place}", idle_timeout=0.01)
    async with serving(head_of) as place:
        with pytest.raises(HttpError, match="without an answer"):
            await fetch(http, f"http://{place}")


async def test_tls_goes_through_a_proxys_tunnel_and_the_proxy_alone_gets_its_password(http, monkeypatch, tmp_path):
    certificate, key, heads = tmp_path / "certificate.pem", tmp_path / "key.pem", []
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", "/CN=t", "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    async def tunnel(stream):
        await saying(b"HTTP/1.1 200 OK\r\n\r\n", heads)(stream)
        await saying(OK, heads)(await TLSStream.wrap(stream, ssl_context=context))

    async with serving(tunnel) as place:
        monkeypatch.setenv("CODEX_CA_CERTIFICATE", str(certificate))
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{place}")
        assert await fetch(http, f"https://{place}/x") == (200, b"ok")
        monkeypatch.setenv("HTTPS_PROXY", f"ftp://me:secret@{place}")
        with pytest.raises(NeverConnected, match=r"^HTTPS_PROXY[^@]*$"):
            await fetch(http, f"https://{place}/x")
    assert heads[0].startswith(f"CONNECT {place} ") and "Basic bWU6cEBzcw==" in heads[0]
    assert heads[1].startswith("GET /x ") and "Basic" not in heads[1]
