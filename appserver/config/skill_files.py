"""Reading one skill: the front matter of its `SKILL.md`, and its `agents/openai.yaml`."""

import os
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import yaml

from appserver.config.schema.table import lookup
from appserver.config.skill_prompts import MAX_SKILL
from appserver.config.text_files import read_prose
from appserver.protocol.config import FileError, Skill
from appserver.support.jsons import Json
from appserver.support.text import camel, legible

MAX_HEAD = 256 << 10  # Characters, of either file.
_TRUE = ("true", "yes", "on")
_FALSE = ("false", "no", "off")

Stamp = tuple[int, int, int] | None  # A file's inode, time of change and size.


def read_skill(path: Path, scope: Literal["repo", "user", "admin"]) -> tuple[Skill | None, list[FileError]]:
    """The skill, unless it cannot be used, and the faults in its files. Neither may be changed: they are cached."""
    extras = path.parent / "agents" / "openai.yaml"
    return _read(path, extras, scope, (_stamp(path), _stamp(extras)))


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


@lru_cache(4096)
def _read(
    path: Path, extras: Path, scope: Literal["repo", "user", "admin"], stamps: tuple[Stamp, Stamp]
) -> tuple[Skill | None, list[FileError]]:
    return parse_skill(path, scope, _text, stamps[0][2] if stamps[0] else 0, os.path.lexists(extras))


def parse_skill(
    path: Path, scope: Literal["repo", "user", "admin"], read: Callable[[Path], str], size: int, has_extras: bool
) -> tuple[Skill | None, list[FileError]]:
    """`read` gives the text of either file, or raises OSError."""

    def head(file: Path) -> str:
        return read(file)[:MAX_HEAD].replace("\N{NO-BREAK SPACE}", " ")

    extras = path.parent / "agents" / "openai.yaml"
    try:
        if legible(path) != str(path):
            raise ValueError("its path is not UTF-8, so the model cannot be told where it is")
        fields = _front_matter(head(path))
        if not (description := _one_line(fields.get("description"))):
            raise ValueError("the front matter has no `description`")
        name = _one_line(fields.get("name")) or path.parent.name
        skill: Skill = {"name": name, "description": description, "path": str(path), "scope": scope, "enabled": True}
        if short := _one_line(lookup(fields, ("metadata", "short-description"))):
            skill["shortDescription"] = short
    except (OSError, ValueError) as error:
        return None, [{"path": legible(path), "message": legible(error)}]
    errors: list[FileError] = []
    if size > MAX_SKILL:
        cause = (
            f"it is over {MAX_SKILL >> 10} KiB, so naming it does not send it to the model; move parts to other files"
        )
        errors.append({"path": str(path), "message": cause})
    try:
        if has_extras:
            _add_extras(skill, yaml.load(head(extras), yaml.BaseLoader) or {}, path.parent)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        skill["explicitOnly"] = True  # The file may have said so.
        cause = " ".join(legible(error).split())
        errors.append({"path": str(extras), "message": f"{cause}; until it is mended, the skill runs only when named"})
    return skill, errors


def _text(path: Path) -> str:
    if not path.is_file():
        raise OSError("it is not a file, or is a link to one that is missing")
    return read_prose(path)


def _front_matter(text: str) -> Json:
    """Entry by entry, since people write `description: Use when: …`, which is not YAML but is plain enough."""
    if not (block := re.match(r"\s*---[ \t]*\n(.*?)\n---[ \t]*$", text, re.S | re.M)):
        raise ValueError("the file must open with YAML front matter between two `---` lines")
    fields = {}
    for entry in re.split(r"\n(?=[\w-]+:)", block[1]):
        try:
            parsed = yaml.load(entry, yaml.BaseLoader)  # Every scalar stays text.
        except (yaml.YAMLError, RecursionError):
            key, _, value = entry.partition(":")
            parsed = {key: value}
        if isinstance(parsed, dict):
            fields.update(parsed)
    return fields


def _add_extras(skill: Skill, extras: Any, folder: Path) -> None:
    if not isinstance(extras, dict):
        raise ValueError("expected the tables `interface`, `policy` or `dependencies`")
    if labels := _labels(extras.get("interface"), folder):
        skill["interface"] = labels
    tools = lookup(extras, ("dependencies", "tools"))
    described = (
        [_texts(tool, "type value description transport command url") for tool in tools]
        if isinstance(tools, list)
        else []
    )
    if needed := [tool for tool in described if "type" in tool and "value" in tool]:
        skill["dependencies"] = {"tools": needed}

    policy = extras.get("policy") or {}
    if not isinstance(policy, dict) or policy.keys() - {"allow_implicit_invocation", "products"}:
        raise ValueError("`policy` takes only `allow_implicit_invocation` and `products`")
    implicit = _one_line(policy.get("allow_implicit_invocation", "true")).lower()
    if implicit not in _TRUE + _FALSE:
        raise ValueError("`policy.allow_implicit_invocation` must be true or false")
    if implicit in _FALSE:
        skill["explicitOnly"] = True


def _labels(interface: object, folder: Path) -> dict[str, str]:
    labels = _texts(interface, "display_name short_description default_prompt brand_color")
    for key, written in _texts(interface, "icon_small icon_large").items():
        icon = Path(os.path.normpath(folder / written))
        if icon.is_relative_to(folder):  # A client opens it, so a skill must not point it at any file it likes.
            labels[key] = str(icon)
    return labels


def _texts(table: object, keys: str) -> dict[str, str]:
    """Those of these members that hold text, under their names on the wire."""
    return {camel(key): text for key in keys.split() if (text := _one_line(lookup(table, [key])))}


def _one_line(value: object) -> str:
    if not isinstance(value, str):
        return ""
    value.encode()  # YAML can spell half a surrogate pair, which no request could carry.
    return " ".join(value.split())
