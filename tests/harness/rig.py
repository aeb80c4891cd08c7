"""The rig of `appserver.testing`, with a model that is a real endpoint on loopback in place of the scripted provider.

So a test can send any bytes as the model's reply, and can be run against the reference (`codex`, from the
openai-codex-cli-bin package) as well as against this project.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from appserver import testing

Client = testing.RawClient
RpcError = testing.Refused
Json = dict[str, Any]
# A reply is an HTTP status, or steps: an event, encoded events, seconds to pause, or a gate to wait on.
Step = Json | bytes | float | threading.Event
Reply = int | Iterable[Step]

_ids = itertools.count(1)

# Keeps the reference from contacting anything but the scripted model.
CONFIG = """\
model = "scripted"
model_provider = "scripted"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
chatgpt_base_url = "{url}/unused"
{top}
[analytics]
enabled = false

[features]
plugins = false
remote_plugin = false
apps = false
shell_snapshot = false
daemon_auto_start = false
unbounded_connection_retries = false
{features}
[model_providers.scripted]
name = "{provider_name}"
base_url = "{url}/v1"
wire_api = "responses"
request_max_retries = {retries}
stream_max_retries = {retries}
{tables}
"""


def sse(event: Json) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def response(*steps: Step, tokens: int = 10) -> list[Step]:
    """One whole model response around the given output events."""
    rid = f"resp_{next(_ids)}"
    usage = {"input_tokens": tokens - 1, "output_tokens": 1, "total_tokens": tokens}
    return [
        {"type": "response.created", "response": {"id": rid}},
        *steps,
        {"type": "response.completed", "response": {"id": rid, "usage": usage}},
    ]


def message(*pieces: str | float | threading.Event) -> list[Step]:
    """An assistant message streamed piece by piece, with pauses or gates where they stand."""
    item = {"type": "message", "role": "assistant", "id": f"msg_{next(_ids)}"}
    text = "".join(p for p in pieces if isinstance(p, str))
    delta = {"type": "response.output_text.delta", "item_id": item["id"]}
    return [
        {"type": "response.output_item.added", "item": {**item, "content": []}},
        *({**delta, "delta": p} if isinstance(p, str) else p for p in pieces),
        output({**item, "content": [{"type": "output_text", "text": text}]}),
    ]


def output(item: Json) -> Json:
    return {"type": "response.output_item.done", "item": item}


def say(*pieces: str | float | threading.Event, tokens: int = 10) -> list[Step]:
    return response(*message(*pieces), tokens=tokens)


def call(name: str, **arguments: Any) -> list[Step]:
    item = {"type": "function_call", "call_id": f"call_{next(_ids)}", "name": name}
    return response(output({**item, "arguments": json.dumps(arguments)}))


def text(value: str) -> list[Json]:
    return [{"type": "text", "text": value}]


class Model:
    """A Responses endpoint on loopback. Plays queued replies, then `default`, and keeps requests."""

    def __init__(self, default: Callable[[bytes], Reply] = lambda body: say("ok")) -> None:
        self.default = default
        self.keep_requests = True
        self.requests: list[Json] = []
        self.keyed: list[tuple[str | None, bytes]] = []  # The `authorization` of each request, with its body.
        self.compacted: Json | None = None  # The answer to POST /responses/compact.
        self._replies: queue.SimpleQueue[Reply] = queue.SimpleQueue()
        model = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def log_message(self, *args: object) -> None:
                pass

            def handle(self) -> None:
                self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with contextlib.suppress(ConnectionError):
                    super().handle()

            def do_GET(self) -> None:
                self.send_error(404)

            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["content-length"]))
                model.keyed.append((self.headers["authorization"], body))
                if self.path.endswith("/responses/compact") and model.compacted:
                    model.requests.append(json.loads(body))
                    answer = json.dumps(model.compacted).encode()
                    self.send_response(200)
                    self.send_header("content-type", "application/json")
                    self.send_header("content-length", str(len(answer)))
                    self.end_headers()
                    self.wfile.write(answer)
                    return
                reply = model._reply_to(body) if self.path.endswith("/responses") else 404
                if isinstance(reply, int):
                    self.send_error(reply)
                    return
                self.send_response(200)
                self.send_header("content-type", "text/event-stream")
                self.send_header("transfer-encoding", "chunked")
                self.end_headers()
                for step in reply:
                    if isinstance(step, float):
                        time.sleep(step)
                    elif isinstance(step, threading.Event):
                        step.wait(60)
                    else:
                        data = step if isinstance(step, bytes) else sse(step)
                        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
                self.wfile.write(b"0\r\n\r\n")

        class Http(ThreadingHTTPServer):
            request_queue_size = 1024

        self._http = Http(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()

    def will(self, *replies: Reply) -> None:
        for reply in replies:
            self._replies.put(reply)

    def saw(self, index: int = -1) -> str:
        """The input of one request as text, for `in` checks."""
        return json.dumps(self.requests[index]["input"], ensure_ascii=False)

    def close(self) -> None:
        self._http.shutdown()
        self._http.server_close()

    def _reply_to(self, body: bytes) -> Reply:
        if self.keep_requests:
            self.requests.append(json.loads(body))
        try:
            return self._replies.get_nowait()
        except queue.Empty:
            return self.default(body)


class Rig(testing.Rig):
    """A scratch home, a workspace and a `Model`, with servers started against them."""

    @property
    def binary(self) -> str:
        return self.program

    def _set_up_model(self) -> None:
        self.model = Model()
        self.configure()

    def configure(
        self, top: str = "", features: str = "", tables: str = "", retries: int = 0, provider_name: str = "scripted"
    ) -> None:
        (self.home / "config.toml").write_text(
            CONFIG.format(
                url=self.model.url,
                top=top,
                features=features,
                tables=tables,
                retries=retries,
                provider_name=provider_name,
            )
        )

    def __exit__(self, *exc: object) -> None:
        super().__exit__(*exc)
        self.model.close()


def items(turns: Iterable[Json], kind: str) -> Iterator[Json]:
    return (item for turn in turns for item in turn["items"] if item["type"] == kind)
