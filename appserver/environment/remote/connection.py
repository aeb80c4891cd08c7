"""One connection to an executor, over a WebSocket or a program's stdio. Nothing that arrives on it is trusted."""

import contextlib
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

import anyio
from anyio.abc import ByteStream

from appserver.config.caller import Caller
from appserver.config.environments import Executor
from appserver.config.schema.shell_environment import CORE, only
from appserver.rpc.messages import Invalid, Notification, Response, decode, encode
from appserver.rpc.outbox import Outbox
from appserver.rpc.pending import PendingRequests
from appserver.support.lines import MAX_LINE, LineSplitter
from appserver.support.process import Process, StreamName
from appserver.support.tasks import in_worker, task_group

QUIET_SECONDS = 10  # An executor that is silent so long is pinged.
PING_SECONDS = 15  # If it is still silent after this, the connection is dead.
SLOWEST_UPLOAD = 100_000  # Bytes a second. A ping waits behind what is being sent.
FAREWELL_SECONDS = 0.5
MAX_COMPLAINT = 2000

# What `ssh`, `docker` and `kubectl` need to find their way. The program may be a wrapper that hands its variables to
# the executor, so it gets no others.
_FOR_PROGRAMS = (
    *CORE, "SSH_AUTH_SOCK", "KRB5CCNAME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "KUBECONFIG", "CONTAINER_HOST",
    "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY",
)  # fmt: skip

Send = Callable[[list[bytes]], Awaitable[None]]


class Refusal(OSError):
    """The executor answered with an error."""

    def __init__(self, message: str, code: object) -> None:
        super().__init__(message[:MAX_COMPLAINT])
        self.code = code


class Dropped(OSError):
    """The connection ended. A request that was under way may or may not have been carried out."""


class Malformed(Dropped):
    """The executor said something that it must not. To ask again would only bring the same."""

    def __init__(self, what: str) -> None:
        super().__init__(f"the executor sent {what}")


class Connection:
    """Requests may be made at once. They are sent when `live` has connected."""

    def __init__(self, on_notification: Callable[[Notification], None], on_end: Callable[["Connection"], None]) -> None:
        self.fault: OSError | None = None  # Why it has ended.
        self._on_notification = on_notification
        self._on_end = on_end
        self._outbox = Outbox()
        self._pending = PendingRequests[None](1)
        self._scope = anyio.CancelScope()
        self._gone = anyio.Event()
        self._has_spoken = False
        self._heard_at = anyio.current_time()

    async def live(self, executor: Executor, caller: Caller) -> None:
        try:
            with self._scope:
                await (self._over_socket(executor, caller.variables) if executor.url else self._piped(executor, caller))
        except (Dropped, PermissionError) as error:
            self.drop(error)
        except (OSError, anyio.BrokenResourceError, anyio.EndOfStream) as error:
            self.drop(Dropped(str(error.__cause__ or error) or "the executor closed the connection"))
        finally:
            self.drop(Dropped("the connection was closed"))
            self._gone.set()

    async def ask(self, method: str, params: object) -> Any:
        """Raises OSError."""
        if self.fault:
            raise self.fault
        pending = self._pending.add(None)
        try:
            if len(message := encode({"id": pending.id, "method": method, "params": params})) > MAX_LINE:
                raise OSError(f"it is too much to send to the executor, which takes {MAX_LINE >> 20} MiB at a time")
            self._outbox.put(message)
            response = await pending.response()
        finally:
            self._pending.forget(pending)
        if response.error:
            raise Refusal(response.error.message, response.error.code)
        return response.result

    def tell(self, method: str, params: object) -> None:
        """A request whose answer is of no interest."""
        self._pending.forget(pending := self._pending.add(None))
        self._outbox.put(encode({"id": pending.id, "method": method, "params": params}))

    def notify(self, method: str, params: object) -> None:
        self._outbox.put(encode({"method": method, "params": params}))

    def drop(self, fault: OSError) -> None:
        self._scope.cancel()
        if not self.fault:
            self.fault = fault
            self._outbox.close()
            for pending in self._pending:
                pending.resolve(fault)
            self._on_end(self)

    async def close(self) -> None:
        """After what is queued has been carried out, unless that takes long."""
        with anyio.move_on_after(FAREWELL_SECONDS, shield=True), contextlib.suppress(OSError):
            await self.ask("environment/status", None)
        self.drop(Dropped("the connection was closed"))
        with anyio.move_on_after(2 * FAREWELL_SECONDS, shield=True):
            await self._gone.wait()

    async def _over_socket(self, executor: Executor, variables: Mapping[str, str]) -> None:
        from appserver.rpc.websocket import WebSocket

        url = urlsplit(executor.url or "")
        host, stream = url.hostname or "", None
        if url.scheme == "wss":
            from appserver.support.http.client import load_certificates
            from appserver.support.http.messages import NeverConnected

            try:
                context = await in_worker(load_certificates, variables)
            except NeverConnected as error:
                raise OSError(str(error)) from None
            stream = await anyio.connect_tcp(host, url.port or 443, ssl_context=context, tls_standard_compatible=False)
        opened: ByteStream = stream or await anyio.connect_tcp(host, url.port or 80)
        try:
            socket = await WebSocket.request(opened, url, executor.headers)
            async with self._talking(socket.send):
                while not socket.overflowing:
                    self._hear(await socket.receive())
                self._hear([None])
        finally:
            await anyio.aclose_forcefully(opened)

    async def _piped(self, executor: Executor, caller: Caller) -> None:
        lines, complaints, unended = LineSplitter(), bytearray(), 0

        async def hear(stream: StreamName, data: bytes) -> None:
            nonlocal unended
            if stream == "stderr":
                complaints.extend(data)
                del complaints[:-MAX_COMPLAINT]
            else:
                unended = 0 if b"\n" in data else unended + len(data)
                self._hear(lines.feed(data) if unended <= MAX_LINE else [None])

        async def send(messages: list[bytes]) -> None:
            with contextlib.suppress(BrokenPipeError):  # Its exit says more.
                await process.write(b"\n".join([*messages, b""]))

        argv = [executor.program or "", *executor.args]
        variables = only(caller.variables, _FOR_PROGRAMS) | executor.env
        async with Process(argv, os.path.join(caller.folder, executor.cwd or ""), variables, stdin=True) as process:
            try:
                async with self._talking(send):
                    code = await process.run(hear)
            finally:
                process.close_stdin()  # It is how an executor behind `ssh` or `docker` learns that it is to stop.
                with anyio.move_on_after(FAREWELL_SECONDS, shield=True):
                    await process.wait()
                process.signal(signal.SIGKILL)
        raise Dropped(f"`{argv[0]}` exited with code {code}. {complaints.decode(errors='replace')}".strip())

    @contextlib.asynccontextmanager
    async def _talking(self, send: Send) -> AsyncIterator[None]:
        async with task_group() as tasks:
            tasks.start_soon(self._write, send)
            tasks.start_soon(self._watch)
            yield
            tasks.cancel_scope.cancel()

    async def _write(self, send: Send) -> None:
        while messages := await self._outbox.take():
            if (size := sum(map(len, messages))) > SLOWEST_UPLOAD:
                self._heard_at = max(self._heard_at, anyio.current_time()) + size / SLOWEST_UPLOAD
            await send(messages)

    async def _watch(self) -> None:
        while True:
            await anyio.sleep_until((heard_at := self._heard_at) + QUIET_SECONDS)
            if self._heard_at == heard_at and self._has_spoken:  # Until it has, the time-out for connecting holds.
                self.tell("environment/status", None)
                await anyio.sleep(PING_SECONDS)
                if self._heard_at == heard_at:
                    raise Dropped(f"the executor has been silent for {QUIET_SECONDS + PING_SECONDS} s")
            elif not self._has_spoken:
                await anyio.sleep(1)

    def _hear(self, lines: list[bytes | None]) -> None:
        self._heard_at = anyio.current_time()
        for line in lines:
            if line is None:
                raise Malformed(f"a message of over {MAX_LINE >> 20} MiB")
            if isinstance(message := decode(line), Invalid):
                if self._has_spoken:  # Until then, it may be the greeting of a login shell.
                    raise Malformed("something that is not JSON-RPC")
            elif isinstance(message, Response):
                self._has_spoken = True
                self._pending.resolve(message)
            elif isinstance(message, Notification):
                self._on_notification(message)
