"""Reading the files that people write, and naming them in messages."""

from pathlib import Path

MAX_PROSE = 16 << 20


def read_utf8(path: Path) -> str:
    """For TOML and JSON, which must be UTF-8. Raises OSError, or ValueError for a file that is not."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise ValueError(f"not UTF-8 (at line {line}); save it as UTF-8") from None


def read_prose(path: Path) -> str:
    """For instructions and the like, in whatever form an editor saved them. Raises OSError."""
    with path.open("rb") as file:
        return prose(file.read(MAX_PROSE + 1))


def prose(data: bytes) -> str:
    """Raises OSError if it is too long."""
    if len(data) > MAX_PROSE:
        raise OSError(f"it is over {MAX_PROSE >> 20} MiB")
    return decoded(data).replace("\r\n", "\n")


def decoded(data: bytes) -> str:
    """UTF-8, or else what Windows saves: UTF-16 with a byte order mark, or cp1252."""
    from charset_normalizer import from_bytes

    # With so small a sample, the first encoding that fits wins. Judging by looks would garble some valid UTF-8.
    encodings = ["utf_8", "utf_16", "cp1252", "latin_1"]
    return str(from_bytes(data, 1, 1, threshold=100, cp_isolation=encodings, preemptive_behaviour=False).best())
