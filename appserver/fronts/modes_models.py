"""What a person chooses for an open thread, in an editor or at the terminal: its mode, model and reasoning effort."""

from typing import NamedTuple

import anyio

from appserver.client.pages import Ask, entries
from appserver.config.layers import Config
from appserver.config.permissions import from_mode
from appserver.config.thread_settings import opening_settings
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.protocol.policies import SandboxMode
from appserver.protocol.threads import OpenParams
from appserver.support.jsons import Json, without_nulls

CONFIGURED = "configured"


class SessionOptions:
    """The choices on offer and those in force. The core stores a change with the thread."""

    def __init__(self, ask: Ask, config: Config, opened: Json, added: list[str]) -> None:
        """`opened` is the response that opened the thread, and `added` the session's additional folders."""
        self._ask = ask
        self._thread_id = opened["thread"]["id"]
        self._modes, self.mode = session_modes(config, opened, added)
        self._collaboration = opened.get("collaborationMode") or {"mode": "default", "settings": {}}
        self._changing = anyio.Lock(fast_acquire=True)
        self._listable = opened["modelProvider"] == config.values.model_provider  # The core lists no other's models.
        self._models: dict[str, Json] = {}
        self.model: str = opened["model"]
        self.effort: str | None = opened["reasoningEffort"]
        self.offer_model(self.model)

    async def find_models(self) -> None:
        """It may have to ask the provider."""
        if self._listable:
            found = {model["model"]: model async for model in entries(self._ask, "model/list", {})}
            self._models = {name: model for name, model in found.items() if not model["hidden"] or name == self.model}
            self.offer_model(self.model)

    def offer_model(self, name: str) -> None:
        """A provider may serve a model that it does not list."""
        self._models.setdefault(name, {"displayName": name, "supportedReasoningEfforts": []})

    def to_wire(self) -> Json:
        """As ACP has them. With `modes`, which mirrors the option `mode` for older editors."""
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
        await self._ask("thread/settings/update", {"threadId": self._thread_id, **settings})


def _select(option_id: str, category: str, name: str, current: str, choices: list[Json]) -> Json:
    about = {"id": option_id, "category": category, "name": name}
    return about | {"type": "select", "currentValue": current, "options": choices}


def _choice(value: str, name: str, description: str | None) -> Json:
    return without_nulls({"value": value, "name": name, "description": description})


class SessionMode(NamedTuple):
    """A sandbox and a way to approve, as params of `thread/settings/update`.

    The ids are those of the `codex-acp` adapter, so that an editor's saved settings carry over.
    """

    id: str
    name: str
    description: str
    settings: Json


def session_modes(config: Config, opened: Json, added: list[str]) -> tuple[dict[str, SessionMode], str]:
    """The modes on offer by id, and the one that a thread which has just been opened is in."""

    def settings(sandbox: SandboxMode, approval: str = "on-request", reviewer: str = "user") -> Json:
        policy = from_mode(sandbox, config).policy
        return {"sandboxPolicy": policy, "approvalPolicy": approval, "approvalsReviewer": reviewer}

    modes = [
        SessionMode("read-only", "Read only", "Asks before it changes anything", settings("read-only")),
        SessionMode(
            "workspace-write", "Workspace", "Edits the workspace, and asks to do more", settings("workspace-write")
        ),
        SessionMode(
            "agent",
            "Agent",
            "Edits the workspace, and a model judges requests to do more",
            settings("workspace-write", reviewer="auto_review"),
        ),
        SessionMode(
            "agent-full-access", "Full access", "No sandbox, and never asks", settings("danger-full-access", "never")
        ),
    ]
    policy = opened["sandbox"]
    if "writableRoots" in policy:  # Added folders must not become part of a mode, which would store them for good.
        policy = policy | {"writableRoots": [root for root in policy["writableRoots"] if root not in added]}
    current = _settings_of(opened | {"sandboxPolicy": policy})
    # A thread that left the configured policy in an earlier life can still go back to it.
    usual = _settings_of(dict(opening_settings(config, OpenParams(), {}).to_wire()))
    if other := next((own for own in (current, usual) if not _find(modes, own)), None):
        modes.append(SessionMode(CONFIGURED, "Configured", "Your own sandbox and approval policy", other))
    return {mode.id: mode for mode in modes}, _find(modes, current) or CONFIGURED


def _settings_of(shown: Json) -> Json:
    approvals = {key: shown[key] for key in ("approvalPolicy", "approvalsReviewer")}
    profile = shown["activePermissionProfile"]
    if profile and not profile["id"].startswith(":"):  # The user's own profile holds more than its policy shows.
        return approvals | {"permissions": profile["id"]}
    return approvals | {"sandboxPolicy": shown["sandboxPolicy"]}


def _find(modes: list[SessionMode], settings: Json) -> str | None:
    return next((mode.id for mode in modes if _essence(mode.settings) == _essence(settings)), None)


def _essence(settings: Json) -> tuple[object, ...]:
    """What tells modes apart. Writable roots do not, and nor does the reviewer where nobody is ever asked."""
    sandbox = settings.get("permissions") or settings["sandboxPolicy"]["type"]
    approval = settings["approvalPolicy"]
    return sandbox, approval, approval == "never" or settings["approvalsReviewer"] == "user"
