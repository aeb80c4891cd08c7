"""Where a project begins, and whether the user trusts it."""

import os
from pathlib import Path

from appserver.config.git import main_checkout
from appserver.config.schema.values import ConfigValues
from appserver.support.placeholders import is_placeholder


def project_folders(cwd: Path, markers: list[str]) -> list[Path]:
    """From the project's root down to cwd."""
    upwards = [cwd, *cwd.parents]
    for depth, folder in enumerate(upwards):
        if any(is_there(folder / marker) for marker in markers):
            return upwards[depth::-1]
    return [cwd]


def trust_level(folders: list[Path], values: ConfigValues) -> str | None:
    """The word on the last folder, or else on the nearest above it, or on the repository of which it is a worktree."""
    if not values.projects:
        return None
    levels = {os.path.normpath(path): entry.trust_level for path, entry in values.projects.items()}
    for folder in (*reversed(folders), main_checkout(folders[0])):
        if level := levels.get(str(folder)) or levels.get(str(folder.resolve())):
            return level
    return None


def is_there(path: Path) -> bool:
    """A folder that only holds a name's place for a running sandbox does not count."""
    return os.path.exists(path) and not is_placeholder(str(path))
