"""`AGENTS.md`: standing instructions from the home and from the project."""

import codecs
import os
import re
from pathlib import Path

from appserver.config.layers import Config

NAMES = ("AGENTS.override.md", "AGENTS.md")
HOME_LIMIT = 1 << 20


def home_instructions(config: Config) -> dict[Path, str]:
    return _first(config.home, NAMES, HOME_LIMIT)


def project_instructions(config: Config) -> dict[Path, str]:
    """One file for each folder from the project's root down to cwd, within a shared budget."""
    found: dict[Path, str] = {}
    budget = 0 if config.trust == "untrusted" else config.values.project_doc_max_bytes
    for folder in config.folders:
        if budget > 0 and folder != config.home:
            file = _first(folder, (*NAMES, *config.values.project_doc_fallback_filenames), budget)
            budget -= sum(path.stat().st_size for path in file)
            found |= file
    return found


def _first(folder: Path, names: tuple[str, ...], limit: int) -> dict[Path, str]:
    for path in (folder / name for name in names):
        if os.path.isfile(path) and os.access(path, os.R_OK):
            with path.open("rb") as file:
                data = file.read(min(limit, path.stat().st_size))
            # An incremental decoder holds back a character that the limit has cut in half.
            text = codecs.getincrementaldecoder("utf-8-sig")("replace").decode(data)
            if text.strip():
                return {path: re.sub("\r\n?", "\n", text)}
    return {}
