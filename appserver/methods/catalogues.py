"""Lists of what a thread can be given: features, profiles, modes, skills and hooks."""

from appserver.config.layers import ConfigError
from appserver.config.permissions import BUILT_IN
from appserver.config.schema.values import FEATURES
from appserver.config.settings import absolute_cwd
from appserver.config.skills import find_skills
from appserver.hooks.discovery import Declared
from appserver.methods.call import Call
from appserver.methods.paging import by_offset
from appserver.protocol.account import AppListResponse, PluginListResponse
from appserver.protocol.base import PageParams, Params
from appserver.protocol.config import (
    CwdsParams,
    Feature,
    FeatureListResponse,
    ModeListResponse,
    Profile,
    ProfileListParams,
    ProfileListResponse,
    SkillsEntry,
    SkillsListResponse,
)
from appserver.protocol.errors import RpcError
from appserver.protocol.hooks import HooksEntry, HooksListParams, HooksListResponse


async def features(call: Call, params: PageParams) -> FeatureListResponse:
    values = call.config().values
    every: list[Feature] = [
        {"name": name, "stage": "stable", "enabled": values.feature(name), "defaultEnabled": usual}
        for name, usual in FEATURES.items()
    ]
    page, cursor = by_offset(every, params)
    return {"data": page, "nextCursor": cursor}


async def profiles(call: Call, params: ProfileListParams) -> ProfileListResponse:
    custom = {name: profile.description for name, profile in sorted(call.config(params.cwd).values.permissions.items())}
    every: list[Profile] = [
        {"id": name, "description": text, "allowed": True} for name, text in (dict.fromkeys(BUILT_IN) | custom).items()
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


async def skills(call: Call, params: CwdsParams) -> SkillsListResponse:
    def entry(cwd: str) -> SkillsEntry:
        try:
            return find_skills(call.config(cwd), disabled_too=True)
        except ConfigError as error:
            return {"cwd": cwd, "skills": [], "errors": [{"path": cwd, "message": error.message}]}

    for thread in call.manager.loaded.values():
        thread.forget_skills()  # What a client is shown, it must be able to use.
    return {"data": [entry(absolute_cwd(cwd)) for cwd in params.cwds or ["."]]}


async def hooks(call: Call, params: HooksListParams) -> HooksListResponse:
    def entry(cwd: str) -> HooksEntry:
        try:
            return Declared(call.config(cwd)).to_wire()
        except ConfigError as error:
            return {"cwd": cwd, "hooks": [], "warnings": [], "errors": [{"path": cwd, "message": error.message}]}

    if params.thread_id and params.cwds:
        raise RpcError("`threadId` cannot be combined with `cwds`")
    if params.thread_id:
        return {"data": [call.manager.get(params.thread_id).hooks.declared.to_wire()]}
    return {"data": [entry(absolute_cwd(cwd)) for cwd in params.cwds or ["."]]}


async def apps(call: Call, params: Params) -> AppListResponse:
    """Apps and plugins come with a ChatGPT account, which we do not offer. Clients ask at start-up all the same."""
    return {"data": [], "nextCursor": None}


async def plugins(call: Call, params: Params) -> PluginListResponse:
    return {"marketplaces": [], "marketplaceLoadErrors": [], "featuredPluginIds": []}
