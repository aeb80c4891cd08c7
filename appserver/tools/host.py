"""The few things that a tool may do. A turn provides them, and tools know nothing else of threads."""

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from appserver.config.layers import Config
from appserver.config.settings import Settings
from appserver.protocol.goals import Goal, GoalSetParams
from appserver.protocol.items import AgentState, ThreadItem, UserInput
from appserver.providers.provider import Provider

if TYPE_CHECKING:
    from appserver.tools.approvals import Approval
    from appserver.tools.patch.diff import TurnDiff
    from appserver.tools.state import ToolState


class Stage(Protocol):
    """Shows a turn's work to clients, and stores it. It outlasts the turn, as a command may."""

    ids: dict[str, str]  # threadId and turnId.

    def notify(self, method: str, **params: object) -> None: ...

    def start(self, item: ThreadItem) -> None: ...

    def complete(self, item: ThreadItem) -> None: ...

    async def output(self, item_id: str, text: str) -> None:
        """Stream a command's output, and wait if a client is far behind."""

    async def ask(self, method: str, **params: object) -> Any:
        """The client's result, or None if it answers with an error."""


class Goals(Protocol):
    @property
    def current(self) -> Goal | None: ...

    def change(self, params: GoalSetParams, fresh: bool = False) -> Goal:
        """Raises RpcError."""


class Child(NamedTuple):
    id: str
    nickname: str


class Agents(Protocol):
    """A thread's sub-agents. The methods that act raise RpcError."""

    @property
    def may_spawn(self) -> bool: ...

    async def spawn(
        self, prompt: list[UserInput], fork: bool, role: str | None, model: str | None, effort: str | None
    ) -> Child: ...

    async def send(self, thread_id: str, prompt: list[UserInput], interrupt: bool) -> str: ...

    async def wait(self, thread_ids: list[str]) -> None:
        """Until one of them is not running."""

    async def close(self, thread_id: str) -> None: ...

    async def resume(self, thread_id: str) -> None: ...

    def state(self, thread_id: str) -> AgentState: ...


class Judgement(NamedTuple):
    allow: bool
    reason: str


class Configured(Protocol):
    @property
    def config(self) -> Config: ...

    @property
    def settings(self) -> Settings: ...


class Host(Configured, Protocol):
    @property
    def provider(self) -> Provider: ...

    @property
    def tool_state(self) -> "ToolState": ...

    @property
    def stage(self) -> Stage: ...

    @property
    def diff(self) -> "TurnDiff": ...

    @property
    def goals(self) -> Goals | None: ...

    @property
    def agents(self) -> Agents | None: ...

    def interrupt(self) -> None: ...

    async def prejudge(self, approval: "Approval") -> Judgement | None:
        """The word of a hook or of the automatic reviewer, or None if it is for the client to say."""
