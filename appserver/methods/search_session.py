"""What a connection keeps between the queries of one file search."""

from dataclasses import dataclass

from appserver.support.unignored import FolderTree


@dataclass
class SearchSession:
    """Searches of the same folders as the user types. The folders are walked once."""

    roots: list[str]
    query: str = ""
    trees: dict[str, FolderTree] | None = None
