"""The agent's methods, and the sessions that are open."""

import contextlib
from datetime import UTC, datetime
from functools import partial
from weakref import WeakValueDictionary

import anyio
from anyio.abc import TaskGroup

from appserver.client.connection.process import ServerExited
from appserver.fronts import shared_slash_commands
from appserver.fronts.acp.backend import NOT_FOUND, Backend, require_key
from appserver.fronts.acp.content import title_of, to_input, typed_at
from appserver.fronts.acp.editor import Editor
from appserver.fronts.acp.greeting import API_KEY, LOGIN
from appserver.fronts.acp.params import (
    AuthChoice,
    ModeChoice,
    OptionChoice,
    PromptBlocks,
    Reopening,
    SessionFilter,
    SessionRef,
    TitleChoice,
    Workplace,
)
from appserver.fronts.acp.routing import Inbox, Router
from appserver.fronts.acp.session import EditorSession
from appserver.fronts.modes_models import SessionOptions
from appserver.fronts.shared_slash_commands import usable_skills
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.rpc.connection import MAX_IN_FLIGHT
from appserver.support.jsons import Json, without_nulls

# A prompt holds one of the connection's places until it is answered. If they held all, no cancel could be read.
MAX_PROMPTS = MAX_IN_FLIGHT // 2


class AcpAgent:
    """Has a handler for each method that an editor may call."""

    def __init__(self, editor: Editor, backend: Backend, router: Router, tasks: TaskGroup) -> None:
        self._editor = editor
        self._backend = backend
        self._router = router
        self._tasks = tasks
        self._sessions: dict[str, EditorSession] = {}
        self._prompts = 0
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def authenticate(self, params: AuthChoice) -> Json:
        if params.method_id not in (API_KEY, LOGIN):
            raise RpcError(f"unknown method `{params.method_id[:80]}`: use `{API_KEY}`", INVALID_PARAMS)
        config = self._backend.config()
        require_key(config, config.values.model_provider)
        return {}

    async def new(self, params: Workplace) -> Json:
        config = self._backend.config(params.cwd)
        require_key(config, config.values.model_provider)
        session = await self._open("thread/start", params, {"storeAtOnce": True})  # An editor keeps the id to load.
        return {"sessionId": session.id, **session.options.to_wire()}

    async def load(self, params: Reopening) -> Json:
        return await self._reopen(params, replay=True)

    async def resume(self, params: Reopening) -> Json:
        return await self._reopen(params, replay=False)

    async def fork(self, params: Reopening) -> Json:
        session = await self._open("thread/fork", params, {"threadId": params.session_id, "excludeTurns": True})
        return {"sessionId": session.id, **session.options.to_wire()}

    async def list_sessions(self, params: SessionFilter) -> Json:
        wanted = {"cwd": params.cwd, "cursor": params.cursor, "sortKey": "updated_at"}
        page = await self._backend.ask("thread/list", wanted, INVALID_PARAMS)
        return without_nulls({"sessions": list(map(_listed, page["data"])), "nextCursor": page["nextCursor"]})

    async def set_title(self, params: TitleChoice) -> Json:
        title = params.title.strip()
        await self._backend.ask("thread/name/set", {"threadId": params.session_id, "name": title}, INVALID_PARAMS)
        return {"title": title}

    async def close(self, params: SessionRef) -> Json:
        async with self._order(params.session_id):
            await self._close(self._find(params.session_id))
        return {}

    async def delete(self, params: SessionRef) -> Json:
        async with self._order(params.session_id):
            if session := self._sessions.get(params.session_id):
                await session.stop()
            try:
                await self._backend.ask("thread/archive", {"threadId": params.session_id})
            except RpcError as error:
                if error.code != NOT_FOUND:  # Otherwise it is gone already, which is what was asked for.
                    raise
            if session:
                await self._drop(session)
        return {}

    async def prompt(self, params: PromptBlocks) -> Json:
        if self._prompts >= MAX_PROMPTS:
            raise RpcError(f"{MAX_PROMPTS} prompts are running or waiting already; send it when one has been answered")
        self._prompts += 1
        try:
            session = await self._session(params)
            inputs = list(map(to_input, params.prompt))
            work = partial(shared_slash_commands.carry_out, session, inputs, typed_at(params.prompt))
            return {"stopReason": await session.prompt(work)}
        finally:
            self._prompts -= 1

    async def cancel(self, params: SessionRef) -> Json:
        (await self._session(params)).cancel()
        return {}

    async def set_mode(self, params: ModeChoice) -> Json:
        session = await self._session(params)
        await session.options.choose("mode", params.mode_id)
        session.view.update("config_option_update", configOptions=session.options.listed())
        return {}

    async def set_option(self, params: OptionChoice) -> Json:
        session = await self._session(params)
        await session.options.choose(params.config_id, params.value)
        if params.config_id == "mode":
            session.view.update("current_mode_update", currentModeId=params.value)
        return {"configOptions": session.options.listed()}

    def cancel_all(self) -> None:
        for session in self._sessions.values():
            session.cancel()

    def refresh_skills(self) -> None:
        for session in self._sessions.values():
            self._tasks.start_soon(self._refresh_skills, session)

    def _order(self, session_id: str) -> anyio.Lock:
        """Opening and closing hold this lock, so that requests sent behind them find their work done."""
        return self._locks.setdefault(session_id, anyio.Lock(fast_acquire=True))

    async def _session(self, params: SessionRef) -> EditorSession:
        async with self._order(params.session_id):
            return self._find(params.session_id)

    def _find(self, session_id: str) -> EditorSession:
        if session_id not in self._sessions:
            raise RpcError(f"no open session has the id `{session_id[:80]}`", NOT_FOUND)
        return self._sessions[session_id]

    async def _reopen(self, params: Reopening, replay: bool) -> Json:
        async with self._order(params.session_id):
            session = self._sessions.get(params.session_id)
            if session and session.place.to_thread_params() != params.to_thread_params():
                await self._close(session)  # A loaded thread keeps the folders and servers that it has.
                session = None
            if session:
                if replay:
                    await self._replay(session, running_too=True)
                self._tasks.start_soon(self._offer_commands, session)
            else:
                wanted = {"threadId": params.session_id, "excludeTurns": True}
                session = await self._open("thread/resume", params, wanted, replay)
            return session.options.to_wire()

    async def _open(self, method: str, place: Workplace, params: Json, replay: bool = False) -> EditorSession:
        """The caller must respond before it next waits: editors drop updates for a session that they do not know."""
        backend = self._backend
        config = backend.config(place.cwd)
        with self._router.opening():
            opened = await backend.ask(method, params | place.to_thread_params())
            thread_id = opened["thread"]["id"]
            try:
                options = SessionOptions(backend.ask, config, opened, place.additional_directories)
                await options.find_models()
                skills = await usable_skills(backend.ask, place.cwd)
                session = EditorSession(self._editor, backend, place, opened, options, skills)
                if replay:
                    await self._replay(session, running_too=False)  # A running turn's events are still to be shown.
            except Exception:
                backend.link.call("thread/unsubscribe", {"threadId": thread_id})
                raise
            inbox = self._router.claim(thread_id)
        self._sessions[thread_id] = session
        self._tasks.start_soon(self._follow, session, inbox)
        return session

    async def _replay(self, session: EditorSession, running_too: bool) -> None:
        async for turn in self._backend.turns(session.id, "asc", "full"):
            if running_too or turn["status"] != "inProgress":
                session.view.replay(turn)
                await self._editor.connection.room()

    async def _offer_commands(self, session: EditorSession) -> None:
        commands = [
            {"name": name, "description": description, "input": {"hint": hint} if hint else None}
            for name, description, hint in shared_slash_commands.available(session)
        ]
        session.view.update("available_commands_update", availableCommands=commands)

    async def _refresh_skills(self, session: EditorSession) -> None:
        with contextlib.suppress(RpcError, ServerExited):
            session.skills = await usable_skills(self._backend.ask, session.cwd)
            await self._offer_commands(session)

    async def _follow(self, session: EditorSession, inbox: Inbox) -> None:
        await self._offer_commands(session)
        await session.follow(inbox)
        self._router.release(inbox)
        if self._sessions.get(session.id) is session:
            del self._sessions[session.id]

    async def _close(self, session: EditorSession) -> None:
        await session.stop()
        await self._backend.ask("thread/unsubscribe", {"threadId": session.id})
        await self._drop(session)

    async def _drop(self, session: EditorSession) -> None:
        await session.unloaded()
        self._sessions.pop(session.id, None)


def _listed(thread: Json) -> Json:
    return {
        "sessionId": thread["id"],
        "cwd": thread["cwd"],
        "title": thread["name"] or title_of(thread["preview"]) or None,
        "updatedAt": datetime.fromtimestamp(thread["updatedAt"], UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
    }
