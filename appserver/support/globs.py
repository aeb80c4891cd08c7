"""Absolute glob patterns, as permission profiles have them: `*`, `?`, `[abc]`, `{a,b}` and `**`."""

import os
import re
from collections.abc import Callable, Iterator

_WILDCARD = r"\*+|\?|\[[!^]?\]?[^\]/]*\]|\{[^{}]*,[^{}]*\}"
_ESCAPED = r"\[([*?\[{])\]"


def is_glob(text: str) -> bool:
    return bool(re.search(_WILDCARD, text))


def escape(path: str) -> str:
    """A pattern that matches only this path."""
    return re.sub(r"[*?\[{]", r"[\g<0>]", path)


def split(pattern: str) -> tuple[str, str]:
    """The folder that holds every match, and the pattern below it."""
    wildcards = (found for found in re.finditer(_WILDCARD, pattern) if not re.fullmatch(_ESCAPED, found[0]))
    first = next((found.start() for found in wildcards), len(pattern))
    slash = pattern.rindex("/", 0, first)
    return re.sub(_ESCAPED, r"\1", pattern[:slash]) or "/", pattern[slash + 1 :]


def resolved(pattern: str, real: Callable[[str], str] = os.path.realpath) -> str:
    """The same pattern, with the symbolic links in its folder followed."""
    folder, below = split(pattern)
    return os.path.join(escape(real(folder)), below)


def to_regex(pattern: str, any_case: bool = False) -> str:
    """Matches what the pattern names, and all below that. It keeps to what both Python and macOS's sandbox read."""
    return f"^{_translate(pattern, any_case)}(/.*)?$"


def scan(pattern: str, max_depth: int | None, any_case: bool = False) -> Iterator[str]:
    """The paths that match, and any folder that cannot be listed but could hold a match. No link is followed."""
    folder, below = split(pattern)
    if "**" not in below:
        max_depth = below.count("/") + 1
    matches = re.compile(to_regex(pattern, any_case), re.DOTALL).match
    waiting = [(folder, 1)]
    while waiting:
        folder, depth = waiting.pop()
        try:
            entries = list(os.scandir(folder))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:
            yield folder
            continue
        for entry in entries:
            if matches(entry.path):
                yield entry.path
            elif depth != max_depth and entry.is_dir(follow_symlinks=False):
                waiting.append((entry.path, depth + 1))


def _translate(pattern: str, any_case: bool) -> str:
    pieces = re.findall(rf"(?<![^/])\*\*/|{_WILDCARD}|.", pattern, re.DOTALL)
    return "".join(_translate_piece(piece, any_case) for piece in pieces)


def _translate_piece(piece: str, any_case: bool) -> str:
    if piece == "**/":
        return "(.*/)?"
    if piece.startswith("*"):
        return "[^/]*" if piece == "*" else ".*"
    if piece == "?":
        return "[^/]"
    if len(piece) == 1:
        return quote(piece, any_case)
    if re.fullmatch(_ESCAPED, piece):
        return quote(piece[1], any_case)
    if piece.startswith("{"):
        return "(" + "|".join(_translate(choice, any_case) for choice in piece[1:-1].split(",")) + ")"
    negated = piece[1] in "!^"
    members = piece[1 + negated : -1]
    members = re.sub(r"[\\\[\]]", r"\\\g<0>", members.lower() + members.upper() if any_case else members)
    # Web frameworks have folders such as `[id]`, so the brackets also stand for themselves.
    return f"([{'^/' if negated else ''}{members}]|{quote(piece, any_case)})"


def quote(text: str, any_case: bool = False) -> str:
    """A regular expression that matches only this text."""
    quoted = re.sub(r"[.^$*+?()\[\]{}|\\]", r"\\\g<0>", text)
    if any_case:
        return re.sub("[A-Za-z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", quoted)
    return quoted
