"""Finding the hooks that a configuration declares. Layers add up, and a broken file costs only itself."""

import os
from typing import TYPE_CHECKING

from appserver.config.layers import Config
from appserver.config.reading import legible

if TYPE_CHECKING:  # Most threads have no hooks, and never load what reads them.
    from appserver.hooks.hook import Hook
    from appserver.protocol.hooks import HooksEntry


class Declared:
    """The hooks of one config: all of them for a listing, and by event those that may run."""

    def __init__(self, config: Config) -> None:
        """Raises ConfigError for a fault in a `config.toml`. One in a `hooks.json` is a warning."""
        self.hooks: list[Hook] = []
        self.warnings: list[str] = []
        self._cwd = config.cwd
        layers = config.active_layers if config.values.feature("hooks") else []
        if any("hooks" in layer.table or os.path.lexists(layer.path.with_name("hooks.json")) for layer in layers):
            from appserver.hooks.declarations import HookReader

            reader = HookReader(layers)
            managed_only = config.requirements and config.requirements.allow_managed_hooks_only
            self.hooks = [hook for hook in reader.hooks if hook.trust == "managed" or not managed_only]
            self.warnings = [legible(warning) for warning in reader.warnings]
        self.runnable: dict[str, list[Hook]] = {}
        for hook in self.hooks:
            if hook.enabled and (hook.trust in ("trusted", "managed") or config.values.bypass_hook_trust):
                self.runnable.setdefault(hook.event, []).append(hook)

    def to_wire(self) -> "HooksEntry":
        hooks = [hook.to_wire() for hook in self.hooks]
        return {"cwd": legible(self._cwd), "hooks": hooks, "warnings": self.warnings, "errors": []}
