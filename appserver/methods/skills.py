"""Listing skills, and switching them on and off."""

import os
from pathlib import Path

import anyio
import anyio.to_thread

from appserver.config.layers import ConfigError
from appserver.config.skills import find_skills
from appserver.methods.call import Call
from appserver.methods.config import reload
from appserver.protocol.base import Empty
from appserver.protocol.config import (
    CwdsParams,
    ExtraRootsParams,
    SkillsEntry,
    SkillsListResponse,
    SkillSwitchParams,
    SkillSwitchResponse,
)
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.support.text import legible
from appserver.threads.manager import Manager


async def list_skills(call: Call, params: CwdsParams) -> SkillsListResponse:
    def entry(cwd: str) -> SkillsEntry:
        try:
            return find_skills(call.config(cwd), disabled_too=True)
        except ConfigError as error:
            return {"cwd": legible(cwd), "skills": [], "errors": [{"path": legible(cwd), "message": error.message}]}

    _forget_skills(call.manager)  # What a client is shown, it must be able to use.
    cwds = [call.absolute(cwd) for cwd in params.cwds or [call.source.caller.folder]]
    return {"data": [await anyio.to_thread.run_sync(entry, cwd, abandon_on_cancel=True) for cwd in cwds]}


async def set_extra_roots(call: Call, params: ExtraRootsParams) -> Empty:
    call.source.skill_roots[:] = [_absolute(root, "extraRoots") for root in params.extra_roots]
    _forget_skills(call.manager)
    call.then_broadcast("skills/changed")
    return {}


async def write_switch(call: Call, params: SkillSwitchParams) -> SkillSwitchResponse:
    from appserver.config.edits import switch_skill

    name = (params.name or "").strip()
    if bool(name) == (params.path is not None):
        raise RpcError("skills/config/write requires exactly one of path or name", INVALID_PARAMS)
    selector = {"name": name} if name else {"path": str(_absolute(params.path or "", "path"))}
    await anyio.to_thread.run_sync(switch_skill, call.source, selector, params.enabled)
    await reload(call, params)
    return {"effectiveEnabled": params.enabled}


def _forget_skills(manager: Manager) -> None:
    for thread in manager.loaded.values():
        thread.state.skills_are_stale = True


def _absolute(path: str, param: str) -> Path:
    if not os.path.isabs(path) or "\0" in path:
        raise RpcError(f"Invalid request: `{param}` takes only absolute paths")
    return Path(os.path.normpath(path))
