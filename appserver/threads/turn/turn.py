"""A running turn: what it holds, and how it begins and ends whatever its work does."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import anyio
import anyio.to_thread

from appserver.hooks.runner import Verdict
from appserver.protocol import turns as wire
from appserver.protocol.errors import RpcError
from appserver.protocol.items import AgentMessage
from appserver.protocol.responses import message
from appserver.providers.events import ModelError, Request
from appserver.rollout.format.records import response_item
from appserver.support.clock import new_id, now_ms
from appserver.support.jsons import Json, without_nulls
from appserver.support.log import bind, log
from appserver.threads.agents import Agents
from appserver.threads.audience.replay import ReplayBuffer
from appserver.threads.state import prompts
from appserver.threads.state.goals import Goals
from appserver.threads.state.inputs import Input
from appserver.threads.turn.ending import end
from appserver.threads.turn.inbox import Inbox
from appserver.threads.turn.stage import TurnStage
from appserver.tools.call import Approval, Judgement
from appserver.tools.host import Host
from appserver.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from appserver.threads.thread import Thread
    from appserver.tools.patch.changes import Change
    from appserver.tools.patch.diff import TurnDiff

Kind = Literal["regular", "compact", "review"]
SCREENING_SECONDS = 1


@dataclass
class Options:
    root_id: str | None = None
    parent_id: str | None = None
    trigger: str | None = None
    output_schema: Json | None = None
    service_tier: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)


class Turn:
    """It is also the `Host` that its tools are handed."""

    def __init__(
        self,
        thread: "Thread",
        work: Callable[["Turn"], Awaitable[None]],
        kind: Kind = "regular",
        options: Options | None = None,
    ) -> None:
        self.id = new_id()
        self.thread = thread
        self.kind = kind
        self.options = options or Options()
        self.root_id = self.options.root_id or self.id
        self.started_ms = now_ms()
        # Changes to the thread's own wait for the next turn.
        self.config = thread.config
        self.settings = thread.settings
        self.provider = thread.provider
        self.instructions = prompts.BASE if (own := thread.rollout.fold.base_instructions) is None else own
        self.tool_state = thread.tool_state
        self.context_rollout = thread.rollout  # Only a review has another, which is in memory.
        self.stage = TurnStage(thread.rollout, thread.audience, self.id)
        self.inbox = Inbox(self)
        self.answer: AgentMessage | None = None
        self.worked = False  # It has said or called something.
        self.stop_blocks = 0
        self.accepting = True  # It can still be steered or interrupted.
        self.ended = anyio.Event()
        self._work = work
        self._scope = anyio.CancelScope()
        self._streaming: anyio.CancelScope | None = None

    async def run(self) -> None:
        bind(thread_id=self.thread.id, turn_id=self.id)
        log("info", "turn started")
        self.thread.announce_status()
        self.thread.audience.replay = ReplayBuffer()
        self.thread.audience.notify("turn/started", {"turn": self.to_wire() | {"startedAt": self.started_ms // 1000}})
        error, interrupted = None, True  # Unless the work returns: a shutdown may cancel it from outside.
        try:
            with self._scope:
                error = await self._attempt()
            self.accepting = False
            interrupted = self._scope.cancel_called
            if interrupted:
                with anyio.move_on_after(SCREENING_SECONDS), contextlib.suppress(RpcError):
                    await self.inbox.admit()  # What was accepted is kept, if its hooks are quick to let it in.
                await self.hook("Interrupt")
        finally:
            with anyio.CancelScope(shield=True):
                await end(self, error, interrupted)

    async def steer(self, given: Input) -> None:
        entry = self.inbox.accept(given)
        await self.thread.rollout.commit(*self.thread.unsaved_settings())
        unheard = given.message and entry in self.inbox.waiting
        if unheard and self._streaming and self.config.values.feature("instant_interrupt"):
            self._streaming.cancel()

    def interrupt(self) -> None:
        if self.accepting:
            self.accepting = False
            self._scope.cancel()

    @contextlib.contextmanager
    def abandonable(self) -> Iterator[None]:
        """A steer ends this block."""
        try:
            with anyio.CancelScope() as self._streaming:
                yield
        finally:
            self._streaming = None

    def to_wire(self) -> wire.WireTurn:
        """As it is when it starts."""
        return {
            "id": self.id,
            "rootTurnId": self.root_id,
            "items": [],
            "itemsView": "notLoaded",
            "status": "inProgress",
            "error": None,
            "startedAt": None,
            "completedAt": None,
            "durationMs": None,
        }

    def request(self) -> Request:
        settings = self.settings
        header = self.thread.rollout.header
        options = self.options
        window = f"{header.id}:{self.context_rollout.fold.context.compactions}"
        ids = {"thread_id": header.id, "session_id": header.session_id, "x-codex-window-id": window}
        lineage = {"turn_id": self.id, "root_turn_id": self.root_id, "parent_turn_id": options.parent_id}
        return Request(
            model=settings.model,
            instructions=self.instructions,
            context=self.context_rollout.context(settings.provider),
            tools=self.toolbox.specs,
            effort=settings.effort,
            summary=settings.summary,
            service_tier=options.service_tier or settings.service_tier,
            output_schema=options.output_schema,
            originator=header.originator or "appserver",
            metadata=options.metadata | without_nulls(ids | lineage),
        )

    def remember(self, *items: Json) -> None:
        self.context_rollout.append(*map(response_item, items))

    def brief(self, texts: list[str]) -> None:
        self.remember(*(message("developer", text) for text in texts))

    def answered(self, item: AgentMessage) -> None:
        if item["text"].strip():
            self.answer, self.worked = item, True

    async def hook(self, event: str, call_id: str | None = None, /, **fields: object) -> Verdict:
        return await self.thread.hook(event, self, call_id, fields)

    async def prejudge(self, approval: Approval) -> Judgement | None:
        from appserver.threads.turn.judges import prejudge

        return await prejudge(self, approval)

    @cached_property
    def toolbox(self) -> Toolbox:
        return Toolbox(self.host, web_search=self.kind != "review")

    @cached_property
    def host(self) -> Host:
        return Host(
            self.config,
            self.settings,
            self.provider,
            self.stage,
            self.tool_state,
            self.goals,
            self.agents,
            self.interrupt,
            self.prejudge,
            self._patched,
        )

    async def _patched(self, changes: list["Change"]) -> None:
        self.stage.notify("turn/diff/updated", diff=await anyio.to_thread.run_sync(self.diff.add, changes))

    @cached_property
    def diff(self) -> "TurnDiff":
        from appserver.tools.patch.diff import TurnDiff

        same_project = self.settings.cwd == str(self.config.cwd)
        return TurnDiff(str(self.config.folders[0]) if same_project else self.settings.cwd)

    @property
    def goals(self) -> Goals | None:
        return self.thread.goals if self.kind != "review" and self.thread.goals.available else None

    @property
    def agents(self) -> Agents | None:
        return Agents(self) if self.kind != "review" and self.config.values.feature("multi_agent") else None

    async def _attempt(self) -> wire.TurnError | None:
        try:
            try:
                await self._work(self)
            except ModelError:
                await self.inbox.admit()  # What was accepted still goes through its hooks, and into the thread.
                raise
        except (ModelError, RpcError) as error:
            info = error.info if isinstance(error, ModelError) else "other"
            return {"message": error.message, "codexErrorInfo": info, "additionalDetails": None}
        except Exception as error:
            log("error", "a turn failed", exc_info=True)
            return {"message": f"internal error: {error!r}", "codexErrorInfo": "other", "additionalDetails": None}
        return None
