"""Telling a proposed plan from the rest of a message as it streams. It does no I/O."""

import re
from typing import Literal

OPEN = "<proposed_plan>"
CLOSE = "</proposed_plan>"

Piece = tuple[Literal["text", "plan"], str]


class PlanSplitter:
    """A tag counts only alone on its line, so a line is held back for as long as it may turn out to be one."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.plan: list[str] | None = None  # The last block.
        self._inside = False
        self._held: str | None = ""  # None once the line is known to be no tag.

    def feed(self, text: str) -> list[Piece]:
        return [piece for part in re.findall(r"[^\n]*\n|[^\n]+", text) for piece in self._take(part, part[-1] == "\n")]

    def close(self) -> list[Piece]:
        return self._take("", True)

    def _take(self, part: str, ends_line: bool) -> list[Piece]:
        tag = CLOSE if self._inside else OPEN
        if self._held is not None:
            part = self._held + part
            if ends_line and part.strip() == tag:
                self._inside, self._held = not self._inside, ""
                self.plan = [] if self._inside else self.plan
                return [("plan", "")] if self._inside else []
            if not ends_line and (tag.startswith(part.lstrip()) or part.strip() == tag):
                self._held = part
                return []
        self._held = "" if ends_line else None
        (self.plan if self._inside and self.plan is not None else self.text).append(part)
        return [("plan" if self._inside else "text", part)] if part else []
