"""What every kind of turn holds, and the few points at which the kinds differ."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Protocol

import anyio

from appserver.config.layers import Config
from appserver.config.stored_restrictions import restricted
from appserver.config.thread_settings import Settings
from appserver.hooks.runner import Verdict
from appserver.protocol.items import AgentMessage
from appserver.protocol.responses_api import message
from appserver.protocol.turns import Cause, WireTurn
from appserver.rollout.fold.unfinished import turn_record
from appserver.rollout.format.records import Record, response_item
from appserver.rollout.rollout import Rollout, StorageError
from appserver.support.clock import new_id, now_ms
from appserver.support.jsons import Json, without_nulls
from appserver.threads.state.budget import Budget
from appserver.threads.state.goals import Goals
from appserver.threads.state.mcp_servers import Servers
from appserver.threads.state.snapshot_recorder import FileRecorder, TurnOf
from appserver.threads.state.state import ThreadState
from appserver.threads.turn.file_changes import TurnChanges
from appserver.threads.turn.inbox import Inbox, Screen
from appserver.threads.turn.item_publisher import ItemPublisher
from appserver.threads.turn.streamed_message import Message, PlanMessage
from appserver.threads.turn.system_prompt import base_instructions
from appserver.tools.host import Agents, Host
from appserver.tools.loop_detection import Repeats
from appserver.tools.toolbox import Toolbox


class OtherThreads(Protocol):
    """All that a turn may ask of other threads."""

    def agents(self, turn: "Turn") -> Agents | None:
        """The sub-agents that it may spawn and steer."""

    def root_rollout(self, state: ThreadState) -> Rollout | None:
        """For a sub-agent, that of the thread that the user talks to."""

    def recorder(self, state: ThreadState, settings: Settings) -> FileRecorder:
        """That of the thread that the user talks to, which its sub-agents share."""

    def running(self, turn_id: str) -> "Turn | None":
        """The turn with this id, if this server is running it."""


class Parts(NamedTuple):
    """All that a turn is handed of its thread."""

    state: ThreadState
    goals: Goals
    servers: Servers
    others: OtherThreads


@dataclass
class Options:
    """What whoever starts a turn may say of it."""

    root_id: str | None = None
    parent_id: str | None = None
    trigger: str | None = None
    output_schema: Json | None = None
    service_tier: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    max_requests: int | None = None
    max_tokens: int | None = None
    changes: Json | None = None  # Members of `Settings` that a client has changed for this turn alone.
    payer_id: str | None = None  # The turn that set a sub-agent to work, or that made the goal. Its limits hold too.


@dataclass
class Progress:
    """Where a turn has got to, as plain data. Only `loop.py` changes it."""

    opened: bool = False  # Its prompt is in the context.
    prompts: list[str] = field(default_factory=list)  # The user's messages in it. A goal's turn has none.
    answer: AgentMessage | None = None
    worked: bool = False  # It has said or called something.
    called: bool = False  # The model has been asked again, as it is after a call.
    silent: bool = False  # The last response had no text and no call.
    corrected: bool = False  # The model has been told of a slip, and has called no tool since.
    shaping: bool = False  # The work is done, and the answer is being asked for in the shape of the output schema.
    stop_blocks: int = 0  # How often hooks have sent the model back to work.
    holding_input: bool = False  # Waiting input was kept out of the last request.

    @property
    def answer_text(self) -> str | None:
        return self.answer["text"] if self.answer else None


class Turn(ABC):
    """One prompt and everything that the agent does about it, until it stops. `lifecycle.py` begins and ends it."""

    kind: ClassVar[Literal["regular", "compact", "review"]]
    resumable: ClassVar[bool] = False  # Whether it can be continued after it is cut off.

    def __init__(
        self,
        parts: Parts,
        options: Options | None = None,
        settings: Settings | None = None,
        *,
        config: Config | None = None,
        turn_id: str | None = None,
        started_ms: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        """With the id, start time, options and progress of a turn that was cut off, this one is that turn."""
        self.state, self.goals, self.servers, self.others = parts
        self.id = turn_id or new_id()
        self.options = options = options or Options()
        self.root_id = options.root_id or self.id
        self.started_ms = started_ms or now_ms()
        self.progress = progress or Progress()
        self.continued = self.progress.opened
        # If the thread's config, settings or provider change, that holds from the next turn.
        self.config = config or self.state.config
        self.settings = replace(settings or self.state.settings, **options.changes or {})
        self.provider = self.state.provider

        values = self.config.values
        limits = options.max_requests or values.max_turn_requests, options.max_tokens or values.max_turn_tokens
        self.budget = Budget(self.id, *limits, self._payer(options))
        self.context = self.state.rollout  # Where the model's context is kept.
        self.publisher = ItemPublisher(self.state.rollout, self.state.audience, self.id)
        self.inbox = Inbox(self.state, self.publisher, self.screen)
        root = TurnOf(rollout, self.root_id) if (rollout := self.others.root_rollout(self.state)) else None
        recorder = self.others.recorder(self.state, self.settings)
        self.changes = TurnChanges(self.state, self.settings, self.publisher, recorder, root)
        self.repeats = Repeats()
        self.host = self._new_host()

        self.newly_restricted = False  # The model has yet to be told.
        self.accepting = True  # It can still be steered or interrupted.
        self.replaced = False  # It was stopped to make way for another turn, not by the user.
        self.cause: Cause | None = None  # Of its interrupt.
        self.leaving = False  # It is to be handed over at its next step.
        self.unfinished_calls = 0
        self.acting_calls = 0  # Those of them that cannot be cut off without harm.
        self.fault: StorageError | None = None  # What stopped it from outside, if that was no interrupt.
        self.scope = anyio.CancelScope()
        self.ended = anyio.Event()
        self._toolbox: Toolbox | None = None
        self._streaming: anyio.CancelScope | None = None

    @abstractmethod
    async def work(self) -> None:
        """All that lies between `turn/started` and the turn's end."""

    def opening(self) -> list[Record] | None:
        """What comes before the first input, if that is known now. The input can then be stored in its place."""
        return None

    async def may_ask_model(self) -> bool:
        """It is called before each request whose answer is the turn's own."""
        return True

    def conclude(self, ended: WireTurn) -> list[Record]:
        """What to store just before the turn's end."""
        return []

    @property
    def screen(self) -> Screen | None:
        """What its prompts have to get past."""
        return None

    def new_message(self, added: Json) -> Message:
        return (PlanMessage if self.settings.mode == "plan" else Message)(self.publisher, added)

    @cached_property
    def instructions(self) -> str:
        own = self.state.rollout.fold.base_instructions
        return base_instructions(self) if own is None else own

    @property
    def toolbox(self) -> Toolbox:
        """It is made at the first request, and stays the same so that the provider's cache holds."""
        self._toolbox = self._toolbox or Toolbox(self.host)
        return self._toolbox

    def restrict(self, limit: Settings) -> None:
        """From now on, do nothing that these settings rule out. Their other changes wait for the next turn."""
        from appserver.environment.sandbox.narrowing import within

        settings = replace(within(self.settings, limit), restrictions=limit.restrictions)
        if settings == self.settings:
            return
        if settings.restrictions != self.settings.restrictions:
            # A sub-agent that it spawns from now on reloads its config from the thread's present overrides.
            self.config = replace(restricted(self.config, settings), overrides=self.state.config.overrides)
            self.budget.tighten(self.config.values.max_turn_requests, self.config.values.max_turn_tokens, None)
        self.newly_restricted = True
        self._use(settings)

    def change_settings(self, wanted: Settings, service_tier: str | None) -> None:
        """For the rest of this turn. A request that is under way is left to end as it began."""
        changes = {name: getattr(wanted, name) for name in ("model", "effort", "summary")}
        # Only what restricts it is stored: what is stored would overrule a restriction that its thread gets later.
        changes |= {"reviewer": "user"} if wanted.reviewer == "user" else {}
        changes |= {} if wanted.has_environment else {"has_environment": False}
        self.options = replace(self.options, changes=changes, service_tier=service_tier or self.options.service_tier)
        self.restrict(wanted)
        self._use(replace(self.settings, reviewer=wanted.reviewer))
        if self.resumable:
            self.state.rollout.append_or_keep(self.options_record())

    @property
    def next_settings(self) -> Settings:
        return replace(self.settings, **self.options.changes) if self.options.changes else self.settings

    def take_up_changes(self) -> None:
        """Between two requests."""
        if (settings := self.next_settings) != self.settings:
            if self.kind == "regular":  # They depend on the model. A review has its own.
                vars(self).pop("instructions", None)
            self._use(settings)

    def _use(self, settings: Settings) -> None:
        if settings != self.settings:
            self.settings = settings
            self.host, self._toolbox = self._new_host(), None

    def tighten(self, options: Options) -> None:
        """It has been steered by someone with limits of their own."""
        self.budget.tighten(options.max_requests, options.max_tokens, self._payer(options))
        if self.resumable and (options.max_requests or options.max_tokens or options.payer_id):
            self.state.rollout.append_or_keep(self.options_record())

    def interrupt(self, fault: StorageError | None = None, replacing: bool = False, cause: Cause = "user") -> None:
        """With a fault, the turn fails, or if it is durable it is left to be continued."""
        self.fault = self.fault or fault
        if self.accepting:
            self.accepting, self.replaced, self.cause = False, replacing, None if fault else cause
            if self.is_durable and self.will_go_on and (left := self.state.rollout.fold.unfinished.turn):
                self.publisher.withheld = left.to_carry_on
                sessions = self.state.tool_state.sessions
                for session in list(sessions.values()):
                    if session.turn_id == self.id and session.item["id"] in left.commands:
                        sessions.pop(session.id).leave()
            self.scope.cancel()

    def hand_over(self) -> None:
        """Leave a durable turn to another server, as soon as no work is lost by that."""
        self.leaving = self.is_durable
        if self.leaving and self.only_waits:
            self.interrupt(cause="shutdown")

    @property
    def is_durable(self) -> bool:
        return self.resumable and self.state.rollout.header.durable

    @property
    def only_waits(self) -> bool:
        return self.unfinished_calls > 0 and not (self.acting_calls or self._streaming)

    @property
    def will_go_on(self) -> bool:
        """It has been stopped in such a way that it may be continued, so the calls that have not begun are kept."""
        return self.resumable and (
            self.cause == "shutdown" or (self.is_durable and bool(self.fault) and not self.cause)
        )

    def options_record(self, **more: object) -> Record:
        """What a server needs to continue it."""
        limits = {f"max_{noun}": most for noun, most in self.budget.limits.items()}
        options = vars(self.options) | {"metadata": self.options.metadata or None} | limits | more
        return turn_record(self.id, options=without_nulls(options))

    def stop_accepting(self) -> None:
        self.accepting = False

    @contextlib.contextmanager
    def abandonable(self) -> Iterator[None]:
        """`abandon_response` ends this block."""
        try:
            with anyio.CancelScope() as self._streaming:
                yield
        finally:
            self._streaming = None

    def abandon_response(self) -> None:
        if self._streaming:
            self._streaming.cancel()

    def to_wire(self) -> WireTurn:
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

    def remember(self, *items: Json) -> None:
        self.context.append(*map(response_item, items))

    def brief(self, texts: list[str]) -> None:
        self.remember(*(message("developer", text) for text in texts))

    async def hook(self, event: str, call_id: str | None = None, /, **fields: object) -> Verdict:
        return await self.state.hook(event, self.settings, {"turn_id": self.id, **fields}, call_id)

    def _new_host(self) -> Host:
        values = self.config.values
        return Host(
            config=self.config,
            settings=self.settings,
            provider=self.provider,
            publisher=self.publisher,
            tool_state=self.state.tool_state,
            goals=self.goals if self.goals.available and values.feature("goals") else None,
            agents=self.others.agents(self) if values.feature("multi_agent") else None,
            patched=self.changes.patched,
        )

    def _payer(self, options: Options) -> Budget | None:
        if not options.payer_id:
            return None
        if (of_goal := self.goals.payer) and of_goal.turn_id == options.payer_id:
            return of_goal
        return paying.budget if (paying := self.others.running(options.payer_id)) else None
