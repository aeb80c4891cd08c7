"""Finding files by a few of their letters."""

from typing import Literal

from typing_extensions import TypedDict

from appserver.protocol.base import Params


class FileMatch(TypedDict):
    """A file or folder that fits. `path` is relative to `root`, and `indices` are the letters of it that matched."""

    root: str
    path: str
    file_name: str
    match_type: Literal["file", "directory"]
    score: int
    indices: list[int]


class SearchParams(Params):
    """One search, of the folders as they are now."""

    query: str
    roots: list[str]
    cancellation_token: str | None = None


class SearchResponse(TypedDict):
    """The best matches, best first."""

    files: list[FileMatch]


class SearchSessionParams(Params):
    """A session, by the id that this connection gave it."""

    session_id: str


class SearchStartParams(SearchSessionParams):
    """The folders that a session searches."""

    roots: list[str]


class SearchUpdateParams(SearchSessionParams):
    """What the user has typed so far."""

    query: str
