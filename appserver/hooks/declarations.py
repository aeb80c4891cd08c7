"""Hooks as `hooks.json` and `[hooks]` declare them: their keys, defaults, matchers and trust, and their faults."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import Field, ValidationError

from appserver.config.schema.table import Table, lookup
from appserver.config.schema.unknown_keys import nearest
from appserver.config.text_files import read_utf8
from appserver.config.toml_tables import ConfigError, Layer, merged
from appserver.hooks.events import CONTEXT_LIMIT, EVENTS, GUARDS, HURRIED_TIMEOUT
from appserver.protocol.base import Count, explain, spellings
from appserver.protocol.hooks import HookMetadata, TrustStatus
from appserver.support.jsons import Json, digest, loads, without_nulls
from appserver.support.text import legible, snake

DEFAULT_TIMEOUT = 600  # Seconds.
_BESIDE_EVENTS = ("state", "managed_dir", "windows_managed_dir")  # The last two only say where an admin keeps scripts.
_GROUP_KEYS = ("matcher", "hooks", "description")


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
        return DEFAULT_TIMEOUT if given is None else max(given, 1)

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


_HANDLER_KEYS = (
    *(spellings(name, field)[0] for name, field in HookHandler.model_fields.items()),
    *("commandWindows", "command_windows", "description"),
)

Events = dict[str, list[MatcherGroup]]


class LostGuard(NamedTuple):
    """A guard that would run if it could be read."""

    event: str
    managed: bool
    cause: str


class HookReader:
    """Reads the hooks of these layers, in the order in which they are listed."""

    def __init__(self, layers: list[Layer], trust_all: bool) -> None:
        self.hooks: list[Hook] = []
        self.warnings: list[str] = []
        self.lost_guards: list[LostGuard] = []
        self._trust_all = trust_all
        self._seen: set[Path] = set()  # Two layers may share a folder, and so a `hooks.json`.
        # A project must not vouch for its own hooks.
        states = [lookup(layer.table, ("hooks", "state")) for layer in layers if layer.kind != "project"]
        self._states = merged(state for state in states if isinstance(state, dict))
        for layer in layers:
            for path, events in self._sources(layer):
                for event in EVENTS:
                    for position, group in enumerate(events.get(event, ())):
                        self._add(event, group, layer.kind, path, f"{path}:{snake(event)}:{position}")

    def _sources(self, layer: Layer) -> Iterator[tuple[Path, Events]]:
        path = layer.path.with_name("hooks.json")
        from_json = {}
        try:
            if layer.kind != "sessionFlags" and path not in self._seen and os.path.lexists(path):
                self._seen.add(path)
                from_json = self._events(_read(path), path, layer.kind)
        except (OSError, ValueError) as error:
            self._skip(f"failed to load hooks from {path}: {error}", layer.kind, f"{legible(path)}:")
        try:
            from_toml = self._events(layer.table.get("hooks", {}), layer.path, layer.kind)
        except ValueError as error:
            raise ConfigError(f"{layer.path}: {error}") from None
        if from_json and from_toml:
            self.warnings.append(f"both {path} and {layer.path} declare hooks; all of them are loaded")
        yield Path(legible(path)), from_json
        yield Path(legible(layer.path)), from_toml

    def _events(self, table: object, path: Path, source: str) -> Events:
        if not isinstance(table, dict):
            raise ValueError("`hooks` must map each event to a list")
        for name in table:
            if name not in EVENTS and name not in _BESIDE_EVENTS:
                self.warnings.append(cause := f"skipping the unknown event `{name}` in {path}{nearest(name, EVENTS)}")
                for event in GUARDS.keys() - table.keys():  # It may be a trusted guard's event, misspelt.
                    if self._trusts_any(f"{legible(path)}:{snake(event)}:"):
                        self.lost_guards.append(LostGuard(event, source == "system", cause))
        known = {"hooks": {name: groups for name, groups in table.items() if name in EVENTS}}
        try:
            return MatcherGroups.model_validate(known).hooks
        except ValidationError as error:
            raise ValueError(explain(error, known)) from None

    def _add(self, event: str, group: MatcherGroup, source: str, path: Path, key: str) -> None:
        self.warnings += [f"a {event} group in {path}: {remark}" for remark in _unknown(group, _GROUP_KEYS)]
        matcher = group.matcher if EVENTS[event].matches else None
        try:
            re.compile("" if matcher in (None, "*") else str(matcher))
        except (re.error, OverflowError, RecursionError) as error:
            self._skip(f"skipping a {event} group in {path}: invalid matcher `{matcher}`: {error}", source, key, event)
            return
        for position, handler in enumerate(group.hooks):
            self.warnings += [f"a {event} hook in {path}: {remark}" for remark in _unknown(handler, _HANDLER_KEYS)]
            if fault := _fault(event, handler):
                cause = f"skipping a {event} hook in {path}: {fault}"
                if handler.on_failure == "block":
                    self._skip(cause, source, f"{key}:{position}", event)
                else:
                    self.warnings.append(cause)
                continue
            self.warnings += [f"a {event} hook in {path}: {remark}" for remark in _remarks(event, handler)]
            state = self._states.get(own := f"{key}:{position}")
            state = state if isinstance(state, dict) else {}
            self.hooks.append(Hook(event, matcher, handler, source, path, own, len(self.hooks), state))

    def _skip(self, cause: str, source: str, key: str, event: str | None = None) -> None:
        """Leave out a group or a handler of this event, or with no event a whole file. `key` starts all their keys."""
        self.warnings.append(cause)
        managed = source == "system"
        for guard in GUARDS.keys() & {event} if event else GUARDS:
            # Where no trust is needed, nothing says which events a broken file had. Tools are the likely ones.
            presumed = (managed or self._trust_all) and guard == (event or "PreToolUse")
            if presumed or self._trusts_any(f"{key}:" if event else f"{key}{snake(guard)}:"):
                self.lost_guards.append(LostGuard(guard, managed, cause))

    def _trusts_any(self, prefix: str) -> bool:
        states = (state for key, state in self._states.items() if f"{key}:".startswith(prefix))
        return any(lookup(state, ["trusted_hash"]) and lookup(state, ["enabled"]) is not False for state in states)


def _read(path: Path) -> object:
    if not path.is_file():
        raise OSError("it is not a file, or is a link to one that is missing")
    document = loads(read_utf8(path).encode())
    if not isinstance(document, dict) or document.keys() - {"hooks", "description"}:
        raise ValueError("expected an object with only `hooks` and `description`")
    return document.get("hooks", {})


def _unknown(table: MatcherGroup | HookHandler, known: tuple[str, ...]) -> list[str]:
    return [f"unknown key `{key}`{nearest(key, known)}" for key in table.model_extra or () if key not in known]


def _fault(event: str, handler: HookHandler) -> str | None:
    if handler.on_failure == "block" and (handler.background or not (EVENTS[event].blocks or EVENTS[event].stops)):
        return "`onFailure: block` needs a hook that is not `async`, at an event that can be blocked or stopped"
    if handler.type == "command":
        return None if handler.command.strip() else "its command is empty"
    if handler.type != "mcp_tool" or event == "SessionEnd":
        return f"the type `{handler.type}` is not supported here"
    return None if handler.server and handler.tool else "it needs `server` and `tool`"


def _remarks(event: str, handler: HookHandler) -> Iterator[str]:
    if EVENTS[event].hurried and (handler.timeout or 0) > HURRIED_TIMEOUT:
        yield f"its timeout is cut to {HURRIED_TIMEOUT} s"
    if event == "SessionEnd" and handler.background:
        yield "`async` is ignored, as the thread is ending"
    if handler.context_limit is not None and not EVENTS[event].adds_context:
        yield "`additionalContextLimit` is ignored, as this event adds no context"
