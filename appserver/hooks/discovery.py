"""Finding the hooks that a configuration declares. Layers add up, and a broken file costs only itself."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError
from pydantic.alias_generators import to_snake

from appserver.config.layers import Config, ConfigError, Layer, lookup, merged
from appserver.hooks.events import EVENTS, HURRIED_TIMEOUT
from appserver.protocol.base import explain
from appserver.support.jsons import Json, loads

if TYPE_CHECKING:
    from appserver.hooks.hook import Group, Handler, Hook
    from appserver.protocol.hooks import HooksEntry


class Declared:
    def __init__(self, config: Config) -> None:
        """Raises ConfigError for a fault in a `config.toml`. One in a `hooks.json` is a warning."""
        self.hooks: list[Hook] = []
        self.warnings: list[str] = []
        self._cwd = config.cwd
        layers = config.active_layers if config.values.feature("hooks") else []
        # A project must not vouch for its own hooks.
        states = [lookup(layer.table, ("hooks", "state")) for layer in layers if layer.kind != "project"]
        self._states = merged(state for state in states if isinstance(state, dict))
        for layer in layers:
            for path, events in self._sources(layer):
                for event in EVENTS:
                    for position, group in enumerate(events.get(event, ())):
                        self._add(event, group, layer.kind, path, f"{path}:{to_snake(event)}:{position}")
        self.runnable: dict[str, list[Hook]] = {}
        for hook in self.hooks:
            if hook.enabled and (hook.trust in ("trusted", "managed") or config.values.bypass_hook_trust):
                self.runnable.setdefault(hook.event, []).append(hook)

    def to_wire(self) -> HooksEntry:
        hooks = [hook.to_wire() for hook in self.hooks]
        return {"cwd": str(self._cwd), "hooks": hooks, "warnings": self.warnings, "errors": []}

    def _sources(self, layer: Layer) -> Iterator[tuple[Path, dict[str, list[Group]]]]:
        path = layer.path.with_name("hooks.json")
        from_json = {}
        try:
            if layer.kind != "sessionFlags":
                from_json = _read(path)
        except (OSError, ValueError) as error:
            self.warnings.append(f"failed to load hooks from {path}: {error}")
        try:
            from_toml = _groups(layer.table.get("hooks", {}))
        except ValueError as error:
            raise ConfigError(f"{layer.path}: {error}") from None
        if from_json and from_toml:
            self.warnings.append(f"both {path} and {layer.path} declare hooks; all of them are loaded")
        yield from ((path, from_json), (layer.path, from_toml))

    def _add(self, event: str, group: Group, source: str, path: Path, key: str) -> None:
        from appserver.hooks.hook import Hook

        matcher = group.matcher if EVENTS[event].matches else None
        try:
            re.compile("" if matcher in (None, "*") else str(matcher))
        except (re.error, OverflowError, RecursionError) as error:
            self.warnings.append(f"skipping a {event} group in {path}: invalid matcher `{matcher}`: {error}")
            return
        for position, handler in enumerate(group.hooks):
            if fault := _fault(event, handler):
                self.warnings.append(f"skipping a {event} hook in {path}: {fault}")
                continue
            self.warnings += [f"a {event} hook in {path}: {remark}" for remark in _remarks(event, handler)]
            state = self._states.get(own := f"{key}:{position}")
            state = state if isinstance(state, dict) else {}
            self.hooks.append(Hook(event, matcher, handler, source, path, own, len(self.hooks), state))


def _read(path: Path) -> dict[str, list[Group]]:
    try:
        document = loads(path.read_text(encoding="utf-8-sig").encode())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    if not isinstance(document, dict) or document.keys() - {"hooks", "description"}:
        raise ValueError("expected an object with only `hooks` and `description`")
    return _groups(document.get("hooks", {}))


def _groups(table: object) -> dict[str, list[Group]]:
    known: Json = {"hooks": {k: v for k, v in table.items() if k in EVENTS} if isinstance(table, dict) else table}
    if not known["hooks"]:
        return {}
    from appserver.hooks.hook import Groups

    try:
        return Groups.model_validate(known).hooks
    except ValidationError as error:
        raise ValueError(explain(error, known)) from None


def _fault(event: str, handler: Handler) -> str | None:
    if handler.type == "command":
        return None if handler.command.strip() else "its command is empty"
    if handler.type != "mcp_tool" or event == "SessionEnd":
        return f"the type `{handler.type}` is not supported here"
    return None if handler.server and handler.tool else "it needs `server` and `tool`"


def _remarks(event: str, handler: Handler) -> Iterator[str]:
    if EVENTS[event].hurried and (handler.timeout or 0) > HURRIED_TIMEOUT:
        yield f"its timeout is cut to {HURRIED_TIMEOUT} s"
    if event == "SessionEnd" and handler.background:
        yield "`async` is ignored, as the thread is ending"
    if handler.context_limit is not None and not EVENTS[event].adds_context:
        yield "`additionalContextLimit` is ignored, as this event adds no context"
