"""A model service on loopback that speaks all three APIs, and refuses what the real ones refuse."""

import contextlib
import json
import socket
import threading
from collections import deque
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness.apis import APIS, Answer, Refusal


@dataclass
class Plain:
    """A response that is no stream."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)
    after: threading.Event | None = None


@dataclass
class Seen:
    path: str
    headers: Message
    port: int  # The client's, which tells its connections apart.
    body: dict | None = None
    calls: list = field(default_factory=list)  # Each a flat name, arguments and a result.

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)


class Service:
    """Plays queued replies: an Answer, a Plain, raw steps (events, bytes, gates), or a gate before any header.

    Questions about its models are kept apart: `listings` answers `/models`, and `lookups` has the paths asked for.
    """

    def __init__(self, tls=None):
        self.seen = []
        self.refusals = []
        self.replies = deque()
        self.listings = deque()
        self.lookups = []
        self.hung_up = threading.Event()  # A client closed its connection in the middle of a stream.
        self.stopping = threading.Event()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.service = self
        if tls:
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.origin}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def will(self, *replies):
        self.replies.extend(replies)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self._http.shutdown()
        self._http.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.do_POST()

    def do_POST(self):
        service = self.server.service
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        seen = Seen(self.path, self.headers, self.client_address[1], json.loads(body) if body else None)
        api = next((api for api in APIS.values() if self.path.partition("?")[0].endswith(api.path)), None)
        if not api and not self.path.endswith("/compact"):
            self.look_up()
            return
        try:
            seen.calls = api.check(seen.body) if api else []
            reply = service.replies.popleft() if service.replies else Answer(["ok"]) if api else Plain(404, "Not Found")
        except Refusal as refusal:
            service.refusals.append(f"{refusal}: {seen.text[-3000:]}")
            reply = Plain(400, {"error": {"type": "invalid_request_error", "message": str(refusal)}})
        service.seen.append(seen)
        if isinstance(reply, Plain):
            self.send_plain(reply)
        elif isinstance(reply, threading.Event):
            self.wait(reply)
        else:
            self.send_stream(api.stream(reply) if isinstance(reply, Answer) else reply)

    def look_up(self):
        service = self.server.service
        service.lookups.append(self.path)
        listing = "/v1/models" in self.path and service.listings
        reply = service.listings.popleft() if listing else Plain(404, "Not Found")
        if isinstance(reply, threading.Event):
            self.wait(reply)
        else:
            self.send_plain(reply)

    def send_plain(self, reply):
        if reply.after:
            self.wait(reply.after)
        data = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        self.send_response(reply.status)
        for name, value in {"content-length": len(data), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def send_stream(self, steps):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for step in steps:
            if isinstance(step, threading.Event):
                self.wait(step)
                continue
            if isinstance(step, dict):
                name = f"event: {step['type']}\n" if "type" in step else ""
                step = f"{name}data: {json.dumps(step)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(step), step))
        self.wfile.write(b"0\r\n\r\n")

    def wait(self, gate):
        service = self.server.service
        while not (gate.wait(0.01) or service.stopping.is_set()):
            with contextlib.suppress(BlockingIOError):
                if not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT):
                    service.hung_up.set()
                    raise ConnectionError
