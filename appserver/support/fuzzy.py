"""The paths under a folder that git would not ignore, and how well a few letters fit each."""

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
    count, deadline = 0, time.monotonic() + WALK_SECONDS
    while queue and count < MAX_PATHS and time.monotonic() < deadline:
        folder, specs = queue.popleft()
        with contextlib.suppress(OSError, ValueError):
            patterns = read_text(Path(root, folder, ".gitignore")).splitlines()
            specs = [(folder, GitIgnoreSpec.from_lines(patterns)), *specs]
        with contextlib.suppress(OSError, ValueError), os.scandir(os.path.join(root, folder)) as entries:
            for entry in entries:
                path, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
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


def fuzzy_match(words: list[str], path: str) -> tuple[int, list[int]] | None:
    """A score and the positions that matched, if each lower-case word is a subsequence of the path."""
    lowered = path.lower() if path.isascii() else "".join(letter.lower()[0] for letter in path)
    name = path.rfind("/") + 1
    score, positions = 0, set[int]()
    for word in words:
        starts = (lowered.find(word, name), lowered.find(word), name, 0)  # A run in the file's name is best.
        tries = (_subsequence(word, lowered, start) for start in starts if start >= 0)
        if not (found := next(filter(None, tries), None)):
            return None
        for position in found:
            opens_word = position == 0 or not path[position - 1].isalnum() or path[position].isupper()
            score += 16 + 8 * (position - 1 in found) + 8 * opens_word + 4 * (position >= name)
        positions.update(found)
    return max(1, score - len(path) // 8), sorted(positions)


def _subsequence(word: str, text: str, start: int) -> list[int] | None:
    found = []
    for letter in word:
        if (start := text.find(letter, start)) < 0:
            return None
        found.append(start)
        start += 1
    return found
