"""Requests that read or edit stored threads."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from appserver.protocol.base import Count, PageParams, SortDirection, ThreadId, ThreadParams
from appserver.protocol.durable import Labels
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
    """Where the unread part of a thread begins."""

    type: Literal["threadStart", "turn"]
    turnId: NotRequired[str]


class ReadState(TypedDict):
    """How far the user has read a thread. Each change gives it a new revision."""

    firstUnread: UnreadPosition | None
    revision: str


class ThreadReadParams(ThreadParams):
    """The params of `thread/read`."""

    include_turns: bool = False


class ThreadReadResponse(ThreadResponse):
    """The result of `thread/read`."""

    readState: ReadState | None


class ThreadListParams(PageParams):
    """The filters and order of `thread/list`."""

    experimental = ("parentThreadId", "ancestorThreadId")

    sort_key: Literal["created_at", "updated_at", "recency_at", "section_position"] = "created_at"
    sort_direction: SortDirection = "desc"
    archived: bool = False
    cwd: str | list[str] | None = None
    search_term: str | None = None
    included_thread_ids: Annotated[list[ThreadId], Field(max_length=100)] | None = None
    excluded_thread_ids: list[ThreadId] | None = None
    model_providers: list[str] | None = None
    source_kinds: list[SourceKind] | None = None
    parent_thread_id: ThreadId | None = None
    ancestor_thread_id: ThreadId | None = None
    section_id: str | None = None
    project_id: str | None = None
    attached_to_thread_id: ThreadId | None = None
    originators: list[str] | None = None
    labels: Labels | None = None  # Ours.


class ThreadListResponse(TypedDict):
    """A page of threads, with their read states by id."""

    data: list[WireThread]
    nextCursor: str | None
    backwardsCursor: str | None
    readStates: dict[str, ReadState]


class ThreadSearchParams(PageParams):
    """The params of `thread/search`. The term is plain text."""

    search_term: str
    sort_key: Literal["created_at", "updated_at", "recency_at"] = "created_at"
    sort_direction: SortDirection = "desc"
    archived: bool = False
    source_kinds: list[SourceKind] | None = None
    labels: Labels | None = None  # Ours.


class SearchHit(TypedDict):
    """A thread in which the term was said, and the words around it."""

    thread: WireThread
    snippet: str


class ThreadSearchResponse(TypedDict):
    """A page of the threads that a search found."""

    data: list[SearchHit]
    nextCursor: str | None
    backwardsCursor: str | None


class OccurrencesParams(ThreadParams, PageParams):
    """The params of `thread/searchOccurrences`, which searches one thread."""

    search_term: str


class MatchRange(TypedDict):
    """Where in a snippet the term is."""

    start: int
    end: int


class Occurrence(TypedDict):
    """One place in a thread where the term was said."""

    turnId: str
    itemId: str
    snippet: str
    snippetMatchRange: MatchRange
    turnCursor: str


class OccurrencesResponse(TypedDict):
    """A page of the places where the term was said."""

    data: list[Occurrence]
    nextCursor: str | None


class TurnsListParams(ThreadParams, TurnsPageParams):
    """The params of `thread/turns/list`."""

    cursor: str | None = None


class ItemAnchor(TypedDict):
    """An item that stands in for a cursor."""

    type: Literal["item"]
    itemId: str


class ItemsListParams(ThreadParams):
    """The params of `thread/items/list`."""

    turn_id: str | None = None
    cursor: str | ItemAnchor | None = None
    limit: Count | None = None
    sort_direction: SortDirection = "asc"


class ItemEntry(TypedDict):
    """An item, with its turn and its times."""

    turnId: str
    item: ThreadItem
    startedAtMs: int | None
    completedAtMs: int | None


class ItemsPage(TypedDict):
    """A page of a thread's items."""

    data: list[ItemEntry]
    nextCursor: str | None
    backwardsCursor: str | None


class ItemsReadParams(ThreadParams):
    """The params of `thread/items/read`: some items of one turn."""

    turn_id: str
    item_ids: list[str]


class ItemsReadResponse(TypedDict):
    """Those of the items that the turn has, in its order."""

    data: list[ItemEntry]


class RevertParams(ThreadParams):
    """The params of `thread/revert`, which drops a turn and all after it."""

    before_turn_id: str
    restore_files: bool | None = None


class RevertResponse(ThreadResponse, BackwardsCursors):
    """A thread after a revert, with the cursors to page back from its new end."""


class RollbackParams(ThreadParams):
    """The params of `thread/rollback`, which drops the newest turns."""

    num_turns: Count


class DeleteParams(ThreadParams):
    """The params of `thread/delete`."""


class NameParams(ThreadParams):
    """The params of `thread/name/set`."""

    name: str


class GitChanges(TypedDict, total=False):
    """Null clears a member."""

    sha: str | None
    branch: str | None
    originUrl: str | None


class MetadataParams(ThreadParams):
    """The params of `thread/metadata/update`."""

    git_info: GitChanges | None = None
    project_id: str | None = None
    daybreak_enabled: bool | None = None


class InjectItemsParams(ThreadParams):
    """The params of `thread/inject_items`: Responses items for the model's context."""

    items: list[Any]


class ReadOperation(TypedDict):
    """Whether to mark a thread as read or as unread."""

    type: Literal["read", "unread"]


class ReadStateParams(ThreadParams):
    """The params of `thread/readState/update`. A stale revision is refused."""

    operation: ReadOperation
    expected_revision: str


class ReadStateResponse(TypedDict):
    """A thread's read state after a change."""

    readState: ReadState
