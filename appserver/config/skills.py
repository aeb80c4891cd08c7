"""Finding skills: folders with a `SKILL.md`, which the model is told of and reads when it needs them."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from appserver.config.layers import LEADS_OUTSIDE, Config
from appserver.support.text import legible

if TYPE_CHECKING:
    from appserver.protocol.config import Skill, SkillsEntry

MAX_DEPTH = 6

Scope = Literal["repo", "user", "admin"]


def find_skills(config: Config, disabled_too: bool = False) -> "SkillsEntry":
    found: SkillsEntry = {"cwd": legible(config.cwd), "skills": [], "errors": []}
    seen: set[str] = set()
    switches = Switches(config)

    def may_read(path: str) -> bool:
        if outside := config.leads_outside(path):
            found["errors"].append({"path": legible(path), "message": LEADS_OUTSIDE})
        return not outside

    for root, scope in _roots(config).items():
        for path in _walk(str(root), seen, MAX_DEPTH, may_read if scope == "repo" else lambda _: True):
            from appserver.config.skill_files import read_skill

            skill, errors = read_skill(path, scope)
            enabled = switches.allow(skill["name"] if skill else path.parent.name, path)
            if enabled or disabled_too:
                found["errors"] += errors
            if skill and (enabled or disabled_too):
                listed: Skill = {**skill, "enabled": enabled}
                found["skills"].append(listed)
    return found


def project_roots(config: Config, folders: list[Path]) -> list[Path]:
    if config.values.feature("skip_host_skill_discovery"):
        return []
    return [folder / dot / "skills" for folder in folders for dot in (".agents", ".codex")]


def _roots(config: Config) -> dict[Path, Scope]:
    roots: dict[Path, Scope] = dict.fromkeys(project_roots(config, [] if config.remote else config.folders), "repo")
    if not config.values.feature("skip_host_skill_discovery"):
        roots |= {config.home / "skills": "user", Path.home() / ".agents" / "skills": "user"}
        roots[config.system_folder / "skills"] = "admin"
    for root in config.skill_roots:
        roots.setdefault(root, "user")
    return roots


def links_out(path: str, config: Config) -> bool:
    """Whether this is a skill of a project that is not trusted, and its file lies elsewhere."""
    roots = (root for root, scope in _roots(config).items() if scope == "repo")
    return any(Path(path).is_relative_to(root) for root in roots) and config.leads_outside(path)


class Switches:
    """`[[skills.config]]`. The last entry that names a skill, its file or its folder decides whether it is on."""

    def __init__(self, config: Config) -> None:
        self._by_name: dict[str | None, tuple[int, bool]] = {}
        self._by_path: dict[str, tuple[int, bool]] = {}
        for position, switch in enumerate(config.values.skills.config if config.values.skills else []):
            self._by_name[switch.name] = position, switch.enabled
            if switch.path:
                self._by_path[os.path.realpath(config.path(switch.path, "skills", "config"))] = position, switch.enabled

    def allow(self, name: str, path: Path) -> bool:
        places = map(os.path.realpath, (path, path.parent)) if self._by_path else ()
        found = filter(None, (self._by_name.get(name), *map(self._by_path.get, places)))
        return max(found, default=(0, True))[1]


def _walk(folder: str, seen: set[str], depth: int, may_read: Callable[[str], bool]) -> Iterator[Path]:
    """Follows links, since skills are often linked in, but enters each folder once."""
    if depth < 0 or not os.path.isdir(folder) or (real := os.path.realpath(folder)) in seen or not may_read(folder):
        return
    seen.add(real)
    path, extras = os.path.join(folder, "SKILL.md"), os.path.join(folder, "agents", "openai.yaml")
    if os.path.lexists(path) and may_read(path) and may_read(extras):
        yield Path(path)
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return
    for name in names:
        if not name.startswith("."):
            yield from _walk(os.path.join(folder, name), seen, depth - 1, may_read)
