"""Finding files by a few of their letters."""

from typing import Literal

from typing_extensions import TypedDict

from appserver.protocol.base import Params


class FileMatch(TypedDict):
    root: str
    path: str
    file_name: str
    match_type: Literal["file", "directory"]
    score: int
    indices: list[int]


class SearchParams(Params):
    query: str
    roots: list[str]


class SearchResponse(TypedDict):
    files: list[FileMatch]


class SearchSessionParams(Params):
    session_id: str


class SearchStartParams(SearchSessionParams):
    roots: list[str]


class SearchUpdateParams(SearchSessionParams):
    query: str
