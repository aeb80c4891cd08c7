"""Requests that read or edit stored threads."""

from typing import Any, Literal, NotRequired, TypedDict

from appserver.protocol.base import Count, PageParams, SortDirection, ThreadId, ThreadParams
from appserver.protocol.items import ThreadItem
from appserver.protocol.threads import BackwardsCursors, ThreadResponse, TurnsPageParams, WireThread

SourceKind = Literal[
    "cli",
    "vscode",
    "exec",
    "appServer",
    "subAgent",
    "subAgentReview",
    "subAgentCompact",
    "subAgentThreadSpawn",
    "subAgentOther",
    "unknown",
]


class UnreadPosition(TypedDict):
    type: Literal["threadStart", "turn"]
    turnId: NotRequired[str]


class ReadState(TypedDict):
    firstUnread: UnreadPosition | None
    revision: str


class ThreadReadParams(ThreadParams):
    include_turns: bool = False


class ThreadReadResponse(ThreadResponse):
    readState: ReadState | None


class ThreadListParams(PageParams):
    experimental = ("parentThreadId", "ancestorThreadId")

    sort_key: Literal["created_at", "updated_at", "recency_at", "section_position"] = "created_at"
    sort_direction: SortDirection = "desc"
    archived: bool = False
    cwd: str | list[str] | None = None
    search_term: str | None = None
    excluded_thread_ids: list[ThreadId] | None = None
    model_providers: list[str] | None = None
    source_kinds: list[SourceKind] | None = None
    parent_thread_id: ThreadId | None = None
    ancestor_thread_id: ThreadId | None = None
    section_id: str | None = None
    project_id: str | None = None
    attached_to_thread_id: ThreadId | None = None
    originators: list[str] | None = None


class ThreadListResponse(TypedDict):
    data: list[WireThread]
    nextCursor: str | None
    backwardsCursor: str | None
    readStates: dict[str, ReadState]


class ThreadSearchParams(PageParams):
    search_term: str
    sort_key: Literal["created_at", "updated_at", "recency_at"] = "created_at"
    sort_direction: SortDirection = "desc"
    archived: bool = False
    source_kinds: list[SourceKind] | None = None


class SearchHit(TypedDict):
    thread: WireThread
    snippet: str


class ThreadSearchResponse(TypedDict):
    data: list[SearchHit]
    nextCursor: str | None
    backwardsCursor: str | None


class OccurrencesParams(ThreadParams, PageParams):
    search_term: str


class MatchRange(TypedDict):
    start: int
    end: int


class Occurrence(TypedDict):
    turnId: str
    itemId: str
    snippet: str
    snippetMatchRange: MatchRange
    turnCursor: str


class OccurrencesResponse(TypedDict):
    data: list[Occurrence]
    nextCursor: str | None


class TurnsListParams(ThreadParams, TurnsPageParams):
    cursor: str | None = None


class ItemAnchor(TypedDict):
    type: Literal["item"]
    itemId: str


class ItemsListParams(ThreadParams):
    turn_id: str | None = None
    cursor: str | ItemAnchor | None = None
    limit: Count | None = None
    sort_direction: SortDirection = "asc"


class ItemEntry(TypedDict):
    turnId: str
    item: ThreadItem
    startedAtMs: int | None
    completedAtMs: int | None


class ItemsPage(TypedDict):
    data: list[ItemEntry]
    nextCursor: str | None
    backwardsCursor: str | None


class RevertParams(ThreadParams):
    before_turn_id: str
    restore_files: bool | None = None


class RevertResponse(ThreadResponse, BackwardsCursors):
    pass


class RollbackParams(ThreadParams):
    num_turns: Count


class NameParams(ThreadParams):
    name: str


class GitChanges(TypedDict, total=False):
    """Null clears a member."""

    sha: str | None
    branch: str | None
    originUrl: str | None


class MetadataParams(ThreadParams):
    git_info: GitChanges | None = None
    project_id: str | None = None
    daybreak_enabled: bool | None = None


class InjectItemsParams(ThreadParams):
    items: list[Any]


class ReadOperation(TypedDict):
    type: Literal["read", "unread"]


class ReadStateParams(ThreadParams):
    operation: ReadOperation
    expected_revision: str


class ReadStateResponse(TypedDict):
    readState: ReadState
