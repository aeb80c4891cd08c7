"""A session on an executor, kept through one connection after another."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import anyio

from appserver.config.environments import Environments, Executor
from appserver.config.layers import ConfigSource
from appserver.environment import wire
from appserver.environment.remote.connection import Connection, Dropped, Malformed, Refusal
from appserver.protocol.base import validator
from appserver.protocol.errors import RpcError
from appserver.rpc.messages import Notification
from appserver.support.clock import new_id, now_ms
from appserver.support.jsons import Json
from appserver.support.text import legible

REDIAL_SECONDS = 15
ANSWER_SECONDS = 120
SLOW_FAILURE_SECONDS = 5
MAX_TRIES = 3  # Of a request that may be repeated.
MAX_TEXT = 4096
CLOCKS_AGREE_MS = 2000  # A smaller difference may be only the time that the answer took.


class Greeting(NamedTuple):
    """What an executor says of itself."""

    session: str
    shell: str
    cwd: str | None
    home: str | None
    ours: wire.Welcome | None  # None for an executor that has only the reference's methods.
    behind_ms: int  # Its clock, against the server's.


class Listener(Protocol):
    """A process, as the link knows it."""

    def hear(self, method: str, params: Json) -> None:
        """Raises ValueError, TypeError or LookupError if that is malformed."""

    def wake(self) -> None:
        """The connection has ended."""


class Link:
    """It connects when it is first used, and again when it is used after a drop. Its methods raise OSError."""

    def __init__(
        self,
        source: ConfigSource,
        environment_id: str,
        thread_id: str | None = None,
        durable: bool = False,
        session: str | None = None,
        on_change: Callable[[bool], None] = lambda connected: None,
    ) -> None:
        """`session` is one to adopt, which an earlier server of the thread left."""
        self.environment_id = environment_id
        self.session = session
        self.greeting: Greeting | None = None
        self.outlives_us = False  # Whether another server could adopt the session.
        self.listeners: dict[str, Listener] = {}
        self._source = source
        self._hello = wire.Hello(wire.VERSION, new_id(), True, environment_id, thread_id, durable)
        self._on_change = on_change
        self._connection: Connection | None = None
        self._dialling = anyio.Lock(fast_acquire=True)
        self._redial_until = anyio.current_time() + REDIAL_SECONDS if session else 0.0
        self._failure: OSError | None = None
        self._resting_until = 0.0  # The steps of one call must not each wait for an executor that is silent.
        self._owed: list[tuple[str, object]] = []
        self._closed = False

    async def reach(self) -> tuple[Connection, Greeting]:
        earlier = self._failure
        while not (self._connection and self.greeting):
            async with self._dialling:
                if self._failure and (self._failure is not earlier or anyio.current_time() < self._resting_until):
                    raise self._failure
                if not self._connection:
                    await self._keep_dialling()
        return self._connection, self.greeting

    async def ask(self, method: str, params: object, once: bool = False, seconds: float = ANSWER_SECONDS) -> Any:
        """A request is sent again after a drop, unless it may be carried out only `once`."""
        tries_left = 1 if once else MAX_TRIES
        with anyio.move_on_after(seconds):
            while True:
                connection, _ = await self.reach()
                try:
                    return await connection.ask(method, params)
                except Dropped as error:
                    if isinstance(error, Malformed) or not (tries_left := tries_left - 1):
                        raise
        raise Dropped(f"the executor did not answer in {seconds:g} s")

    async def call(self, result: Any, name: str, *arguments: object, **options: Any) -> Any:
        """One of the methods that only our executor has. The answer must be of the type `result`."""
        answer = await self.ask(wire.OURS + name, wire.pack(arguments), **options)
        try:
            return validator(result).validate_python(wire.unpack(answer))
        except ValueError:
            raise Malformed(f"a malformed answer to `{name}`") from None

    def tell(self, method: str, params: object) -> None:
        """With no connection, it is sent once the session has been resumed."""
        if self._connection:
            self._connection.tell(method, params)
        else:
            self._owed.append((method, params))

    async def close(self) -> None:
        self._closed = True
        if self._connection:
            await self._connection.close()

    async def _keep_dialling(self) -> None:
        pause = 0.05
        while True:
            began = anyio.current_time()
            try:
                return await self._dial()
            except (OSError, RpcError) as error:
                hopeless = self._closed or isinstance(error, PermissionError | Malformed | RpcError)
                if hopeless or anyio.current_time() + pause > self._redial_until:
                    self._failure = OSError(legible(f"environment `{self.environment_id}` cannot be reached: {error}"))
                    if (now := anyio.current_time()) - began > SLOW_FAILURE_SECONDS:
                        self._resting_until = now + SLOW_FAILURE_SECONDS
                    raise self._failure from None
            await anyio.sleep(pause)
            pause = min(2 * pause, 1)

    async def _dial(self) -> None:
        executor = Environments.read(self._source).find(self.environment_id)
        self.outlives_us = bool(executor.url)
        resumed = self.session if executor.url else None
        try:
            connection, greeting = await self._initialize(executor, resumed)
        except Refusal as refusal:
            if not resumed or (refusal.code == wire.STILL_ATTACHED and anyio.current_time() + 1 < self._redial_until):
                raise
            connection, greeting = await self._initialize(executor, None)  # The session has ended.
        owed, self._owed = self._owed, []
        for request in owed if greeting.session == self.session else ():
            connection.tell(*request)
        self._connection, self.greeting, self.session = connection, greeting, greeting.session
        self._hello = self._hello._replace(first=False)
        self._on_change(True)

    async def _initialize(self, executor: Executor, session: str | None) -> tuple[Connection, Greeting]:
        connection = Connection(self._hear, self._ended)
        if not self._closed:
            self._source.resources.start_soon(connection.live, executor, self._source.caller)
        hello = {"clientName": "appserver", "resumeSessionId": session, "appserver": self._hello._asdict()}
        try:
            with anyio.move_on_after(0 if self._closed else executor.patience):
                greeting = _greeting(await connection.ask("initialize", hello))
                connection.notify("initialized", {})
                if connection.fault or self._closed:
                    raise connection.fault or Dropped("the thread is closed")
                return connection, greeting
            raise Dropped("the thread is closed" if self._closed else f"it gave no answer in {executor.patience:g} s")
        except BaseException:
            connection.drop(Dropped("it was not wanted"))
            raise

    def _hear(self, notification: Notification) -> None:
        try:
            if notification.method.startswith("process/") and (
                listener := self.listeners.get(notification.params["processId"])
            ):
                listener.hear(notification.method, notification.params)
        except (ValueError, TypeError, LookupError):
            raise Malformed("malformed news of a process") from None

    def _ended(self, connection: Connection) -> None:
        if connection is self._connection:
            self._connection = None
            self._redial_until = anyio.current_time() + REDIAL_SECONDS
            for listener in self.listeners.values():
                listener.wake()
            if not self._closed:
                self._on_change(False)


def _greeting(answer: Any) -> Greeting:
    try:
        info, ours = answer["environmentInfo"], answer.get("appserver")
        session, shell = answer["sessionId"], info["shell"]["path"]
        if info.get("platformOs") == "windows":
            raise PermissionError("it runs on Windows, which is not supported")
        cwd, home = _path(info.get("cwd")), _path(info.get("userHomeDir"))
        if not all(
            isinstance(text, str) and text.isprintable() and 0 < len(text) < MAX_TEXT for text in (session, shell)
        ):
            raise ValueError
        welcome = None
        if ours and ours["version"] == wire.VERSION:
            welcome = validator(wire.Welcome).validate_python(wire.unpack(ours))
    except (ValueError, TypeError, LookupError, AttributeError):
        raise Malformed("a malformed answer to `initialize`") from None
    if os.path.basename(shell) not in ("bash", "zsh", "sh", "dash", "ksh"):  # Models write for these.
        shell = "/bin/sh"
    behind = now_ms() - welcome.now_ms if welcome else 0
    return Greeting(session, shell, cwd, home, welcome, behind if abs(behind) > CLOCKS_AGREE_MS else 0)


def _path(uri: object) -> str | None:
    if uri and len(path := wire.from_uri(uri)) < MAX_TEXT:
        return legible(path)
    return None
