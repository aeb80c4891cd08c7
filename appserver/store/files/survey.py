"""Every rollout of a home with its stamp, found without a look at each file where the system reports changes."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from appserver.store.files.layout import RolloutFile, current_files, file_stamp, find_folders
from appserver.support.watcher import Watcher


class SurveyedFolder(NamedTuple):
    """The rollouts of one folder, as they were last seen."""

    stamps: dict[RolloutFile, str]
    inode: int | None  # The folder's. None if a change might go unreported, so that it is listed each time.


class Survey:
    """The file that each thread goes on in, and its stamp. It blocks, and serves one caller at a time."""

    def __init__(self, home: Path) -> None:
        self.files: dict[str, RolloutFile] = {}
        self.stamps: dict[str, str] = {}
        self._home = home
        self._watcher = Watcher()
        self._listings: dict[str, SurveyedFolder] = {}

    def refresh(self) -> None:
        changed, before, listings = self._watcher.changed(), self._listings, {}
        self._listings = {}  # The events are used up, so nothing is trusted after a failure.
        for folder in find_folders(self._home):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                status, known = os.stat(path := f"{self._home}/{folder}"), before.get(folder)
                unchanged = changed is not None and folder not in changed and known and known.inode == status.st_ino
                listings[folder] = before[folder] if unchanged else self._list(folder, path, status)
        if listings != before or not before:
            stamps = {file: stamp for listing in listings.values() for file, stamp in listing.stamps.items()}
            self.files = current_files(stamps)
            self.stamps = {thread_id: stamps[file] for thread_id, file in self.files.items()}
        self._listings = listings

    def _list(self, folder: str, path: str, status: os.stat_result) -> SurveyedFolder:
        self._watcher.watch(os.path.realpath(path), status.st_dev, folder)
        stamps, linked = {}, False
        with os.scandir(path) as entries:
            for entry in entries:
                if file := RolloutFile.at(entry.path):
                    stamps[file] = file_stamp(file.path)
                    linked |= entry.is_symlink()  # A write to its target is reported to the target's folder.
        return SurveyedFolder(stamps, None if linked else status.st_ino)
