"""One declared handler: what it matches, and the hash by which it is trusted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field

from appserver.config.schema.table import Table
from appserver.hooks.events import CONTEXT_LIMIT, EVENTS, HURRIED_TIMEOUT
from appserver.protocol.base import Count
from appserver.protocol.hooks import HookMetadata, TrustStatus
from appserver.support.jsons import Json, digest, without_nulls
from appserver.support.text import snake


class HookHandler(Table, extra="allow"):
    """What a hook runs, as it is written in a file. Unknown keys are kept, to be warned of."""

    type: Literal["command", "mcp_tool", "prompt", "agent"]
    command: str = ""
    timeout: Count | None = None
    background: bool = Field(default=False, alias="async")
    status_message: str | None = Field(default=None, alias="statusMessage")
    context_limit: Count | None = Field(default=None, alias="additionalContextLimit")
    on_failure: Literal["continue", "block"] | None = Field(default=None, alias="onFailure")
    server: str = ""
    tool: str = ""
    input: Json = {}


class MatcherGroup(Table, extra="allow"):
    """The handlers that share a matcher."""

    matcher: str | None = None
    hooks: list[HookHandler] = []


class MatcherGroups(Table):
    """The groups of one file, by event."""

    hooks: dict[str, list[MatcherGroup]]


@dataclass(frozen=True)
class Hook:
    """One handler, with its event, the file it came from and the user's trust in it."""

    event: str
    matcher: str | None
    handler: HookHandler
    source: str
    path: Path
    key: str
    order: int
    state: Json  # The user's `[hooks.state."<key>"]`.

    @property
    def timeout(self) -> int:
        given = self.handler.timeout
        if EVENTS[self.event].hurried:
            return min(max(given or 1, 1), HURRIED_TIMEOUT)
        return 600 if given is None else max(given, 1)

    @property
    def background(self) -> bool:
        return self.handler.background and self.handler.type == "command" and self.event != "SessionEnd"

    @property
    def context_limit(self) -> int | None:
        return self.handler.context_limit if EVENTS[self.event].adds_context else None

    @property
    def enabled(self) -> bool:
        return self.source == "system" or self.state.get("enabled") is not False

    @cached_property
    def hash(self) -> str:
        """The same as the reference's, so that trust granted to either holds for both."""
        handler = self.handler
        hashed: Json = {"type": handler.type, "timeout": self.timeout, "statusMessage": handler.status_message}
        hashed["onFailure"] = handler.on_failure
        if handler.type == "command":
            limit = None if self.context_limit == CONTEXT_LIMIT else self.context_limit
            hashed |= {"command": handler.command, "async": handler.background, "additionalContextLimit": limit}
        else:
            hashed |= {"server": handler.server, "tool": handler.tool, "input": handler.input}
        group = {"event_name": snake(self.event), "matcher": self.matcher, "hooks": [without_nulls(hashed)]}
        return digest(without_nulls(group))

    @property
    def trust(self) -> TrustStatus:
        if self.source == "system":
            return "managed"
        stored = self.state.get("trusted_hash")
        return "untrusted" if stored is None else "trusted" if stored == self.hash else "modified"

    def matches(self, payload: Json, aliases: Sequence[str] = ()) -> bool:
        if not self.matcher or self.matcher == "*":
            return True
        subject = payload[EVENTS[self.event].matches or ""]
        names = (subject, *aliases)
        if re.fullmatch(r"[\w|]+", self.matcher, re.ASCII):
            return any(name in self.matcher.split("|") for name in names)
        return any(re.search(self.matcher, name) for name in names)

    def to_wire(self) -> HookMetadata:
        handler = self.handler
        listed: HookMetadata = {
            "key": self.key,
            "eventName": self.event[0].lower() + self.event[1:],
            "matcher": self.matcher,
            "handlerType": "command" if handler.type == "command" else "mcpTool",
            "timeoutSec": self.timeout,
            "statusMessage": handler.status_message,
            "additionalContextLimit": self.context_limit,
            "source": self.source,
            "sourcePath": str(self.path),
            "displayOrder": self.order,
            "enabled": self.enabled,
            "isManaged": self.source == "system",
            "currentHash": self.hash,
            "trustStatus": self.trust,
        }
        if handler.type == "command":
            listed["command"] = handler.command
            listed["async"] = self.background
        else:
            listed["server"] = handler.server
            listed["tool"] = handler.tool
        return listed
