"""The few things that a tool may use. A turn provides them, and tools know nothing else of threads."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from anyio.abc import TaskGroup

from appserver.config.layers import Config
from appserver.config.thread_settings import Settings
from appserver.environment.environment import Environment
from appserver.protocol.goals import Goal, GoalSetParams
from appserver.protocol.items import AgentState, UserInput
from appserver.providers.provider import Provider
from appserver.tools.call import Publisher, ToolError
from appserver.tools.patch.seen_files import Seen

if TYPE_CHECKING:  # Most turns use none of these, and never import them.
    from appserver.tools.mcp.server import McpServer
    from appserver.tools.patch.changes import Change
    from appserver.tools.shell.session import Session


@dataclass
class ToolState:
    """What a thread's tools keep from one turn to the next."""

    session_id: str  # The id of the root thread.
    tasks: TaskGroup  # It ends with the thread, and so does every process in it.
    dynamic_tools: list[Any]  # As the client declared them.
    environment_for: Callable[[Settings], Environment]  # Tools ask the `Host`, which knows whether they may use it.
    command_ended: Callable[[], None]  # Called when one ends that no call is waiting for.
    seen: Seen = field(default_factory=Seen)
    sessions: dict[int, "Session"] = field(default_factory=dict)
    servers: dict[str, "McpServer"] = field(default_factory=dict)
    grants: set[Hashable] = field(default_factory=set)  # What was accepted for the session.
    allowed_prefixes: list[list[str]] = field(default_factory=list)  # Each is an `allow` rule for the session.


class GoalKeeper(Protocol):
    """A thread's goal, as its model may read and change it."""

    @property
    def current(self) -> Goal | None: ...

    def change(self, params: GoalSetParams, fresh: bool = False) -> Goal:
        """Raises RpcError."""


class Child(NamedTuple):
    """A sub-agent."""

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

    def open(self) -> list[Child]:
        """Those that have not been closed."""

    def state(self, thread_id: str) -> AgentState: ...


class Host(NamedTuple):
    """All that a tool may touch. It asks for nothing itself: its `Plan` says what needs approval."""

    config: Config
    settings: Settings
    provider: Provider
    publisher: Publisher
    tool_state: ToolState
    goals: GoalKeeper | None
    agents: Agents | None
    # Told of files that a patch has changed, for the turn's diff.
    patched: Callable[[list["Change"]], Awaitable[None]]

    @property
    def environment(self) -> Environment:
        """Its files and processes. Tools that use them are not offered to a thread that has none."""
        if not self.settings.has_environment:
            raise ToolError("Refused: this thread has no environment, so it has no files and runs no commands.")
        return self.tool_state.environment_for(self.settings)
