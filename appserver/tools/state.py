"""What a thread's tools keep from one turn to the next."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from anyio.abc import TaskGroup

from appserver.tools.tool import Offer

if TYPE_CHECKING:
    from appserver.tools.mcp.server import Server
    from appserver.tools.shell.session import Session


@dataclass
class ToolState:
    session_id: str  # The id of the root thread.
    tasks: TaskGroup  # It ends with the thread, and so does every process in it.
    dynamic_offers: list[Offer]
    sessions: dict[int, "Session"] = field(default_factory=dict)
    servers: dict[str, "Server"] = field(default_factory=dict)
    grants: set[Hashable] = field(default_factory=set)  # What was accepted for the session.
