"""A scripted model and a stdio client, for driving any server that speaks the app-server protocol.

Standard library only, and blind to which server it drives, so one script can be run against
this project and against the reference (`codex` from the openai-codex-cli-bin package).
"""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import queue
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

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


class RpcError(Exception):
    def __init__(self, error: Json) -> None:
        super().__init__(f"{error['code']}: {error['message']}")
        self.code: int = error["code"]
        self.message: str = error["message"]


class Client:
    """One server process on stdio. `log` holds everything it sent, in order."""

    def __init__(self, argv: list[str], env: dict[str, str], cwd: Path, timeout: float) -> None:
        self.timeout = timeout
        self.log: list[Json] = []
        self.methods: dict[int, str] = {}
        self._unread: list[Json] = []
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        with open(cwd.parent / "stderr.log", "ab") as stderr:
            self.process = subprocess.Popen(
                argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=env, cwd=cwd
            )
        self.reading = threading.Event()
        self.reading.set()
        threading.Thread(target=self._pump, daemon=True).start()

    def _pump(self) -> None:
        for line in self.process.stdout:
            self._inbox.put(line)
            self.reading.wait()
        self._inbox.put(b"")

    def write(self, data: Json | bytes) -> None:
        self.process.stdin.write(data if isinstance(data, bytes) else json.dumps(data).encode() + b"\n")
        self.process.stdin.flush()

    def send(self, method: str, /, **params: Any) -> int:
        request_id = next(_ids)
        self.methods[request_id] = method
        self.write({"id": request_id, "method": method, "params": params})
        return request_id

    def result(self, request_id: int | str) -> Any:
        reply = self.until(lambda m: m.get("id") == request_id and "method" not in m, "a response")
        if "error" in reply:
            raise RpcError(reply["error"])
        return reply["result"]

    def ask(self, method: str, /, **params: Any) -> Any:
        return self.result(self.send(method, **params))

    def until(self, wanted: Callable[[Json], bool], what: str = "a message") -> Json:
        """Take the first message not yet taken that matches, waiting for it if need be."""
        for index, seen in enumerate(self._unread):
            if wanted(seen):
                return self._unread.pop(index)
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                line = self._inbox.get(timeout=max(0, deadline - time.monotonic()))
            except queue.Empty:
                raise TimeoutError(f"no {what} in {self.timeout} s") from None
            if not line:
                self._inbox.put(b"")
                raise EOFError(f"the server closed stdout before {what}")
            seen = json.loads(line)
            self.log.append(seen)
            if wanted(seen):
                return seen
            self._unread.append(seen)

    def expect(self, method: str) -> Json:
        return self.until(lambda m: m.get("method") == method, method)

    def events(self, method: str) -> list[Json]:
        return [m["params"] for m in self.log if m.get("method") == method]

    def forget(self) -> None:
        self.log.clear()
        self._unread.clear()

    def initialize(self, **capabilities: Any) -> Json:
        info = {"name": "rig", "version": "1"}
        result = self.ask("initialize", clientInfo=info, capabilities={"experimentalApi": True, **capabilities})
        self.write({"method": "initialized"})
        return result

    def thread(self, **params: Any) -> str:
        return self.ask("thread/start", **params)["thread"]["id"]

    def begin(self, thread_id: str, prompt: str, **params: Any) -> Json:
        return self.ask("turn/start", threadId=thread_id, input=text(prompt), **params)["turn"]

    def finish(self, turn_id: str) -> Json:
        def done(m: Json) -> bool:
            return m.get("method") == "turn/completed" and m["params"]["turn"]["id"] == turn_id

        return self.until(done, "turn/completed")["params"]["turn"]

    def turn(self, thread_id: str, prompt: str, **params: Any) -> Json:
        return self.finish(self.begin(thread_id, prompt, **params)["id"])

    def turns(self, thread_id: str) -> list[Json]:
        """The whole stored history, oldest first."""
        found: list[Json] = []
        cursor = None
        while True:
            page = self.ask(
                "thread/turns/list", threadId=thread_id, sortDirection="asc", itemsView="full", limit=100, cursor=cursor
            )
            found += page["data"]
            if not (cursor := page.get("nextCursor")):
                return found

    def close(self) -> None:
        self.reading.set()
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(5)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Rig:
    """A scratch home, a workspace and a scripted model, with servers started against them."""

    def __init__(self, binary: str, timeout: float = 20) -> None:
        self.binary = os.path.abspath(shutil.which(binary) or binary)
        self.timeout = timeout
        # Not under /tmp: a workspace-write sandbox leaves all of /tmp writable.
        self.root = Path(tempfile.mkdtemp(prefix="rig-", dir="/var/tmp"))
        self.home = self.root / "home"
        self.workspace = self.root / "workspace"
        self.home.mkdir()
        self.workspace.mkdir()
        self.model = Model()
        self.clients: list[Client] = []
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

    @property
    def env(self) -> dict[str, str]:
        return {"PATH": os.environ["PATH"], "HOME": str(self.root), "CODEX_HOME": str(self.home), "LANG": "C.UTF-8"}

    def spawn(self, *flags: str, binary: str | None = None) -> Client:
        client = Client([binary or self.binary, "app-server", *flags], self.env, self.workspace, self.timeout)
        self.clients.append(client)
        return client

    def start(self, *flags: str, binary: str | None = None) -> Client:
        client = self.spawn(*flags, binary=binary)
        client.initialize()
        return client

    def __enter__(self) -> Rig:
        return self

    def __exit__(self, *exc: object) -> None:
        for client in self.clients:
            client.close()
        self.model.close()
        shutil.rmtree(self.root, ignore_errors=True)


def items(turns: Iterable[Json], kind: str) -> Iterator[Json]:
    return (item for turn in turns for item in turn["items"] if item["type"] == kind)
