"""The paths under a folder that git would not ignore."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from appserver.support.files import read_text

MAX_PATHS = 200_000
WALK_SECONDS = 2


def unignored(root: str) -> Iterator[tuple[str, bool]]:
    """Relative paths, and whether each is a folder. Shallow ones come first, as a vast tree is cut short."""
    queue: deque[tuple[str, list[tuple[str, GitIgnoreSpec]]]] = deque([("", [])])
    count = 0
    deadline = time.monotonic() + WALK_SECONDS
    while queue and count < MAX_PATHS and time.monotonic() < deadline:
        folder, specs = queue.popleft()
        with contextlib.suppress(OSError, ValueError):
            patterns = read_text(Path(root, folder, ".gitignore")).splitlines()
            specs = [(folder, GitIgnoreSpec.from_lines(patterns)), *specs]
        with contextlib.suppress(OSError, ValueError), os.scandir(os.path.join(root, folder)) as entries:
            for entry in entries:
                path = folder + entry.name
                is_folder = entry.is_dir(follow_symlinks=False)
                if entry.name == ".git" or not path.isprintable() or _ignored(path + "/" if is_folder else path, specs):
                    continue
                count += 1
                yield path, is_folder
                if is_folder:
                    queue.append((path + "/", specs))


def _ignored(path: str, specs: list[tuple[str, GitIgnoreSpec]]) -> bool:
    """The innermost `.gitignore` that speaks of the path decides."""
    verdicts = (spec.check_file(path.removeprefix(folder)).include for folder, spec in specs)
    return next((verdict for verdict in verdicts if verdict is not None), False)
