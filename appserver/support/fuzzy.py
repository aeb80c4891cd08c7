"""How well a few letters fit a path."""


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
