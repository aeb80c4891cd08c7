"""One call of a tool: what it is, how it ends, and the little of a turn that any part of a tool may see."""

from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import anyio

from appserver.config.layers import Config
from appserver.config.permissions import Permissions
from appserver.config.thread_settings import Settings
from appserver.protocol.items import ThreadItem
from appserver.providers.provider import Provider
from appserver.support.jsons import Json

Output = str | list[Json]


class ToolError(Exception):
    """A call that did not do its job. The message is the output that the model gets, so it says what to do."""


class Refused(ToolError):
    """Approval was not given. `status` is what the call's item ends as."""

    def __init__(self, message: str, status: Literal["declined", "failed"] = "declined") -> None:
        super().__init__(message)
        self.status = status


class HookView(NamedTuple):
    """How hooks see the calls of a tool."""

    name: str
    aliases: tuple[str, ...] = ()  # Other names that a matcher may use.
    shown: Callable[[Json], Json] = lambda arguments: arguments  # Makes `tool_input`.
    rewritten: Callable[[Json, Json], Json] = lambda arguments, updated: updated  # Applies `updatedInput`.

    @classmethod
    def of_command(cls, name: str, argument: str, *aliases: str) -> "HookView":
        """For a tool of which hooks see one argument, as `command`."""
        return cls(
            name,
            aliases,
            lambda arguments: {"command": arguments.get(argument)},
            lambda arguments, updated: arguments | {argument: updated.get("command")},
        )


class ToolCall(NamedTuple):
    """What the model asked for."""

    id: str  # Also the id of the item that shows it.
    namespace: str | None
    name: str
    arguments: Json
    view: HookView

    def hook_fields(self) -> Json:
        """The call's part of a hook's payload. `tool_aliases` is for matching, and no hook is sent it."""
        view = self.view
        return {"tool_name": view.name, "tool_aliases": view.aliases, "tool_input": view.shown(self.arguments)}


class Report(NamedTuple):
    """An output, from a tool that has something else to tell PostToolUse hooks."""

    output: Output
    finished: ToolCall | None  # The call that is now over: this one, an earlier one, or none yet.
    result: object


class ApprovalRequest(NamedTuple):
    """A request for leave to act, for a hook, the automatic reviewer or the client."""

    call: ToolCall
    action: Json  # What would be done, as a reviewer is told.
    reason: str | None
    grants: Sequence[Hashable]  # What accepting it for the session covers.
    method: str
    params: Json


class Writes(NamedTuple):
    """Which files a call can change: by default, any. Undo takes a change to any other for the user's."""

    paths: Sequence[str] | None = None  # Exactly these real paths.
    confinement: tuple[Permissions, str] | None = None  # Or else what this sandbox lets be written.
    # Asked once the call has returned. If its command goes on in the background, it gives the event of its end.
    lingering: Callable[[], anyio.Event | None] = lambda: None


class Plan(NamedTuple):
    """What a call is about to do. Making a plan has no effect, so a call that was only planned can be planned again.

    The turn shows `item` and asks for `approval`. It then calls `perform` or `drop`, which completes the item.
    """

    perform: Callable[[], Awaitable["Output | Report | Plan"]]  # A second plan is carried out in its turn.
    item: ThreadItem | None = None
    approval: ApprovalRequest | None = None
    drop: Callable[[Refused], Report | None] = lambda refusal: None  # It may give an output in the refusal's place.
    only_waits: bool = False  # For a client or a sub-agent. A durable turn that is cut off meanwhile waits again.
    writes: Writes | None = Writes()  # None if it changes no file.
    so_far: Callable[[], Awaitable[str]] | None = None  # What it has printed, if it is interrupted.
    command: Json | None = None  # What another server needs to adopt the command that it starts.


def may_ask(settings: Settings, kind: Literal["sandbox_approval", "rules", "mcp_elicitations"]) -> bool:
    policy = settings.approval_policy
    return policy["granular"][kind] if isinstance(policy, dict) else policy != "never"


class Publisher(Protocol):
    """Shows a turn's work to clients, and stores it. It outlasts the turn, as a command may."""

    ids: dict[str, str]  # threadId and turnId.

    def notify(self, method: str, **params: object) -> None: ...

    def warn(self, text: str) -> None: ...

    def start(self, item: ThreadItem) -> None: ...

    def complete(self, item: ThreadItem) -> None: ...

    async def output(self, item_id: str, text: str) -> None:
        """Stream a command's output, and wait if a client is far behind."""

    async def ask(self, method: str, **params: object) -> Any:
        """The client's result, or None if it answers with an error."""


class Configured(Protocol):
    """A thread or a turn, as far as how it is set up."""

    @property
    def config(self) -> Config: ...

    @property
    def settings(self) -> Settings: ...

    @property
    def provider(self) -> Provider: ...
