"""A loaded thread and its rules. Whoever calls a method that changes it holds its lock."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

import anyio
from anyio.abc import TaskStatus

from appserver.config.layers import Config, ConfigError
from appserver.config.thread_settings import Settings
from appserver.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, RpcError, ThreadRefusal
from appserver.protocol.turns import WireTurn
from appserver.rollout.fold.unfinished import turn_record
from appserver.rollout.format.records import Record, response_item
from appserver.rollout.rollout import CommitError, StorageError
from appserver.rollout.wire_turns import shown_turn
from appserver.support.log import log
from appserver.support.tasks import in_worker
from appserver.threads.setup import Setup, reloaded
from appserver.threads.state import queue
from appserver.threads.state.goals import Goals
from appserver.threads.state.mcp_servers import Servers
from appserver.threads.state.state import ThreadState
from appserver.threads.state.user_input import Input
from appserver.threads.turn import after_crash, lifecycle
from appserver.threads.turn.loop import RegularTurn
from appserver.threads.turn.turn import Options, OtherThreads, Parts, Turn


class Family(OtherThreads, Protocol):
    """All that a thread may ask of other threads, and of the server that holds them."""

    async def reopen_unfinished(self, thread: "LoadedThread") -> None:
        """Load the sub-agents of a durable thread that have work left, and set them going."""

    def check_open(self, state: ThreadState) -> None:
        """Raise RpcError if the thread may start no turn, as while the server drains."""

    def turn_ended(self, turn: Turn) -> None:
        """Set going whatever follows from it."""

    def taken_over(self, state: ThreadState) -> None:
        """Another server has become the thread's writer."""


class LoadedThread:
    """The one owner of a thread's rollout, its turn and its processes.

    Every change is committed before it takes effect, so one that is refused leaves no trace.
    """

    def __init__(self, state: ThreadState, family: Family, lock: anyio.Lock) -> None:
        self.id = state.id
        self.state = state
        self.rollout = state.rollout
        self.goals = Goals(state)
        self.servers = Servers(state)
        self.parts = Parts(state, self.goals, self.servers, family)
        self.family = family
        self.turn: Turn | None = None
        self.lock = lock
        self._outlasting: dict[anyio.CancelScope, str] = {}  # Work that may outlast its turn, and that turn's id.
        self._farewell_due = not state.rollout.header.parent_id
        self.newly_loaded = True  # Its sub-agents may have work left from its last server.
        self._gone = anyio.Event()

    @property
    def config(self) -> Config:
        return self.state.config

    async def live(self, task_status: TaskStatus[None]) -> None:
        """Everything that the thread starts runs inside this, and ends with it."""
        try:
            async with self.state.tasks:
                self.servers.start()
                task_status.started()
                await self.rollout.log.lost()
                self.family.taken_over(self.state)
                await anyio.sleep_forever()
        except Exception:  # One thread's fault must not end the others.
            log("error", "a thread failed", thread_id=self.id, exc_info=True)
        finally:
            self.state.closing = True
            with contextlib.suppress(StorageError):
                self.rollout.flush()
            with anyio.CancelScope(shield=True):
                await self.rollout.log.close()
                await self.state.close_environments()
            self._gone.set()

    async def close(self, farewell: bool = True) -> None:
        farewell, self._farewell_due = farewell and self._farewell_due, False
        self.state.closing = True
        try:
            await self.stop_turn()
            if farewell:
                await self.state.hook("SessionEnd", self.state.settings, {"reason": "other"})
        finally:
            self.state.tasks.cancel_scope.cancel()
            with anyio.CancelScope(shield=True):
                await self._gone.wait()

    async def commit(self, *records: Record, settings: Settings | None = None) -> None:
        """Store the records, with any new settings, which hold from the next turn."""
        with self._failing_the_turn_too():
            await self.rollout.commit(*self.state.unsaved_settings(settings), *records)
        self.state.settings = settings or self.state.settings

    async def update_settings(self, settings: Settings) -> None:
        state, setup = self.state, None
        if self._lacks_project(settings):
            setup = await in_worker(reloaded, state.config, settings, state.provider, state.hooks.declared)
        if self.rollout.log.size:  # Settings alone are no reason to store a thread.
            await self.commit(settings=settings)
        state.settings = settings
        if setup:
            self.take_up(setup._replace(settings=settings))

    def _lacks_project(self, settings: Settings) -> bool:
        """It was set up on an executor, and so has not read the rules and config of the folder that it now moves to."""
        return self.state.config.remote and not settings.remote

    def take_up(self, setup: Setup) -> None:
        """Go on with another configuration. Its settings must be the thread's already."""
        self.state.take_up(setup)
        self.servers.start()

    async def change_setup(self, setup: Setup, *records: Record) -> None:
        """Store its settings with the records, and go on with it. Its restrictions bind a running turn at once."""
        await self.commit(*records, settings=setup.settings)
        self.take_up(setup)
        if self.turn:
            self.turn.restrict(setup.settings)
        self.state.broadcast("thread/settings/updated", threadSettings=setup.settings.to_wire())

    async def reload(self) -> None:
        """Take up what the config files now say. It needs no lock, as the settings stay."""
        state = self.state
        config, provider = state.config, state.provider
        try:
            setup = await in_worker(reloaded, config, state.settings, provider, state.hooks.declared)
        except ConfigError as error:
            state.warn(error.message)
            return
        if state.config is not config or state.closing:
            return
        if state.provider is provider:
            self.take_up(setup._replace(settings=state.settings))
        else:  # A resume has changed it meanwhile.
            await self.reload()

    async def submit(self, given: Input, options: Options | None = None, settings: Settings | None = None) -> Turn:
        """Steer the running turn, or else start one. Either way the input is durable when this returns."""
        await self.pick_up()
        if settings and self._lacks_project(settings):
            await self.update_settings(settings)
        if not ((turn := self.turn) and turn.accepting):
            return await self.begin(RegularTurn(self.parts, options, settings), given, settings)
        await self._steer(turn, given, settings, INTERNAL_ERROR)
        if self.state.settings != turn.settings:
            turn.restrict(self.state.settings)
        if options:
            turn.tighten(options)
        return turn

    async def continue_turn(self) -> Turn:
        """Go on with the last turn, which was cut off."""
        await self.rollout.settled()
        return await self.begin(after_crash.rebuilt(self.parts))

    async def pick_up(self) -> None:
        """Go on with whatever a durable thread was doing when it was cut off."""
        if not self.rollout.header.durable or self.turn:
            return
        if self.newly_loaded:
            try:
                await self.family.reopen_unfinished(self)
            except OSError as error:
                raise StorageError(error) from None
            self.newly_loaded = False
        if problem := after_crash.why_not_continue(self.rollout):
            await self.end_cut_off(problem)
        elif self.rollout.fold.unfinished.to_continue:
            await self.continue_turn()

    async def end_cut_off(self, error: str | None = None) -> None:
        await self.commit(*after_crash.end_records(self.rollout, error))
        ended = shown_turn(self.rollout, self.rollout.fold.history.turns[-1], "notLoaded", with_usage=True)
        self.goals.held = True
        self.state.audience.notify("turn/completed", {"turn": ended})

    async def steer(self, turn_id: str, given: Input) -> None:
        if not (turn := self.turn) or not turn.accepting:
            raise RpcError("no active turn to steer")
        if turn.id != turn_id:
            raise RpcError(f"expected active turn id `{turn_id}` but found `{turn.id}`")
        await self._steer(turn, given, None, INVALID_REQUEST)

    async def begin(
        self, turn: Turn, given: Input | None = None, settings: Settings | None = None, *also: Record
    ) -> Turn:
        """End any running turn, and start this one. It runs once the caller next waits, so after their response."""
        self.family.check_open(self.state)
        await self.state.reach(turn.settings)
        await self.stop_turn(replacing=True)
        # Their list is sized to the model's window, and stored with the opening.
        if self.state.skills_for(turn.settings):
            await turn.provider.learn(turn.settings.model)
        if self.state.closing:
            raise ThreadRefusal("threadNotFound", f"thread not found: {self.id}")
        self.turn, self.rollout.running = turn, turn.id
        try:
            await lifecycle.begin(turn, given, settings or self.state.settings, list(also))
        except BaseException:
            self.turn = self.rollout.running = None
            turn.ended.set()
            raise
        self.state.settings = settings or self.state.settings
        self.goals.running_budget = turn.budget
        self.goals.held = turn.scope.cancel_called  # It may have been interrupted during the commit.
        self.state.tasks.start_soon(self._run, turn)
        return turn

    def interrupt(self, turn_id: str) -> None:
        """A client's interrupt, which does not wait. An empty id stands for whichever turn is running, if any."""
        turn = self.turn
        if turn_id and not turn:
            raise RpcError("no active turn to interrupt")
        if turn and turn_id not in ("", turn.id):
            raise RpcError(f"expected active turn id {turn_id} but found {turn.id}")
        # No turn follows by itself, even if this one is too far gone to stop, or the next has not begun.
        self.goals.held = True
        with contextlib.suppress(StorageError):
            stopped = [turn_record(turn.id, stopped=True)] if turn and turn.accepting else []
            self.rollout.append_or_keep(*queue.holding(self.rollout), *stopped)
        if turn:
            turn.interrupt()

    async def stop_turn(self, replacing: bool = False) -> None:
        """Return once no turn is running. That holds the queue, unless another turn is to take this one's place."""
        while turn := self.turn:
            turn.interrupt(replacing=replacing)
            await turn.ended.wait()

    async def delivered(self, client_id: str | None) -> WireTurn | None:
        """The turn that already has this message, if the client is sending it again."""
        if not client_id:
            return None
        history, running = self.rollout.fold.history, self.turn
        turn = history.find(running.id) if running and running.inbox.holds(client_id) else None
        if not (turn := turn or history.turn_of_client_id(client_id)):
            return None
        await self.commit()  # A server that was killed may have written it and not synced it.
        return shown_turn(self.rollout, self.rollout.fold.history.find(turn.id) or turn, "notLoaded")

    @property
    def told(self) -> dict[str, str]:
        """The fingerprints of what the model has been told, or is about to be."""
        told = self.rollout.fold.context.briefing
        for waiting in self.turn.inbox.waiting if self.turn else ():
            told = told | waiting.given.told
        return told

    async def inject(self, given: Input) -> None:
        """Add to the context, behind the reply and the calls that are under way."""
        if self.turn and self.turn.inbox.open:
            with self._failing_the_turn_too():
                await self.turn.inbox.accept(given, [])
        else:
            await self.commit(*map(response_item, given.context))

    def tell(self, given: Input) -> None:
        """Like `inject`, for news that no client waits to hear of. The next commit covers it.

        It needs no lock, so it must store no settings: a request may be committing newer ones than the thread has.
        """
        if self.turn and self.turn.inbox.open:
            self.turn.inbox.add(given)
        else:
            self.rollout.append(*map(response_item, given.context))

    async def revert(self, position: int, *also: Record) -> None:
        """Drop the turn at this position, and all after it."""
        from appserver.rollout.forks_reverts import revert_records

        await self.stop_turn()
        await self.commit(*await in_worker(revert_records, self.rollout, position), *also)
        for scope, turn_id in self._outlasting.items():
            if turn_id in self.rollout.fold.history.reverted:
                scope.cancel()
        self.state.restart_session("resume")
        self.state.failed = self.state.cramped = False
        self.state.announce_status()

    @contextlib.contextmanager
    def until_reverted(self, turn_id: str) -> Iterator[None]:
        """A revert of the turn ends this block."""
        with anyio.CancelScope() as scope:
            self._outlasting[scope] = turn_id
            try:
                yield
            finally:
                del self._outlasting[scope]

    async def _steer(self, turn: Turn, given: Input, settings: Settings | None, refusal_code: int) -> None:
        if turn.kind != "regular":
            text = f"cannot steer a {turn.kind} turn"
            info = {"activeTurnNotSteerable": {"turnKind": turn.kind}}
            raise RpcError(text, refusal_code, {"message": text, "codexErrorInfo": info, "additionalDetails": None})
        with self._failing_the_turn_too():
            entry = await turn.inbox.accept(given, self.state.unsaved_settings(settings))
        self.state.settings = settings or self.state.settings
        if given.message and entry in turn.inbox.waiting and turn.config.values.feature("instant_interrupt"):
            turn.abandon_response()

    async def _run(self, turn: Turn) -> None:
        try:
            await lifecycle.run(turn)
        finally:
            self.turn = self.rollout.running = None
            turn.ended.set()
        self.family.turn_ended(turn)

    @contextlib.contextmanager
    def _failing_the_turn_too(self) -> Iterator[None]:
        """After a failed sync, nobody can say that the running turn's records so far are safe."""
        try:
            yield
        except CommitError as error:
            if self.turn:
                self.turn.interrupt(error)
            raise
