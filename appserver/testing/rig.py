"""A scratch home with servers started in it, and a blocking JSON-RPC client. Neither knows the server's insides."""

import contextlib
import itertools
import json
import os
import queue
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json

if TYPE_CHECKING:
    from anyio.abc import Process

    from appserver.client import Client
    from appserver.client.approvals import ApprovalHandler
    from appserver.client.questions import QuestionHandler

SCRATCH = "/var/tmp"  # Not /tmp, all of which a workspace-write sandbox leaves writable.
PREFIX = "rig-"
FIRST_ID = 1001  # Clear of the ids that a test writes by hand.
EXIT_SECONDS = 5

CONFIG = """\
model = "scripted"
model_provider = "script"
dump_model_requests = true

[model_providers.script]
wire_api = "scripted"
script = "replies.jsonl"
"""


class Refused(RpcError):
    """The server answered a `RawClient` with an error."""

    def __init__(self, error: Json) -> None:
        super().__init__(error["message"], error["code"], error.get("data"))

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class RawClient:
    """One server process on stdio. `log` has what the server sent, in order, as far as it has been waited for."""

    def __init__(self, argv: list[str], env: Mapping[str, str], cwd: Path, timeout: float) -> None:
        """The server's stderr is appended to `stderr.log`, beside `cwd`."""
        self.timeout = timeout
        self.log: list[Json] = []
        self.methods: dict[int, str] = {}  # Of each request that was sent, by its id.
        self._unread: list[Json] = []
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        pipe = subprocess.PIPE
        with open(cwd.parent / "stderr.log", "ab") as stderr:
            self.process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=stderr, env=env, cwd=cwd)
        self.reading = threading.Event()  # Clear it to play a client that has stopped reading.
        self.reading.set()
        threading.Thread(target=self._pump, daemon=True).start()

    def write(self, data: Json | bytes) -> None:
        """Send any message, or any bytes."""
        assert self.process.stdin
        self.process.stdin.write(data if isinstance(data, bytes) else json.dumps(data).encode() + b"\n")
        self.process.stdin.flush()

    def send(self, method: str, /, **params: Any) -> int:
        """Make a request without waiting. `result` takes the id that this returns."""
        request_id = next(self._ids)
        self.methods[request_id] = method
        self.write({"id": request_id, "method": method, "params": params})
        return request_id

    def result(self, request_id: int | str) -> Any:
        reply = self.until(lambda message: message.get("id") == request_id and "method" not in message, "a response")
        if "error" in reply:
            raise Refused(reply["error"])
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
            message: Json = json.loads(line)
            self.log.append(message)
            if wanted(message):
                return message
            self._unread.append(message)

    def expect(self, method: str) -> Json:
        """Take the next notification or request of this method."""
        return self.until(lambda message: message.get("method") == method, method)

    def events(self, method: str) -> list[Json]:
        """The params of each message of this method in the log."""
        return [message["params"] for message in self.log if message.get("method") == method]

    def forget(self) -> None:
        self.log.clear()
        self._unread.clear()

    def initialize(self, **capabilities: Any) -> Json:
        info = {"name": "rig", "version": "1"}
        result: Json = self.ask("initialize", clientInfo=info, capabilities={"experimentalApi": True, **capabilities})
        self.write({"method": "initialized"})
        return result

    def thread(self, **params: Any) -> str:
        """Start a thread, and return its id."""
        return str(self.ask("thread/start", **params)["thread"]["id"])

    def begin(self, thread_id: str, prompt: str, **params: Any) -> Json:
        """Start a turn, without waiting for its end."""
        parts = [{"type": "text", "text": prompt}]
        return dict(self.ask("turn/start", threadId=thread_id, input=parts, **params)["turn"])

    def finish(self, turn_id: str) -> Json:
        """The turn, once it has ended."""

        def ends(message: Json) -> bool:
            return message.get("method") == "turn/completed" and message["params"]["turn"]["id"] == turn_id

        return dict(self.until(ends, "turn/completed")["params"]["turn"])

    def turn(self, thread_id: str, prompt: str, **params: Any) -> Json:
        return self.finish(self.begin(thread_id, prompt, **params)["id"])

    def turns(self, thread_id: str) -> list[Json]:
        """The whole stored history, oldest first."""
        params = {"threadId": thread_id, "sortDirection": "asc", "itemsView": "full", "limit": 100}
        page = self.ask("thread/turns/list", **params)
        found: list[Json] = list(page["data"])
        while cursor := page.get("nextCursor"):
            page = self.ask("thread/turns/list", **params, cursor=cursor)
            found += page["data"]
        return found

    def close(self) -> None:
        """End the server's stdin, and wait for it to exit."""
        assert self.process.stdin
        self.reading.set()
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    @cached_property
    def _ids(self) -> Iterator[int]:
        return itertools.count(FIRST_ID)

    def _pump(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self._inbox.put(line)
                self.reading.wait()
        self._inbox.put(b"")


class Rig:
    """A scratch home and workspace, whose servers have a scripted model. The end of a `with` block removes it all."""

    def __init__(self, program: str | None = None, timeout: float = 20) -> None:
        """`program` is by default the `appserver` of this Python. A `RawClient` waits `timeout` for a message."""
        found = shutil.which(program or "appserver", path=None if program else _own_path())
        if not found:
            raise FileNotFoundError(f"there is no program `{program or 'appserver'}` to test against")
        self.program = os.path.abspath(found)
        self.timeout = timeout
        self.root = Path(tempfile.mkdtemp(prefix=PREFIX, dir=SCRATCH)).resolve()
        self.home = self.root / "home"
        self.workspace = self.root / "workspace"
        self.clients: list[RawClient] = []
        self.variables = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self.root),
            "LANG": "C.UTF-8",
        }
        self._hosted: list[Process] = []  # The servers of `connect`.
        self.home.mkdir()
        self.workspace.mkdir()
        self._set_up_model()

    @property
    def env(self) -> dict[str, str]:
        """The whole environment for a server: `variables`, and `home` as its home. It has no key."""
        return {"CODEX_HOME": str(self.home), **self.variables}

    @property
    def stderr(self) -> str:
        """What the servers of `spawn` and `start` have written there."""
        log = self.root / "stderr.log"
        return log.read_text(errors="replace") if log.exists() else ""

    @property
    def model_requests(self) -> list[Json]:
        """The body of each request to the model, retries included, oldest first, in the form of OpenAI's Responses."""
        dumps = self.home.glob("appserver/requests/*-request.txt")
        in_order = sorted(dumps, key=lambda path: (path.stat().st_mtime_ns, path.name))
        bodies = (path.read_bytes().partition(b"\n\n")[2] for path in in_order)
        return [json.loads(body) for body in bodies if body]  # One that is empty is just being written.

    def script(self, *replies: str | Mapping[str, Any] | os.PathLike[str]) -> None:
        """Add lines to the model's script: a line's fields, a string to answer with, or a file of lines."""
        with open(self.home / "replies.jsonl", "a", encoding="utf-8") as script:
            for reply in replies:
                if isinstance(reply, os.PathLike):
                    print(Path(reply).read_text(encoding="utf-8-sig").rstrip(), file=script)
                else:
                    print(json.dumps({"text": reply} if isinstance(reply, str) else dict(reply)), file=script)

    def configure(self, toml: str) -> None:
        """Lay these settings over the rig's own, in place of any that an earlier call gave."""
        (self.home / "appserver").mkdir(exist_ok=True)
        (self.home / "appserver" / "config.toml").write_text(toml, encoding="utf-8")

    def spawn(self, *flags: str, binary: str | None = None) -> RawClient:
        """A new server, which has been sent nothing yet."""
        client = RawClient([binary or self.program, "app-server", *flags], self.env, self.workspace, self.timeout)
        self.clients.append(client)
        return client

    def start(self, *flags: str, binary: str | None = None) -> RawClient:
        """A new server, after the handshake."""
        client = self.spawn(*flags, binary=binary)
        client.initialize()
        return client

    @contextlib.asynccontextmanager
    async def connect(
        self, *flags: str, on_approval: "ApprovalHandler | None" = None, on_question: "QuestionHandler | None" = None
    ) -> "AsyncIterator[Client]":
        """A new server, and the library's client of it."""
        import anyio

        from appserver.client.client import attached
        from appserver.client.connection.process import ServerProcess

        process = await anyio.open_process([self.program, "app-server", *flags], env=self.env, cwd=self.workspace)
        self._hosted.append(process)
        try:
            async with attached(ServerProcess(process), on_approval, on_question) as client:
                yield client
        finally:
            self._hosted.remove(process)

    def kill(self) -> None:
        """End every server that the rig has started with SIGKILL, as in a crash."""
        for process in self._hosted:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGKILL)  # `process.kill` is for the event loop's own thread.
        for client in self.clients:
            client.kill()

    def restart(self, *flags: str) -> RawClient:
        """`kill`, and then `start` in the same home."""
        self.kill()
        return self.start(*flags)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for client in self.clients:
            client.close()
        shutil.rmtree(self.root, ignore_errors=True)

    def _set_up_model(self) -> None:
        (self.home / "config.toml").write_text(CONFIG)
        self.script()


def _own_path() -> str:
    """This Python's programs come first, whether or not its environment has been activated."""
    return os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
