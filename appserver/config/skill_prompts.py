"""What the model is told of skills: the list of them, and the whole of those that a prompt names."""

import bisect
import os
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from appserver.config.layers import Config
from appserver.config.text_files import read_prose
from appserver.support.text import BYTES_PER_TOKEN, normalized

if TYPE_CHECKING:
    from appserver.protocol.config import Skill

MAX_DESCRIPTION = 1024  # Characters.
MIN_DESCRIPTION = 40  # With less than this the model cannot choose, so skills are left out instead.
MAX_SKILL = 256 << 10
WINDOW_SHARE = 0.02
MIN_TOKENS = 200

_ADVICE = "When a task fits one of these skills, read its file and follow it."
# In these scripts the next word, or an ending, follows a name with no space between.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")


class SkillListing(NamedTuple):
    """The list of skills for the model, and a warning for the user if some did not fit."""

    text: str | None = None
    warning: str | None = None


def skill_listing(config: Config, skills: "list[Skill]", window: int) -> SkillListing:
    """Descriptions are shortened evenly to fit the budget, and after that the last skills are left out."""
    table = config.values.skills
    offered = [skill for skill in skills if not skill.get("explicitOnly")]
    if not offered or (table and not table.include_instructions):
        return SkillListing()
    tokens = (table and table.max_context_tokens) or max(int(window * WINDOW_SHARE), MIN_TOKENS)
    budget = tokens * BYTES_PER_TOKEN

    def text(count: int, length: int) -> str:
        lines = "".join(f"- {s['name']}: {s['description'][:length]} ({s['path']})\n" for s in offered[:count])
        return f"<skills>\n{_ADVICE}\n{lines}</skills>"

    total = len(offered)
    if len((whole := text(total, MAX_DESCRIPTION)).encode()) <= budget:
        return SkillListing(whole)
    longest = bisect.bisect(range(MAX_DESCRIPTION), budget, key=lambda length: len(text(total, length).encode())) - 1
    if longest >= MIN_DESCRIPTION:
        return SkillListing(text(total, longest))
    count = bisect.bisect(range(1, total), budget, key=lambda count: len(text(count, MIN_DESCRIPTION).encode()))
    warning = (
        f"The model is told of only {count} of {total} skills, as their list may take {tokens} tokens. "
        "`$name` still works for all. Switch some off, or raise `skills.max_context_tokens`."
    )
    return SkillListing(text(count, MIN_DESCRIPTION) if count else None, warning)


def named_skills(skills: "list[Skill]", prompt: str) -> "list[Skill]":
    """The skills that a prompt names as `$name`. Where one name begins another, the longer is meant."""
    if not skills:
        return []
    names = sorted({_folded(skill["name"]) for skill in skills}, key=len, reverse=True)
    any_name = tuple(names)
    named = set()
    for rest in set(_folded(prompt).split("$")[1:]):
        if rest.startswith(any_name):
            named.add(next((name for name in names if rest.startswith(name) and _ends_there(name, rest)), None))
    return [skill for skill in skills if _folded(skill["name"]) in named]


def skill_text(name: str, path: str) -> str:
    """A whole skill, as a message to the model."""
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > MAX_SKILL:
            raise OSError(f"it is not a file of at most {MAX_SKILL >> 10} KiB")
        body = read_prose(Path(path))
    except (OSError, ValueError) as error:
        body = f"(This skill could not be read: {error})"
    return tagged_skill(name, path, body)


def tagged_skill(name: str, path: str, body: str) -> str:
    return f"<skill>\n<name>{name}</name>\n<path>{path}</path>\n{body}\n</skill>"


def _folded(text: str) -> str:
    """An input method may type a full-width `$`, and macOS stores the accents of a folder's name apart."""
    return normalized("NFKC", text)


def _ends_there(name: str, rest: str) -> bool:
    """Whether the word that begins with this name ends with it."""
    after = rest[len(name) : len(name) + 2]
    if after.startswith(("-", ":")):
        after = after[1:]
    if not after or not (after[0].isalnum() or after[0] == "_" or unicodedata.category(after[0]).startswith("M")):
        return True
    script = _script(after[0])
    return script.startswith(_UNSPACED) or (after[0].isalpha() and script != _script(name[-1]))


def _script(character: str) -> str:
    return "LATIN" if character.isascii() else unicodedata.name(character, "").partition(" ")[0]
