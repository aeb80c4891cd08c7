"""Lists of what a thread can be given: features, profiles, modes and hooks."""

from appserver.config.layers import ConfigError
from appserver.config.permissions import BUILT_IN
from appserver.config.schema.keys_and_defaults import FEATURES
from appserver.hooks.discovery import Declared
from appserver.methods.call import Call
from appserver.methods.paging import by_offset
from appserver.protocol.account import AppListResponse, PluginListResponse
from appserver.protocol.base import Params
from appserver.protocol.config import (
    Feature,
    FeatureListParams,
    FeatureListResponse,
    InstalledAppsResponse,
    InstalledPluginsResponse,
    ModeListResponse,
    Profile,
    ProfileListParams,
    ProfileListResponse,
)
from appserver.protocol.errors import RpcError
from appserver.protocol.hooks import HooksEntry, HooksListParams, HooksListResponse
from appserver.support.text import legible


async def features(call: Call, params: FeatureListParams) -> FeatureListResponse:
    values = (call.manager.get(params.thread_id).config if params.thread_id else call.config()).values
    every: list[Feature] = [
        {"name": name, "stage": "stable", "enabled": values.feature(name), "defaultEnabled": usual}
        for name, usual in FEATURES.items()
    ]
    page, cursor = by_offset(every, params)
    return {"data": page, "nextCursor": cursor}


async def profiles(call: Call, params: ProfileListParams) -> ProfileListResponse:
    config = call.config(params.cwd)
    limits = config.requirements
    custom = {name: profile.description for name, profile in sorted(config.values.permissions.items())}
    every: list[Profile] = [
        {"id": name, "description": text, "allowed": not limits or limits.allows_profile(name)}
        for name, text in (dict.fromkeys(BUILT_IN) | custom).items()
    ]
    page, cursor = by_offset(every, params)
    return {"data": page, "nextCursor": cursor}


async def modes(call: Call, params: Params) -> ModeListResponse:
    return {
        "data": [
            {"name": "Plan", "mode": "plan", "model": None, "reasoning_effort": "medium"},
            {"name": "Default", "mode": "default", "model": None, "reasoning_effort": None},
        ]
    }


async def hooks(call: Call, params: HooksListParams) -> HooksListResponse:
    def entry(cwd: str) -> HooksEntry:
        try:
            return Declared(call.config(cwd)).to_wire()
        except ConfigError as error:
            return {
                "cwd": legible(cwd),
                "hooks": [],
                "warnings": [],
                "errors": [{"path": legible(cwd), "message": error.message}],
            }

    if params.thread_id and params.cwds:
        raise RpcError("`threadId` cannot be combined with `cwds`")
    if params.thread_id:
        return {"data": [call.manager.get(params.thread_id).state.hooks.declared.to_wire()]}
    return {"data": [entry(call.absolute(cwd)) for cwd in params.cwds or [call.source.caller.folder]]}


async def apps(call: Call, params: Params) -> AppListResponse:
    """Apps and plugins come with a ChatGPT account, which we do not offer. Clients ask at start-up all the same."""
    return {"data": [], "nextCursor": None}


async def plugins(call: Call, params: Params) -> PluginListResponse:
    return {"marketplaces": [], "marketplaceLoadErrors": [], "featuredPluginIds": []}


async def installed_apps(call: Call, params: Params) -> InstalledAppsResponse:
    return {"apps": []}


async def installed_plugins(call: Call, params: Params) -> InstalledPluginsResponse:
    return {"marketplaces": [], "marketplaceLoadErrors": []}
