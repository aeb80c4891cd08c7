"""Files on the server's machine, for a client that has no other way to reach them or to search for them."""

import os
from typing import Annotated, Literal

from pydantic import AfterValidator
from typing_extensions import TypedDict

from appserver.protocol.base import Params


def _absolute(path: str) -> str:
    if not os.path.isabs(path):
        raise ValueError("the path must be absolute")
    if "\0" in path:
        raise ValueError("the path must not hold a NUL character")
    return os.path.normpath(path)


FsPath = Annotated[str, AfterValidator(_absolute)]


class FsPathParams(Params):
    """The file or folder that a request is about."""

    path: FsPath


class FsWriteParams(FsPathParams):
    """A file's new contents. Its folder must exist."""

    data_base64: str


class FsCreateDirectoryParams(FsPathParams):
    """With `recursive`, missing parents are made too, and a folder that exists is no error."""

    recursive: bool = True


class FsRemoveParams(FsPathParams):
    """With `recursive`, a folder goes with all that it holds. With `force`, a missing path is no error."""

    recursive: bool = True
    force: bool = True


class FsCopyParams(Params):
    """What to copy, and the full path of the copy. A folder needs `recursive`."""

    source_path: FsPath
    destination_path: FsPath
    recursive: bool = False


class FsUnwatchParams(Params):
    """A watch, by the id that this connection gave it."""

    watch_id: str


class FsWatchParams(FsUnwatchParams):
    """A file or folder to watch. It need not exist yet."""

    path: FsPath


class FsReadResponse(TypedDict):
    """A file's contents."""

    dataBase64: str


class FsMetadata(TypedDict):
    """All but `isSymlink` describe what a link leads to. `createdAtMs` is 0 where the system does not tell."""

    isDirectory: bool
    isFile: bool
    isSymlink: bool
    sizeBytes: int | None
    createdAtMs: int
    modifiedAtMs: int


class FsEntry(TypedDict):
    """One name in a folder. A link counts as what it leads to."""

    fileName: str
    isDirectory: bool
    isFile: bool


class FsReadDirectoryResponse(TypedDict):
    """A folder's entries, by name."""

    entries: list[FsEntry]


class FsWatchResponse(TypedDict):
    """The path as `fs/changed` will spell it."""

    path: str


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
