"""Skills: folders with a `SKILL.md`, which the model is told of and reads when it needs them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from appserver.config.layers import Config
from appserver.support.files import read_text
from appserver.support.jsons import Json

if TYPE_CHECKING:
    from appserver.protocol.config import Skill, SkillsEntry

MAX_DEPTH = 6

Scope = Literal["repo", "user"]


def find_skills(config: Config, disabled_too: bool = False) -> "SkillsEntry":
    roots: dict[Path, Scope] = {
        folder / dot / "skills": "repo" for folder in config.folders for dot in (".agents", ".codex")
    }
    roots |= {config.home / "skills": "user", Path.home() / ".agents" / "skills": "user"}
    found: SkillsEntry = {"cwd": str(config.cwd), "skills": [], "errors": []}
    seen: set[str] = set()
    for root, scope in roots.items():
        for path in _walk(str(root), seen, MAX_DEPTH):
            try:
                skill = _read(path, scope, config)
            except (OSError, ValueError) as error:
                found["errors"].append({"path": str(path), "message": str(error)})
                continue
            if skill["enabled"] or disabled_too:
                found["skills"].append(skill)
    return found


def _front_matter(text: str) -> Json:
    """Entry by entry, since people write `description: Use when: …`, which is not YAML but is plain enough."""
    import yaml

    if not (block := re.match(r"\s*---[ \t]*\n(.*?)\n---[ \t]*$", text, re.S | re.M)):
        raise ValueError("the file must open with YAML front matter between two `---` lines")
    fields = {}
    for entry in re.split(r"\n(?=[\w-]+:)", block[1].replace("\N{NO-BREAK SPACE}", " ")):
        try:
            parsed = yaml.load(entry, yaml.BaseLoader)  # Every scalar stays text.
        except (yaml.YAMLError, RecursionError):
            key, _, value = entry.partition(":")
            parsed = {key: value}
        if isinstance(parsed, dict):
            fields.update(parsed)
    return fields


def _read(path: Path, scope: Scope, config: Config) -> "Skill":
    fields = _front_matter(read_text(path))
    name = _one_line(fields.get("name")) or path.parent.name
    description = _one_line(fields.get("description"))
    if not description:
        raise ValueError("the front matter has no `description`")
    (name + description).encode()  # YAML can spell half a surrogate pair, which no request could carry.
    enabled = _enabled(name, path, config)
    return {"name": name, "description": description, "path": str(path), "scope": scope, "enabled": enabled}


def _one_line(value: object) -> str:
    return " ".join(value.split()) if isinstance(value, str) else ""


def _enabled(name: str, path: Path, config: Config) -> bool:
    """The last `[[skills.config]]` that names the skill, its file or its folder decides."""
    for switch in reversed(config.values.skills.config if config.values.skills else []):
        named = switch.path and Path(config.path(switch.path, "skills", "config")).resolve()
        if switch.name == name or named in (path.resolve(), path.parent.resolve()):
            return switch.enabled
    return True


def _walk(folder: str, seen: set[str], depth: int) -> Iterator[Path]:
    """Follows links, since skills are often linked in, but enters each folder once."""
    if depth < 0 or not os.path.isdir(folder) or (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    if os.path.isfile(path := Path(folder, "SKILL.md")):
        yield path
    for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else ():
        if name.isprintable() and not name.startswith("."):
            yield from _walk(os.path.join(folder, name), seen, depth - 1)
