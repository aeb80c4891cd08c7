"""What a loaded thread holds. It has no reference upward, so a turn that is handed it can reach no other thread."""

import contextlib
from typing import TYPE_CHECKING

import anyio

from appserver.config.settings import Settings
from appserver.config.skills import find_skills
from appserver.environment.buffers import EditorFiles
from appserver.environment.local import LocalEnvironment
from appserver.environment.thread_folder import ThreadFolder
from appserver.hooks.runner import Hooks, Verdict
from appserver.protocol.errors import RpcError
from appserver.protocol.responses import message
from appserver.protocol.threads import ThreadStatus
from appserver.rollout.format.records import Record, response_item
from appserver.rollout.format.stored_settings import load_settings, settings_record
from appserver.rollout.rollout import Rollout, StorageError
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker
from appserver.support.text import legible
from appserver.threads.audience.audience import Audience, Clients
from appserver.threads.setup import Setup
from appserver.tools.host import ToolState

if TYPE_CHECKING:
    from appserver.tools.mcp.server import McpServer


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
        environment = LocalEnvironment(ThreadFolder(setup.config.home, self.id), editor)
        environment.tidy(setup.settings.permissions, setup.settings.cwd)
        self.tool_state = ToolState(
            header.session_id, self.tasks, header.dynamic_tools, environment, self._command_ended
        )
        self.command_ends = anyio.Event()  # Set, and replaced, each time that one ends in the background.
        self.hooks = Hooks(
            setup.hooks, self.id, self.tasks, self.audience.notify, self._call_mcp, self._redact, rollout.ephemeral
        )
        self.start_sources = [start_source]  # Why the context is new, until SessionStart hooks have been told.
        self.failed = False  # Its last turn did.
        self.closing = False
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
        header = self.rollout.header
        common = {
            "session_id": header.session_id,
            "transcript_path": self.transcript_path,
            "cwd": settings.cwd,
            "turn_id": None,
            "model": settings.model,
            "permission_mode": "bypassPermissions" if settings.approval_policy == "never" else "default",
        }
        if header.parent_id:
            common |= {"agent_id": self.id, "agent_type": header.spawn.get("agent_role") or "default"}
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
