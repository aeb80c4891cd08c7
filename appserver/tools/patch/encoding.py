"""A file's bytes as text and back, in its own encoding and line ends, and its lines as a model is shown them. No I/O.

No encoding is guessed. A byte that is not UTF-8 is carried through an edit as a surrogate, and shown as U+FFFD.
"""

import codecs
import re
from collections.abc import Iterable

from appserver.tools.call import ToolError

BOM = "\ufeff"
LONGEST_LINE = 2000  # Characters.

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")


def decoded(data: bytes) -> str | None:
    """None for a binary file, or for damaged UTF-16 or UTF-32. A byte order mark stays in the text."""
    encoding = _encoding(data)
    try:
        text = data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "strict")
    except UnicodeDecodeError:
        return None
    if "\0" in text:
        return None
    return text if "\n" in text else text.replace("\r", "\n")


def encoded(text: str, like: bytes, path: str) -> bytes:
    """The bytes of a file that held the text file `like`, and is to hold `text`."""
    encoding = _encoding(like)
    before = like.decode(encoding, "surrogateescape")
    if "\r" in before and "\n" not in before:
        text = text.replace("\n", "\r")
    if _NOT_UTF_8.search(before):
        added = {letter for letter in set(text) - set(before) if not letter.isascii()}
        if added:
            raise ToolError(
                f"Nothing was changed: {path} is not UTF-8, and its encoding is not known, so {min(added)!r} cannot be "
                "written in it. Add only ASCII and leave the other letters where they are, or convert it with iconv."
            )
    return text.encode(encoding, "surrogateescape")


def shown(text: str) -> str:
    """As `cat` shows it."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="replace")


def split_lines(text: str) -> list[str]:
    """With their endings. Only LF ends a line."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def bare(line: str) -> str:
    return line[:-1].removesuffix("\r") if line.endswith("\n") else line


def ending_of(line: str) -> str:
    return line[len(bare(line)) :]


def usual_ending(text: str) -> str:
    return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"


def numbered(lines: Iterable[str], first: int, longest: int = LONGEST_LINE) -> list[str]:
    return [f"{number}\t{_cut(shown(bare(line)), longest)}" for number, line in enumerate(lines, first)]


def _cut(line: str, longest: int) -> str:
    """Between words, so that no part of a key is left for the mask to miss."""
    if len(line) <= longest:
        return line.removeprefix(BOM)
    kept = line[:longest].rstrip("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+/=.%")
    return f"{kept.removeprefix(BOM)}… (cut: the line has {len(line)} characters)"


def _encoding(data: bytes) -> str:
    return next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), "utf-8")
