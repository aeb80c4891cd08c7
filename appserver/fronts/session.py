"""An open thread as a slash command sees it, whether the person is in an editor or at the terminal."""

import re
from typing import Any, Protocol

from appserver.client.pages import Ask
from appserver.fronts.options import SessionOptions
from appserver.support.jsons import Json


class PersonSession(Protocol):
    """All that a slash command may touch."""

    id: str
    cwd: str
    options: SessionOptions
    skills: Json  # By name.

    @property
    def usage(self) -> Json | None:
        """The thread's tokens, as last reported."""

    async def ask(self, method: str, params: Json) -> Any:
        """Make a request of the core."""

    async def run_turn(self, method: str, **params: object) -> None:
        """Start a turn with this method of the core, and return once all of it has been shown."""

    def say(self, markdown: str) -> None: ...


async def usable_skills(ask: Ask, cwd: str) -> Json:
    """Those that can be used in this folder, by name."""
    [found] = (await ask("skills/list", {"cwds": [cwd]}))["data"]
    return {skill["name"]: skill for skill in found["skills"] if skill["enabled"]}


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that no backticks in the text can end."""
    longest = max(map(len, re.findall("`{3,}", text)), default=2)
    fence = "`" * (longest + 1)
    body = text.removesuffix("\n")
    return f"{fence}{language}\n{body}\n{fence}"
