"""Finding the hooks that a configuration declares. Layers add up, and a guard that cannot be read blocks."""

import os
from collections.abc import Collection
from typing import TYPE_CHECKING

from appserver.config.layers import Config, lookup
from appserver.hooks.events import GUARDS
from appserver.support.text import legible

if TYPE_CHECKING:  # Most threads have no hooks, and never load what reads them.
    from appserver.hooks.declarations import Hook
    from appserver.protocol.hooks import HooksEntry

_STOPPED = {"PreToolUse": "No tool can run", "UserPromptSubmit": "No prompt is let in"}


class Declared:
    """The hooks of one config: all of them for a listing, and by event those that may run."""

    def __init__(self, config: Config, missing: Collection[str] = ()) -> None:
        """Raises ConfigError for a fault in a `config.toml`. One in a `hooks.json` is a warning.

        `missing` are the events at which the thread had guards from a request's `config` that has not been sent again.
        """
        self.hooks: list[Hook] = []
        self.warnings: list[str] = []
        self.blocked: dict[str, str] = {}  # The events that nothing gets past while a guard is lost, and why.
        self.config = config
        self.missing = missing
        layers = config.active_layers
        if not config.values.feature("hooks"):  # Only the requirements themselves can switch their hooks off.
            required = layers[-1:] if config.requirements else []
            layers = [layer for layer in required if lookup(layer.table, ("features", "hooks")) is not False]
        if any("hooks" in layer.table or os.path.lexists(layer.path.with_name("hooks.json")) for layer in layers):
            from appserver.hooks.declarations import HookReader

            reader = HookReader(layers, config.values.bypass_hook_trust)
            managed_only = config.requirements and config.requirements.allow_managed_hooks_only
            self.hooks = [hook for hook in reader.hooks if hook.trust == "managed" or not managed_only]
            self.warnings = [legible(warning) for warning in reader.warnings]
            for guard in reader.lost_guards:
                if guard.managed or not managed_only:
                    self._block(guard.event, f"the user mends their hooks: {legible(guard.cause)}")
        for event in missing:
            remedy = f"the thread is resumed with `hooks.{event}` in its `config` again"
            self._block(event, f"{remedy}. Hooks are not stored; an empty list lifts the guard")
        self.runnable: dict[str, list[Hook]] = {}
        for hook in self.hooks:
            if hook.enabled and (hook.trust in ("trusted", "managed") or config.values.bypass_hook_trust):
                self.runnable.setdefault(hook.event, []).append(hook)

    @property
    def notices(self) -> list[str]:
        """What the user is told when a thread opens."""
        changed = [
            f"A {hook.event} hook in {hook.path} has changed since it was trusted, so it does not run. "
            "Review it with `appserver hooks trust`."
            for hook in self.hooks
            if hook.enabled and hook.trust == "modified" and hook not in self.runnable.get(hook.event, ())
        ]
        return list(dict.fromkeys([*self.warnings, *changed, *self.blocked.values()]))

    def requested_guards(self) -> set[str]:
        """The events at which a guard from the overrides runs."""
        hooks = (hook for event in GUARDS for hook in self.runnable.get(event, ()))
        return {hook.event for hook in hooks if hook.source == "sessionFlags" and not hook.background}

    def read_again(self) -> "Declared":
        return Declared(self.config, self.missing)

    def to_wire(self) -> "HooksEntry":
        hooks = [hook.to_wire() for hook in self.hooks]
        return {"cwd": legible(self.config.cwd), "hooks": hooks, "warnings": self.warnings, "errors": []}

    def _block(self, guarded: str, until: str) -> None:
        if event := GUARDS.get(guarded):
            self.blocked.setdefault(event, f"{_STOPPED[event]} until {until}.")
