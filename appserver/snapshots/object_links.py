"""Taking objects from the user's own repository, so that a first snapshot neither compresses nor stores them again.

Git never changes an object's file, so a hard link to one is as good as a copy, and outlasts the user's `git gc`.
Objects are asked for by the id of the bytes on the disk. The user's index is no guide to those, as git's filters and
line endings make the two differ.
"""

import contextlib
import os
from pathlib import Path

from appserver.support.files import read_text
from appserver.support.git_folders import common_git_folder, repository_of


class Lender:
    """The repository that a folder lies in. What cannot be linked, as from another disk, is simply not borrowed."""

    def __init__(self, folder: str, repository: Path) -> None:
        self._theirs = _objects_of(folder)
        self._ours = repository / "objects"

    def link_packs(self) -> None:
        for index in self._theirs.glob("pack/pack-*.idx") if self._theirs else ():
            with contextlib.suppress(OSError):
                for path in index.with_suffix(".pack"), index:  # Git takes a pack to be there once its index is.
                    os.link(path, self._ours / "pack" / path.name)

    def link_loose(self, blob: str) -> bool:
        if not self._theirs:
            return False
        theirs, ours = (f"{objects}/{blob[:2]}/{blob[2:]}" for objects in (self._theirs, self._ours))
        try:
            if not os.stat(theirs).st_size:  # As a power cut may leave one.
                return False
            with contextlib.suppress(FileExistsError):
                os.mkdir(os.path.dirname(ours), 0o700)
            os.link(theirs, ours)
        except OSError:
            return False
        return True


def _objects_of(folder: str) -> Path | None:
    if top := repository_of(folder):
        with contextlib.suppress(OSError):
            if (config := common_git_folder(top) / "config").is_file() and "sha256" not in read_text(config):
                return config.with_name("objects")
    return None
