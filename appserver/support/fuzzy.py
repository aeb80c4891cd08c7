"""Finding the paths that a few letters fit best."""

import heapq
import re
from collections.abc import Callable, Iterator

SHORTLIST = 1000


def best_matches(
    query: str, names: dict[str, list[str]], checkpoint: Callable[[], None]
) -> Iterator[tuple[str, int, list[int]]]:
    """Paths in which each word of the query is a subsequence, with their scores and the positions that matched.

    `names` has the entries of each folder. Scoring is slow, so every path is first given a rough grade, and only
    the best `SHORTLIST` are scored.
    """
    words = list(dict.fromkeys(_lowered(query).split()))
    searches = [WordSearch(word) for word in words]
    shortlist: list[tuple[int, str, str]] = []
    worst = -(1 << 60)
    for folder, entries in names.items():
        checkpoint()
        lowered_folder = _lowered(folder)
        lowered = _lowered("/".join(entries)).split("/") if entries else []
        grades = dict.fromkeys(range(len(entries)), -len(folder))
        for search in searches:
            grades = search.narrowed(grades, lowered_folder, lowered)
        for index, grade in grades.items():
            if (rank := grade - len(entries[index])) > worst:
                heapq.heappush(shortlist, (rank, folder, entries[index]))
                if len(shortlist) > SHORTLIST:
                    worst = heapq.heappop(shortlist)[0]
    for _, folder, name in shortlist:
        checkpoint()
        if match := _scored(words, folder + name):
            yield folder + name, *match


class WordSearch:
    """Grades the names in a folder for one word. The folder's own path is looked at once for all of them."""

    def __init__(self, word: str) -> None:
        self._word = word
        self._matchers: dict[str, Callable[[str], object]] = {}

    def narrowed(self, grades: dict[int, int], folder: str, names: list[str]) -> dict[int, int]:
        """Keep the names whose path has the word's letters in order, and add to their grades."""
        word = self._word
        used = len(_positions(word, folder, 0))
        fits, fits_alone = self._matcher(word[used:]), self._matcher(word)
        kept = {}
        for index, grade in grades.items():
            name = names[index]
            if word in name:
                kept[index] = grade + (500 if name.startswith(word) else 400)
            elif not fits(name):
                continue
            elif word in folder or ("/" in word and word in folder + name):
                kept[index] = grade + 300
            else:
                kept[index] = grade + (200 if fits_alone(name) else 100)
        return kept

    def _matcher(self, letters: str) -> Callable[[str], object]:
        if letters not in self._matchers:
            pattern = "".join(f"[^{letter}]*+{letter}" for letter in map(re.escape, letters))
            self._matchers[letters] = re.compile(pattern).match
        return self._matchers[letters]


def _lowered(text: str) -> str:
    """Letter for letter, so that positions still hold."""
    return text.lower() if text.isascii() else "".join(letter.lower()[0] for letter in text)


def _scored(words: list[str], path: str) -> tuple[int, list[int]] | None:
    lowered = _lowered(path)
    name = path.rfind("/") + 1
    score, positions = 0, set[int]()
    for word in words:
        starts = (lowered.find(word, name), lowered.find(word), name, 0)  # A run in the file's name is best.
        tries = (_positions(word, lowered, start) for start in starts if start >= 0)
        if not (found := next((tried for tried in tries if len(tried) == len(word)), None)):
            return None
        for position in found:
            opens_word = position == 0 or not path[position - 1].isalnum() or path[position].isupper()
            score += 16 + 8 * (position - 1 in found) + 8 * opens_word + 4 * (position >= name)
        positions.update(found)
    return max(1, score - len(path) // 8), sorted(positions)


def _positions(word: str, text: str, start: int) -> list[int]:
    """Where the word's letters come in order, for as many of them as do."""
    found = []
    for letter in word:
        if (start := text.find(letter, start)) < 0:
            break
        found.append(start)
        start += 1
    return found
