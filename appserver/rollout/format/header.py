"""A rollout's first record: what is fixed when a thread is made."""

from dataclasses import dataclass, field
from typing import Any

from appserver import PROTOCOL_VERSION
from appserver.protocol.errors import RpcError
from appserver.protocol.threads import DynamicTool, GitInfo, HistoryMode
from appserver.rollout.format.records import Record
from appserver.rollout.format.shapes import conforming, folder_or_none, text_or_none
from appserver.support.clock import from_iso, iso
from appserver.support.jsons import Json, without_nulls

FORMAT = 1


@dataclass
class Header:
    """What a thread is, where it came from, and the instructions and tools that it began with."""

    id: str
    created_ms: int
    session_id: str
    cwd: str = "/"
    provider: str | None = None
    originator: str = "appserver"
    cli_version: str = PROTOCOL_VERSION
    mode: HistoryMode = "paginated"
    extended: bool = False
    source: str | Json = "vscode"
    thread_source: str | None = None
    forked_from: str | None = None
    parent_id: str | None = None
    git: GitInfo | None = None
    base_instructions: str | None = None
    developer_instructions: str | None = None
    dynamic_tools: list[DynamicTool] = field(default_factory=list)
    role_limits: list[Json] = field(default_factory=list)  # Config by which a sub-agent's roles narrow it, for good.
    labels: dict[str, str] = field(default_factory=dict)
    durable: bool = False
    history_base: tuple[str, int] | None = None  # The rollout that comes before this one, and how many bytes of it.
    ours: bool = True  # Unless the reference wrote it.
    format: int = FORMAT

    @property
    def spawn(self) -> Json:
        """How a sub-agent came to be: `depth`, `agent_nickname` and `agent_role`. Empty for other threads."""
        source: Any = self.source
        match source:
            case {"subagent": {"thread_spawn": {"depth": int()} as spawn}}:
                return dict(spawn) | {name: text_or_none(spawn.get(name)) for name in ("agent_nickname", "agent_role")}
        return {}

    def check_format(self) -> None:
        """Raise RpcError for a later format, whose thread may be read as far as it makes sense, but not built upon."""
        if self.format > FORMAT:
            raise RpcError(
                f"thread {self.id} is stored in format {self.format}, and this release writes only format {FORMAT}. "
                "Upgrade appserver to go on with it."
            )

    def to_record(self) -> Record:
        own: Json = {"format": FORMAT, "extended": self.extended, "developer_instructions": self.developer_instructions}
        own |= {"role_limits": self.role_limits or None, "labels": self.labels or None, "durable": self.durable or None}
        git = self.git and {"commit_hash": self.git["sha"], "branch": self.git["branch"]}
        payload = {
            "id": self.id,
            "session_id": self.session_id,
            "timestamp": iso(self.created_ms),
            "cwd": self.cwd,
            "originator": self.originator,
            "cli_version": self.cli_version,
            "source": self.source,
            "thread_source": self.thread_source,
            "model_provider": self.provider,
            "history_mode": self.mode,
            "forked_from_id": self.forked_from,
            "parent_thread_id": self.parent_id,
            "agent_nickname": self.spawn.get("agent_nickname"),
            "agent_role": self.spawn.get("agent_role"),
            "git": git,
            "base_instructions": None if self.base_instructions is None else {"text": self.base_instructions},
            "dynamic_tools": self.dynamic_tools or None,
            "appserver": without_nulls(own),
        }
        return Record("session_meta", without_nulls(payload))

    @classmethod
    def parse(cls, stored: Json, thread_id: str) -> "Header":
        """Raises one of `MALFORMED`."""

        def get(name: str, kind: Any = str, table: Json = stored) -> Any:
            return table[name] if isinstance(table.get(name), kind) else None

        def label(name: str) -> str:
            """It goes in the HTTP headers of every request to the model."""
            return text.strip() if (text := get(name)) and text.isprintable() else ""

        own, git, base, prompt = (get(n, dict) or {} for n in ("appserver", "git", "history_base", "base_instructions"))
        # The reference also stores its built-in prompt, which describes tools that are not ours.
        built_in = (get("provenance", dict, prompt) or {}).get("type") == "model"
        sha, branch, url = (get(name, str, git) for name in ("commit_hash", "branch", "repository_url"))
        header = cls(
            id=thread_id,
            created_ms=from_iso(stored["timestamp"]),
            session_id=label("session_id") or thread_id,
            cwd=folder_or_none(stored.get("cwd")) or "/",
            provider=get("model_provider"),
            originator=label("originator"),
            cli_version=get("cli_version") or "",
            mode="paginated" if stored.get("history_mode") == "paginated" else "legacy",
            extended=own.get("extended") is True,
            source=get("source", str | dict) or "vscode",
            thread_source=get("thread_source"),
            forked_from=get("forked_from_id"),
            git={"sha": sha, "branch": branch, "originUrl": url} if git else None,
            base_instructions=None if built_in else get("text", str, prompt),
            developer_instructions=get("developer_instructions", str, own),
            dynamic_tools=[tool for tool in get("dynamic_tools", list) or () if _is_tool(tool)],
            role_limits=[table for table in get("role_limits", list, own) or () if isinstance(table, dict)],
            labels={name: text for name, text in (get("labels", dict, own) or {}).items() if isinstance(text, str)},
            durable=own.get("durable") is True,
            history_base=(str(base["thread_id"]), max(0, int(base["end_byte_offset"]))) if base else None,
            ours=bool(own),
            format=get("format", int, own) or FORMAT,
        )
        header.parent_id = get("parent_thread_id") or get("parent_thread_id", str, header.spawn)
        return header


def _is_tool(stored: object) -> bool:
    try:
        return bool(conforming(DynamicTool, stored))
    except ValueError:
        return False
