"""Stand-ins for the vendors' services, on loopback. Each is a function from a POST's path, headers and body to a
stream, or to a status and JSON. The `serve` fixture starts one."""

import base64
import contextlib
import itertools
import json
import os
import re
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from appserver.providers.events import Notice
from tests.harness.rig import Client, sse

_ids = itertools.count(1)


class StandIn(ThreadingHTTPServer):
    """`pages` answers requests without a body, by path. `bodies` keeps those of the others."""

    def __init__(self, answer, tls=None, pages=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answer = answer
        self.pages = dict(pages)
        self.bodies = []
        self.paths = []
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        path = self.path.partition("?")[0]
        server.paths.append(path)
        if body:
            server.bodies.append(body)
            reply = server.answer(self.path, self.headers, body)
        else:
            reply = server.pages.get(path, (404, {}))
        status, value = reply if isinstance(reply, tuple) else (200, reply)
        streamed = isinstance(value, bytes)
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(value if streamed else json.dumps(value).encode())

    do_GET = do_DELETE = do_POST


@contextlib.contextmanager
def serving():
    """Gives a function that starts a StandIn, and stops them all at the end."""
    servers = []

    def start(answer, tls=None, pages=()):
        servers.append(StandIn(answer, tls, pages))
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def table(server, api, name="vendor", retries=0, more=""):
    return (
        f'[model_providers.{name}]\nname = "{name}"\nbase_url = "{server.url}/v1"\nwire_api = "{api}"\n'
        f"request_max_retries = 0\nstream_max_retries = {retries}\n{more}\n"
    )


def launch(rig, *overrides, **env):
    flags = [word for override in overrides for word in ("-c", override)]
    client = Client([rig.binary, "app-server", *flags], rig.env | env, rig.workspace, rig.timeout)
    rig.clients.append(client)
    client.initialize()
    return client


def on(rig, server, api, model="m", name="vendor", top="", tables="", retries=0):
    rig.configure(top=top, tables=table(server, api, name, retries) + tables)
    client = launch(rig, f'model_provider="{name}"')
    return client, client.thread(model=model)


def ok(turn):
    assert turn["status"] == "completed", turn["error"]


def refusal(message, status=400, **fields):
    return status, {"error": {"type": "invalid_request_error", "message": message, **fields}}


def chat(*deltas, finish="stop", prompt_tokens=100):
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas or [{"content": "ok"}]]
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": 5, "total_tokens": prompt_tokens + 5}
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}, {"choices": [], "usage": usage}]
    return b"".join(b"data: %s\n\n" % json.dumps(chunk).encode() for chunk in chunks) + b"data: [DONE]\n\n"


def chat_call(name, extra=(), **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {
        "tool_calls": [
            {"index": 0, "id": f"call{next(_ids):05}", "type": "function", "function": function, **dict(extra)}
        ]
    }


def claude(stop="end_turn", input_tokens=100):
    return b"".join(map(sse, [
        {"type": "message_start", "message": {"usage": {"input_tokens": input_tokens}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "ok"}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]))  # fmt: skip


def stream(events):
    return b"".join(map(sse, events))


def png(width, height, noise=False):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + (os.urandom(3 * width) if noise else bytes(3 * width)) for _ in range(height))
    head = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", zlib.compress(rows, 1)) + chunk(b"IEND", b"")


def images(body):
    """The PNGs in a request to any of the three APIs."""
    return [base64.b64decode(found) for found in re.findall(r"iVBORw0KGgo[A-Za-z0-9+/=]*", json.dumps(body))]


def side(image):
    return max(struct.unpack(">II", image[16:24]))


def notices(heard):
    """What a provider that was asked directly had to tell the user."""
    return [event.text for event in heard.events if isinstance(event, Notice)]
