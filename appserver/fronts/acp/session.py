"""An open session: its prompts, one at a time, and the events of its thread."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from anyio.abc import TaskGroup

from appserver.client.connection.events import Event, Mailbox
from appserver.client.connection.process import ServerExited
from appserver.fronts.acp.backend import Backend, require_key, turn_failure
from appserver.fronts.acp.editor import Editor
from appserver.fronts.acp.params import Workplace
from appserver.fronts.acp.permission_requests import Questions
from appserver.fronts.acp.session_updates import SessionView
from appserver.fronts.modes_models import SessionOptions
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.providers.failures import CutOff
from appserver.rpc.messages import RpcRequest
from appserver.support.jsons import Json
from appserver.support.log import log


class Stopped(Exception):
    """A prompt ended early, in a way that the protocol has a stop reason for."""

    def __init__(self, reason: str = "cancelled") -> None:
        self.reason = reason


class EditorSession:
    """A thread that the editor has open."""

    def __init__(
        self, editor: Editor, backend: Backend, place: Workplace, opened: Json, options: SessionOptions, skills: Json
    ) -> None:
        self.id: str = opened["thread"]["id"]
        self.cwd = place.cwd
        self.backend = backend
        self.place = place
        self.options = options
        self.skills = skills  # By name.
        self.view = SessionView(editor, opened["thread"])
        self._provider = opened["modelProvider"]
        self._questions = Questions(editor, backend, self.id, self.view.calls)
        self._prompting = anyio.Lock(fast_acquire=True)
        self._cancels = 0  # How many there have been. A prompt is cancelled if the count has moved since it came.
        self._cancels_at_prompt = 0
        self._starting_servers = {server.name for server in place.mcp_servers}
        self._at_work: set[str] = set()  # The threads that are running a turn: this one, and its sub-agents.
        self._turns: list[Json] | None = None  # Each start and end of a turn, while a prompt waits for its own.
        self._stopping = False  # From a cancel until the next prompt. A sub-agent's start may be heard of late.
        self._unloaded = False
        self._changed = anyio.Event()

    @property
    def usage(self) -> Json | None:
        return self.view.usage

    async def ask(self, method: str, params: Json) -> Any:
        return await self.backend.ask(method, params)

    def say(self, markdown: str) -> None:
        self.view.chunks.say(markdown)

    async def follow(self, inbox: Mailbox[RpcRequest | Event]) -> None:
        """Pass on what the core sends, until the thread is unloaded."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._await_servers)
            with contextlib.suppress(ServerExited):
                async for message in inbox:
                    try:
                        self._take(message, tasks)
                    except Exception:  # One item of a shape that we do not know must not cost the session.
                        log("error", "an event could not be shown", method=message.method, exc_info=True)
                    if self._unloaded:
                        break
            self._unloaded = True
            self._wake()
            tasks.cancel_scope.cancel()

    async def prompt(self, work: Callable[[], Awaitable[None]]) -> str:
        """Do the work once earlier prompts have been answered, and return the reason for stopping."""
        cancels = self._cancels
        async with self._prompting:
            self._cancels_at_prompt, reason = cancels, "end_turn"
            try:
                if not self._cancelled:
                    await self.options.settled()
                    with self.view.warnings.shown():
                        await work()
            except Stopped as stopped:
                reason = stopped.reason
            except RpcError:
                if not self._cancelled:
                    raise
            if not self._cancelled:
                return reason
            await self._until(lambda: self._at_work <= {self.id})
            return "cancelled"

    async def run_turn(self, method: str, **params: object) -> None:
        """Start a turn with this method of the core, and return once all of it has been shown."""
        require_key(self.backend.config(self.place.cwd), self._provider)
        await self._until(lambda: self._cancelled or not self._starting_servers)
        if self._cancelled:
            raise Stopped
        self._stopping = False
        turns: list[Json] = []
        self._turns = turns
        try:
            started = await self.backend.ask(method, {"threadId": self.id, **params}, INVALID_PARAMS)
            await self._until(lambda: _ended(turns, started) is not None)
        finally:
            self._turns = None
        turn = _ended(turns, started)
        if not turn or turn["status"] == "interrupted":
            raise Stopped
        if turn["error"] and turn["error"]["message"] == CutOff().message:  # The protocol has no error kind for it.
            raise Stopped("max_tokens")
        if turn["error"]:
            raise turn_failure(turn["error"])

    def cancel(self) -> None:
        """Stop the prompts so far, and the sub-agents, which the core would let work on."""
        self._cancels += 1
        self._stopping = True
        for thread_id in self._at_work | ({self.id} if self._turns is not None else set()):
            self.backend.interrupt(thread_id)
        self._wake()

    async def stop(self) -> None:
        """Return once every prompt has been answered, and neither the thread nor a sub-agent is at work."""
        self.cancel()
        async with self._prompting:
            await self._until(lambda: not self._at_work)

    async def unloaded(self) -> None:
        await self._until(lambda: False)

    @property
    def _cancelled(self) -> bool:
        return self._cancels != self._cancels_at_prompt

    async def _await_servers(self) -> None:
        """The core gives a server's status only once it has started or failed."""
        for name in sorted(self._starting_servers):
            wanted = {"threadId": self.id, "serverName": name, "detail": "toolsAndAuthOnly"}
            with contextlib.suppress(RpcError, ServerExited):
                await self.backend.ask("mcpServerStatus/list", wanted)
            self._starting_servers.remove(name)
            self._wake()

    def _take(self, message: RpcRequest | Event, tasks: TaskGroup) -> None:
        if isinstance(message, RpcRequest):
            self._questions.put(message, tasks)
        else:
            self._note(message)
            self.view.show(message)

    def _note(self, event: Event) -> None:
        params = event.params
        own = event.thread_id == self.id
        match event.method:
            case "serverRequest/resolved":
                self._questions.withdraw(params["requestId"])
                return
            case "turn/started":
                self._at_work.add(params["threadId"])
                if self._stopping:
                    self.backend.interrupt(params["threadId"])
            case "turn/completed":
                self._at_work.discard(params["threadId"])
            case "thread/status/changed" if own and params["status"]["type"] == "notLoaded":
                self._unloaded = True
            case _:
                return
        if own and "turn" in params and self._turns is not None:
            self._turns.append(params["turn"])
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    async def _until(self, condition: Callable[[], bool]) -> None:
        """Also returns if the thread is unloaded, as nothing changes after that."""
        while not (condition() or self._unloaded):
            await self._changed.wait()


def _ended(turns: list[Json], started: Json) -> Json | None:
    """The turn that a request started, once it has ended. A compaction's response names none, so it is the next."""
    begun = (turn for turn in turns if turn["status"] == "inProgress")
    wanted = started.get("turn") or next(begun, None)
    ended = (turn for turn in turns if turn["status"] != "inProgress")
    return next((turn for turn in ended if wanted and turn["id"] == wanted["id"]), None)
