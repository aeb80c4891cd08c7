"""What a loaded thread holds. It has no reference upward, so a turn that is handed it can reach no other thread."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from appserver.config.skills import find_skills
from appserver.config.thread_settings import Settings
from appserver.environment.editor_buffers import EditorFiles
from appserver.environment.environment import Environment, Project
from appserver.environment.local import LocalEnvironment
from appserver.environment.thread_folder import ThreadFolder
from appserver.hooks.payloads import thread_fields
from appserver.hooks.runner import Hooks, Verdict
from appserver.protocol.errors import RpcError
from appserver.protocol.responses_api import message
from appserver.protocol.threads import ThreadStatus
from appserver.rollout.fold.unfinished import ended_record
from appserver.rollout.format.records import Record, response_item
from appserver.rollout.format.stored_settings import load_settings, settings_record
from appserver.rollout.rollout import Rollout, StorageError
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker
from appserver.support.text import legible
from appserver.threads.audience.audience import Audience, Clients
from appserver.threads.setup import Setup
from appserver.threads.state.snapshot_recorder import FileRecorder
from appserver.tools.host import ToolState

if TYPE_CHECKING:
    from appserver.environment.remote.remote import RemoteEnvironment
    from appserver.protocol.config import Skill
    from appserver.tools.mcp.server import McpServer


class Unreachable(RpcError):
    """The thread's machine does not answer, or this server does not know it. No other takes its place."""


class ThreadState:
    """One thread's rollout, set-up, hooks, tools and audience."""

    def __init__(
        self, rollout: Rollout, setup: Setup, clients: Clients, start_source: str, editor: EditorFiles | None = None
    ) -> None:
        header = rollout.header
        self.id = header.id
        self.rollout = rollout
        self.tasks = anyio.create_task_group()  # Everything that the thread starts ends with it.
        self.audience = Audience(clients, self.id, header.parent_id, self.announce_status)
        self._local = LocalEnvironment(ThreadFolder(setup.config.home, self.id), editor)
        if not setup.settings.remote:
            self._local.tidy(setup.settings.permissions, setup.settings.cwd)
        # Each of these is by the id of an executor. A thread may move from one to another between turns.
        self._remotes: dict[str, RemoteEnvironment] = {}
        self._projects: dict[str, Project] = {}
        self._recorders: dict[str | None, FileRecorder] = {}
        self.tool_state = ToolState(
            header.session_id, self.tasks, header.dynamic_tools, self.environment_for, self._command_ended
        )
        self.command_ends = anyio.Event()  # Set, and replaced, each time that one ends in the background.
        self.hooks = Hooks(
            setup.hooks, self.id, self.tasks, self.audience.notify, self._call_mcp, self._redact, rollout.ephemeral
        )
        self.start_sources = [start_source]  # Why the context is new, until SessionStart hooks have been told.
        self.failed = False  # Its last turn did.
        self.closing = False
        self.one_shot = setup.config.caller.one_shot  # Until a caller who stays has joined it.
        self.cramped = False  # The last compaction left the context almost as full as it may be.
        self._warned: set[str] = set()
        self._saved: tuple[Settings, Json] | None = None  # Settings, and the stored ones that they were found to equal.
        self.take_up(setup)

    def take_up(self, setup: Setup) -> None:
        self.config = setup.config
        self.settings = setup.settings
        self.provider = setup.provider
        self.hooks.declared = setup.hooks
        self.project_instructions = setup.project_instructions
        self.skills = setup.skills
        self.skills_are_stale = False
        self.config_warnings = setup.config_warnings

    def environment_for(self, settings: Settings) -> Environment:
        return self.remote_for(settings) or self._local

    def remote_for(self, settings: Settings) -> "RemoteEnvironment | None":
        """It connects when it is first used, to the session of any commands that a cut-off turn has left running."""
        if not (name := settings.remote):
            return None
        if name not in self._remotes:
            from appserver.environment.remote.link import Link
            from appserver.environment.remote.remote import RemoteEnvironment

            def announce(connected: bool) -> None:
                self.broadcast(f"thread/environment/{'connected' if connected else 'disconnected'}", environmentId=name)

            link = Link(self.config.source, name, self.id, self.rollout.header.durable, self._left_on(name), announce)
            self._remotes[name] = RemoteEnvironment(link)
        return self._remotes[name]

    def recorder_for(self, settings: Settings) -> FileRecorder:
        if settings.remote not in self._recorders:
            self._recorders[settings.remote] = FileRecorder(self.remote_for(settings))
        return self._recorders[settings.remote]

    def remote_project(self, settings: Settings) -> Project | None:
        """Once `reach` has read it."""
        return self._projects.get(settings.remote or "")

    def instructions_for(self, settings: Settings) -> dict[Path, str]:
        """The project's, as they were when the thread came to its machine."""
        if not settings.has_environment:
            return {}
        if project := self.remote_project(settings):
            return project.instructions
        return {} if settings.remote else self.project_instructions

    def skills_for(self, settings: Settings) -> list["Skill"]:
        """Those whose files the model can read."""
        if not settings.has_environment:
            return [skill for skill in self.skills if skill["scope"] != "repo"]
        if project := self.remote_project(settings):
            return project.skills
        return [] if settings.remote else self.skills

    async def reach(self, settings: Settings) -> None:
        """Read the project, if it is on a machine that the thread has not reached yet. Raises Unreachable."""
        if not (settings.has_environment and (remote := self.remote_for(settings))) or self.remote_project(settings):
            return
        from appserver.environment.remote.project import read_project

        try:
            project = await read_project(remote, self.config, settings.cwd)
        except OSError as error:
            raise Unreachable(legible(error)) from None
        self._projects[remote.link.environment_id] = project

    def warn_of_project(self, settings: Settings) -> None:
        if project := self.remote_project(settings):
            while project.warnings:
                self.warn_once(project.warnings.pop(0))

    async def close_environments(self) -> None:
        # With no file in this home, the thread may be deleted elsewhere, or never be opened again.
        keep_outputs = self.rollout.log.path is not None
        await self._local.close(keep_outputs)
        for name, remote in list(self._remotes.items()):
            await (remote.link.close() if self._left_on(name) else remote.close(not self.rollout.ephemeral))

    def _left_on(self, name: str) -> str | None:
        """The session on that executor which has commands of a turn that is to be continued."""
        left = self.rollout.fold.unfinished.to_continue
        commands = reversed(left.commands.values()) if left else ()
        return next((command["session"] for command in commands if command["environment"] == name), None)

    async def refresh_skills(self) -> None:
        if self.skills_are_stale:
            self.skills_are_stale = False
            self.skills = (await in_worker(find_skills, self.config))["skills"]

    @property
    def status(self) -> ThreadStatus:
        if self.rollout.running:
            return {"type": "active", "activeFlags": self.audience.flags}
        return {"type": "systemError" if self.failed else "idle"}

    def announce_status(self) -> None:
        self.broadcast("thread/status/changed", status=self.status)

    def broadcast(self, method: str, **params: object) -> None:
        self.audience.broadcast(method, params)

    def warn(self, text: str) -> None:
        self.audience.notify("warning", {"message": legible(text)})

    def warn_once(self, text: str) -> None:
        """For what is not worth saying again while the thread is loaded."""
        if text not in self._warned:
            self._warned.add(text)
            self.warn(text)

    def unsaved_settings(self, settings: Settings | None = None) -> list[Record]:
        """The record of these settings, by default the thread's, unless they are the stored ones."""
        settings, stored = settings or self.settings, self.rollout.fold.settings
        if self._saved and self._saved[0] is settings and self._saved[1] is stored:
            return []
        record = settings_record(self.id, settings)
        if load_settings(record.payload["thread_settings"]) != stored:
            return [record]
        self._saved = settings, stored
        return []

    def restart_session(self, source: str) -> None:
        """The context may have lost what SessionStart hooks gave it."""
        if source not in self.start_sources and not self.rollout.header.parent_id:
            self.start_sources.append(source)

    async def hook(self, event: str, settings: Settings, fields: Json, call_id: str | None = None) -> Verdict:
        if not self.hooks.any_for(event):
            return Verdict()
        common = thread_fields(self.rollout.header, settings, self.transcript_path, self.config.caller)
        return await self.hooks.fire(event, common | fields, call_id)

    @property
    def transcript_path(self) -> str | None:
        return str(path) if (path := self.rollout.log.path) else None

    def command_news(self) -> list[Json]:
        """Messages for the model, on the commands that it left running and that have ended since it was last told."""
        sessions = self.tool_state.sessions.values()
        standing = (session for session in sessions if session.turn_id not in self.rollout.fold.history.reverted)
        texts = [session.take_news(with_output=not self.hooks.any_for("PostToolUse")) for session in standing]
        # With a tag that starts `<external_`, neither we nor the reference count the message as a prompt.
        escaped = (text.replace("</external_", "<\\/external_") for text in texts if text)
        return [message("user", f"<external_command_ended>\n{text}\n</external_command_ended>") for text in escaped]

    def forget_told_commands(self) -> None:
        """The model knows of each command that has ended, so no other server need adopt it."""
        if (turn := self.rollout.fold.unfinished.turn) and turn.commands:
            running = {one.item["id"] for one in self.tool_state.sessions.values() if not one.exited.is_set()}
            if ended := [call_id for call_id in turn.commands if call_id not in running]:
                self.rollout.append(ended_record(ended))

    def store_command_news(self) -> None:
        """For between turns. A running turn takes the news itself, before its next request."""
        if not (self.rollout.running or self.closing) and (news := self.command_news()):
            with contextlib.suppress(StorageError):  # The thread's next write reports that.
                self.rollout.append_or_keep(*map(response_item, news))

    def _command_ended(self) -> None:
        self.store_command_news()
        self.command_ends.set()
        self.command_ends = anyio.Event()

    def mcp_server(self, name: str) -> "McpServer":
        if name not in self.tool_state.servers:
            raise RpcError(f"unknown MCP server `{name}`")
        return self.tool_state.servers[name]

    def _redact(self, text: str) -> str:
        return self.provider.without_key(text)

    async def _call_mcp(self, server: str, tool: str, arguments: Json) -> Json:
        return await self.mcp_server(server).call_tool(tool, arguments)
