"""A session's `configOptions`: its mode, model and reasoning effort."""

from typing import Self

import anyio

from appserver.config.layers import Config
from appserver.fronts.acp.backend import Backend
from appserver.fronts.acp.modes import session_modes
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.support.jsons import Json, without_nulls


class SessionOptions:
    """The choices on offer and those in force. The core stores a change with the thread."""

    def __init__(self, backend: Backend, config: Config, opened: Json, added: list[str], models: list[Json]) -> None:
        self._backend = backend
        self._thread_id = opened["thread"]["id"]
        self._modes, self.mode = session_modes(config, opened, added)
        self._collaboration = opened.get("collaborationMode") or {"mode": "default", "settings": {}}
        self._changing = anyio.Lock(fast_acquire=True)
        self.model: str = opened["model"]
        self.effort: str | None = opened["reasoningEffort"]
        self._models = {
            model["model"]: model for model in models if not model["hidden"] or model["model"] == self.model
        }
        self._models.setdefault(self.model, {"displayName": self.model, "supportedReasoningEfforts": []})

    @classmethod
    async def load(cls, backend: Backend, config: Config, opened: Json, added: list[str]) -> Self:
        """`opened` is the response that opened the thread, and `added` the session's additional folders."""
        models = []
        if opened["modelProvider"] == config.values.model_provider:  # The core lists no other provider's.
            models = [model async for model in backend.each("model/list", {})]
        return cls(backend, config, opened, added, models)

    def to_wire(self) -> Json:
        """With `modes`, which mirrors the option `mode` for older editors."""
        modes = [{"id": mode.id, "name": mode.name, "description": mode.description} for mode in self._modes.values()]
        return {"modes": {"currentModeId": self.mode, "availableModes": modes}, "configOptions": self.listed()}

    def listed(self) -> list[Json]:
        modes = [_choice(mode.id, mode.name, mode.description) for mode in self._modes.values()]
        models = [_choice(name, model["displayName"], model.get("description")) for name, model in self._models.items()]
        options = [
            _select("mode", "mode", "Mode", self.mode, modes),
            _select("model", "model", "Model", self.model, models),
        ]
        if efforts := self._efforts(self.model):
            current = self.effort or self._models[self.model]["defaultReasoningEffort"]
            efforts.setdefault(current, None)
            choices = [_choice(effort, effort.capitalize(), about) for effort, about in efforts.items()]
            options.append(_select("reasoning_effort", "thought_level", "Reasoning effort", current, choices))
        return options

    async def choose(self, option_id: str, value: str) -> None:
        async with self._changing:  # Which efforts are valid depends on the model that was chosen before.
            self._check(option_id, value)
            if option_id == "mode":
                await self._update(self._modes[value].settings)
                self.mode = value
            elif option_id == "model":
                await self._choose_model(value)
            else:
                await self._update({"effort": value})
                self.effort = value

    async def settled(self) -> None:
        """Return once the changes that were asked for so far are in force."""
        async with self._changing:
            pass

    async def _choose_model(self, model: str) -> None:
        if self.effort is None or self.effort in self._efforts(model) or model == self.model:
            await self._update({"model": model})
        else:  # The effort goes back to the model's own, and only a collaboration mode can unset it.
            settings = self._collaboration["settings"] | {"model": model, "reasoning_effort": None}
            await self._update({"collaborationMode": self._collaboration | {"settings": settings}})
            self.effort = None
        self.model = model

    def _check(self, option_id: str, value: str) -> None:
        offered = {option["id"]: [choice["value"] for choice in option["options"]] for option in self.listed()}
        if option_id not in offered:
            raise RpcError(f"unknown option `{option_id[:80]}`: choose from {', '.join(offered)}", INVALID_PARAMS)
        if value not in offered[option_id]:
            choices = ", ".join(offered[option_id])
            raise RpcError(f"unknown {option_id} `{value[:80]}`: choose from {choices}", INVALID_PARAMS)

    def _efforts(self, model: str) -> dict[str, str | None]:
        efforts = self._models[model]["supportedReasoningEfforts"]
        return {effort["reasoningEffort"]: effort["description"] for effort in efforts}

    async def _update(self, settings: Json) -> None:
        await self._backend.ask("thread/settings/update", {"threadId": self._thread_id, **settings})


def _select(option_id: str, category: str, name: str, current: str, choices: list[Json]) -> Json:
    about = {"id": option_id, "category": category, "name": name}
    return about | {"type": "select", "currentValue": current, "options": choices}


def _choice(value: str, name: str, description: str | None) -> Json:
    return without_nulls({"value": value, "name": name, "description": description})
