"""Standing instructions: the base ones, and `AGENTS.md` from the home and from the project."""

import os
from pathlib import Path

from appserver.config.layers import Config
from appserver.config.reading import legible, read_utf8

NAMES = ("AGENTS.override.md", "AGENTS.md")
HOME_LIMIT = 1 << 20


def base_instructions(config: Config) -> str | None:
    """What the config puts in place of our own base instructions, if anything."""
    text = config.file_text("model_instructions_file")
    return (config.values.instructions or None) if text is None else text


def home_instructions(config: Config) -> dict[Path, str]:
    return _from_home(config, [])


def project_instructions(config: Config) -> dict[Path, str]:
    """One file for each folder from the project's root down to cwd, within a shared budget."""
    return _from_project(config, [])


def instruction_warnings(config: Config) -> list[str]:
    """A warning for each file that the model does not get, or gets only a part of."""
    warnings: list[str] = []
    _from_home(config, warnings)
    _from_project(config, warnings)
    return warnings


def _from_home(config: Config, warnings: list[str]) -> dict[Path, str]:
    path, text = _first(config.home, NAMES, HOME_LIMIT, warnings)
    if not path:
        return {}
    if path.stat().st_size > HOME_LIMIT:
        warnings.append(f"{path} is cut after {HOME_LIMIT} bytes, the limit for this file")
    return {Path(legible(path)): text}


def _from_project(config: Config, warnings: list[str]) -> dict[Path, str]:
    found: dict[Path, str] = {}
    budget = config.values.project_doc_max_bytes
    if config.trust == "untrusted" or not budget:
        return found
    names = (*NAMES, *config.values.project_doc_fallback_filenames)
    for folder in config.folders:
        path, text = _first(folder, names, budget, warnings) if folder != config.home else (None, "")
        if not path:
            continue
        if text:
            found[Path(legible(path))] = text
        size = path.stat().st_size
        if size > budget:
            fate = f"cut after {budget} of its {size} bytes" if budget else "left out"
            warnings.append(f"{path} is {fate}; raise `project_doc_max_bytes` to give the model all of it")
        budget = max(0, budget - size)
    return found


def _first(folder: Path, names: tuple[str, ...], limit: int, warnings: list[str]) -> tuple[Path | None, str]:
    """The first of these files that can be read and is not blank, and its text up to the limit."""
    for path in (folder / name for name in names):
        if os.path.islink(path) and not os.path.exists(path):
            warnings.append(f"{path} is left out: it is a link to a file that is missing")
        if not os.path.isfile(path):
            continue
        try:
            text = read_utf8(path, limit)
        except (OSError, ValueError) as error:
            warnings.append(f"{path} is left out: {error}")
            continue
        if text.strip() or path.stat().st_size > limit:
            return path, text
    return None, ""
