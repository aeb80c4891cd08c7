"""Standing instructions: the base ones, and `AGENTS.md` from the home and from the project."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from appserver.config.layers import LEADS_OUTSIDE, Config
from appserver.config.text_files import read_prose
from appserver.support.text import legible

NAMES = ("AGENTS.override.md", "AGENTS.md")
HOME_LIMIT = 1 << 20
_OTHERS_CODE = {"node_modules", "site-packages", ".git"}  # Instructions in these are not the project's.


def base_instructions(config: Config) -> str | None:
    """What the config puts in place of our own base instructions, if anything."""
    text = config.file_text("model_instructions_file")
    return (config.values.instructions or None) if text is None else text


def home_instructions(config: Config) -> dict[Path, str]:
    return _from_home(config, [])


def project_instructions(config: Config) -> dict[Path, str]:
    """One file for each folder from the project's root down to cwd, within a shared budget."""
    return _from_project(config, config.folders, [])


def subfolders(folders: list[Path], paths: Iterable[str]) -> list[Path]:
    """The project's folders on the way to these files, outermost first, but for the `folders` that it starts with."""
    root = folders[0]
    inside = (Path(path).relative_to(root) for path in paths if Path(path).is_relative_to(root))
    found = {root / folder for path in inside for folder in path.parents if _OTHERS_CODE.isdisjoint(folder.parts)}
    return sorted(found.difference(folders))


def subfolder_instructions(config: Config, folders: list[Path], may_read: Callable[[str], bool]) -> dict[Path, str]:
    return _from_project(config, folders, [], may_read)


def instruction_warnings(config: Config) -> list[str]:
    """A warning for each file that the model does not get, or gets only a part of."""
    warnings: list[str] = []
    _from_home(config, warnings)
    _from_project(config, config.folders, warnings)
    return warnings


def instruction_names(config: Config) -> tuple[str, ...]:
    """The first of these in a folder of the project is read."""
    if config.trust == "untrusted" or not config.values.project_doc_max_bytes:
        return ()
    return (*NAMES, *config.values.project_doc_fallback_filenames, "CLAUDE.md")


def within_budget(config: Config, files: Iterable[tuple[Path, bytes]], warnings: list[str]) -> dict[Path, str]:
    found: dict[Path, str] = {}
    budget = config.values.project_doc_max_bytes
    for path, data in files:
        if text := data[:budget].decode(errors="ignore"):  # The budget may cut a character in half.
            found[Path(legible(path))] = text
        if len(data) > budget:
            fate = f"cut after {budget} of its {len(data)} bytes" if budget else "left out"
            warnings.append(f"{path} is {fate}; raise `project_doc_max_bytes` to give the model all of it")
        budget = max(0, budget - len(data))
    return found


def _from_home(config: Config, warnings: list[str]) -> dict[Path, str]:
    path, data = _first((config.home / name for name in NAMES), warnings)
    if not path:
        return {}
    if len(data) > HOME_LIMIT:
        warnings.append(f"{path} is cut after {HOME_LIMIT} bytes, the limit for this file")
    return {Path(legible(path)): data[:HOME_LIMIT].decode(errors="ignore")}


def _from_project(
    config: Config, folders: Iterable[Path], warnings: list[str], may_read: Callable[[str], bool] = bool
) -> dict[Path, str]:
    def is_inside(path: Path) -> bool:
        if outside := os.path.exists(path) and config.leads_outside(path):
            warnings.append(f"{path} is left out: {LEADS_OUTSIDE}")
        return not outside and may_read(str(path))

    names = () if config.remote else instruction_names(config)
    candidates = ([folder / name for name in names] for folder in folders if folder != config.home)
    firsts = (_first(filter(is_inside, paths), warnings) for paths in candidates)
    return within_budget(config, ((path, data) for path, data in firsts if path), warnings)


def _first(paths: Iterable[Path], warnings: list[str]) -> tuple[Path | None, bytes]:
    """The first of these files that can be read and is not blank, and its text as UTF-8."""
    for path in paths:
        if os.path.islink(path) and not os.path.exists(path):
            warnings.append(f"{path} is left out: it is a link to a file that is missing")
        if not os.path.isfile(path):
            continue
        try:
            if (text := read_prose(path)).strip():
                return path, text.encode()
        except OSError as error:
            warnings.append(f"{path} is left out: {error}")
    return None, b""
