"""A rollout that this server is writing: appended to a spool at once, and sent to the database shortly after."""

import contextlib
from collections.abc import Callable

import anyio
from anyio.abc import TaskGroup

from appserver.rollout.format.header import Header
from appserver.rollout.format.records import Record
from appserver.rollout.log import InDoubt, TakenOver
from appserver.rollout.rollout import Folded, Rollout
from appserver.store.postgres.changes import RolloutChange
from appserver.store.postgres.writer import Writer
from appserver.support.log import log

SEND_AFTER = 0.05  # Seconds. Records that come together go together, and a commit that comes first takes them along.
SEND_AGAIN_AFTER = 0.5
CLOSE_SECONDS = 0.5


class PostgresLog:
    """It holds the thread's lease while a turn is running. Otherwise any server may take the thread."""

    path = None
    rollout: Rollout  # Of which this is the log.

    def __init__(self, writer: Writer, tasks: TaskGroup, on_done: Callable[["PostgresLog"], None]) -> None:
        """`on_done` is called once it is closed and has nothing left to send."""
        self.writer = writer
        self.closed = False
        self._spool = writer.copy.spool
        self._tasks = tasks
        self._on_done = on_done
        self._lost = anyio.Event()
        self._sending = anyio.Lock(fast_acquire=True)
        self._sender_started = False
        self._cut_due: anyio.Event | None = None

    @property
    def size(self) -> int:
        return self._spool.size

    @property
    def running(self) -> str | None:
        """The turn that needs the lease, from its opening record to its closing one."""
        turn = self.rollout.fold.history.find(self.rollout.running)
        return turn.id if turn and turn.status == "inProgress" and not self.closed else None

    @property
    def holds_lease(self) -> bool:
        return bool(self.writer.running and not self.writer.taken and self.running)

    def read(self, offset: int, size: int) -> bytes:
        return self._spool.read(offset, size)

    def append(self, data: bytes) -> int:
        self._check_ours()
        if self.closed:
            raise OSError("the thread has been closed")
        start = self._spool.append(data)
        self._send_soon()
        return start

    def withhold(self) -> None:
        """A commit has failed. Send nothing until its records have been cut."""
        self._cut_due = anyio.Event()

    def cut(self, size: int) -> None:
        assert size >= self.writer.size, "what is known to be stored was never refused"
        self._spool.size = size
        self.writer.disown()
        if self._cut_due:
            self._cut_due.set()
        self._cut_due = None
        self._send_soon()

    async def confirm(self) -> None:
        async with self._sending:
            # A write renews the lease, so that a tool starts with the whole of one.
            if self._behind or self.running:
                await self._send()
            elif self.size and not self.writer.taken:
                await self.writer.check()
            self._check_ours()

    async def commit(self) -> None:
        end = self.size
        async with self._sending:
            try:
                if self.writer.size < end:
                    await self._send()
            except OSError as error:
                raise InDoubt(str(error)) if self.writer.unanswered else error from None
            if self.writer.size < end:
                await self.writer.settle()
        if self.writer.size < end:
            self._check_ours()

    async def catch_up(self, retry: bool = True) -> None:
        """Send whatever the store lacks, unless the thread has been taken."""
        async with self._sending:
            if self._behind:
                await self._send(retry)
        if self.closed and not self._behind:
            self._on_done(self)

    async def lost(self) -> None:
        await self._lost.wait()

    def lose(self) -> None:
        """Another server has the thread."""
        self.writer.taken = True
        self._lost.set()

    async def close(self) -> None:
        """If the store is away, sending goes on afterwards for as long as the server runs."""
        self.closed = True
        with contextlib.suppress(OSError), anyio.move_on_after(CLOSE_SECONDS):
            await self.catch_up()
            return
        self._send_soon()

    @property
    def _behind(self) -> bool:
        writer = self.writer
        return not writer.taken and (writer.in_doubt or writer.size != self.size or writer.running != self.running)

    def _check_ours(self) -> None:
        if self.writer.taken:
            self.lose()
            raise TakenOver("another server has taken the thread")

    async def _send(self, retry: bool = True) -> None:
        if self._cut_due:
            await self._cut_due.wait()
        if not self.writer.taken:
            await self.writer.write(RolloutChange.of(self.rollout, self.writer.size, self.running), retry)
        if self.writer.taken:
            self.lose()

    def _send_soon(self) -> None:
        if not self._sender_started:
            self._sender_started = True
            self._tasks.start_soon(self._send_in_background)

    async def _send_in_background(self) -> None:
        pause = SEND_AFTER
        while self._behind:
            await anyio.sleep(pause)
            try:
                await self.catch_up(retry=False)  # A commit must not have to wait for these retries before its own.
                pause = SEND_AFTER
            except OSError as error:
                log("info", "records could not be sent yet", cause=str(error))
                pause = SEND_AGAIN_AFTER
            except Exception:  # One thread's fault must not end the others. Its next commit will fail with it.
                log("error", "records could not be sent", exc_info=True)
                break
        self._sender_started = False
        if self.closed:
            self._on_done(self)


class PostgresRollout(Rollout):
    """A rollout whose log sends in the background, and so has to hear at once that a commit is being taken back."""

    log: PostgresLog

    def __init__(self, header: Header, log: PostgresLog, known: Folded | None) -> None:
        super().__init__(header, log, known)
        log.rollout = self

    async def _take_back(self, start: int, unwritten: list[Record], refused: set[str]) -> None:
        self.log.withhold()
        await super()._take_back(start, unwritten, refused)
