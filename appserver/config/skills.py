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


def find_skills(config: Config) -> "SkillsEntry":
    roots: dict[Path, Scope] = {
        folder / dot / "skills": "repo" for folder in config.folders for dot in (".agents", ".codex")
    }
    roots |= {config.home / "skills": "user", Path.home() / ".agents" / "skills": "user"}
    found: SkillsEntry = {"cwd": str(config.cwd), "skills": [], "errors": []}
    seen: set[str] = set()
    for root, scope in roots.items():
        for path in _walk(str(root), seen, MAX_DEPTH):
            try:
                found["skills"].append(_read(path, scope))
            except (OSError, ValueError) as error:
                found["errors"].append({"path": str(path), "message": str(error)})
    return found


def front_matter(text: str) -> Json:
    import yaml

    if not (block := re.match(r"\s*---[ \t]*\n(.*?)\n---[ \t]*$", text, re.S | re.M)):
        raise ValueError("the file must open with YAML front matter between two `---` lines")
    try:
        fields = yaml.safe_load(block[1])
    except (yaml.YAMLError, RecursionError) as error:
        raise ValueError(f"invalid YAML in the front matter: {error}") from None
    return fields if isinstance(fields, dict) else {}


def _read(path: Path, scope: Scope) -> "Skill":
    fields = front_matter(read_text(path))
    if not isinstance(description := fields.get("description"), str) or not description.strip():
        raise ValueError("the front matter has no `description`")
    name = fields["name"] if isinstance(fields.get("name"), str) else path.parent.name
    (name + description).encode()  # YAML can spell half a surrogate pair, which no request could carry.
    return {
        "name": name,
        "description": " ".join(description.split()),
        "path": str(path),
        "scope": scope,
        "enabled": True,
    }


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
