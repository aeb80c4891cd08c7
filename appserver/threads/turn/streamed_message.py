"""An assistant message as it streams: shown piece by piece, and kept however it ends."""

import re
from typing import Literal

from appserver.protocol.items import AgentMessage, Plan
from appserver.protocol.responses_api import message, text_of
from appserver.rollout.fold.in_flight import streamed_text
from appserver.rollout.format.records import Record, response_item
from appserver.rollout.rollout import Rollout
from appserver.support.jsons import Json
from appserver.threads.turn.item_publisher import ItemPublisher

PHASES = ("commentary", "final_answer")

OPEN = "<proposed_plan>"
CLOSE = "</proposed_plan>"

Piece = tuple[Literal["text", "plan"], str]


class Message:
    """One message of the model's, from its first delta until it is stored."""

    def __init__(self, publisher: ItemPublisher, added: Json) -> None:
        self.item: AgentMessage = {
            "type": "agentMessage",
            "id": publisher.claim(added.get("id")),
            "text": "",
            "phase": None,
        }
        self._note_phase(added)
        self._publisher = publisher
        self._stream = publisher.stream("item/agentMessage/delta", self.item["id"])
        self._parts: list[str] = []
        self._saved = 0  # How many of the parts are stored.
        self._begin()

    def add(self, text: str) -> None:
        self._parts.append(text)
        self._publisher.audience.delta(self._stream, text)

    def save(self) -> None:
        """Store the text that is new since the last time, in case of a crash."""
        if text := "".join(self._parts[self._saved :]):
            self._publisher.rollout.append(streamed_text(self._publisher.ids["turnId"], self.item["id"], text))
            self._saved = len(self._parts)

    def finish(self, done: Json) -> None:
        self._note_phase(done)
        self.item["text"] = text_of(done["content"])
        self._complete(done)

    def cut_short(self, keep: bool) -> None:
        """Keep the text so far, or else complete it empty so that clients drop it."""
        if keep and self._parts:
            self.finish(message("assistant", "".join(self._parts)))
            return
        self._withdraw()
        self._publisher.rollout.append_or_keep(*self._unsaving())

    def _unsaving(self) -> list[Record]:
        return [streamed_text(self._publisher.ids["turnId"], self.item["id"], None)] if self._saved else []

    def _begin(self) -> None:
        self._publisher.start(self.item)

    def _complete(self, done: Json) -> None:
        key = f"{self._publisher.ids['turnId']}/{self.item['id']}" if self._saved else None
        self._publisher.complete(self.item, response_item(done), settles=key)

    def _withdraw(self) -> None:
        self._publisher.announce_end(self.item)

    def _note_phase(self, item: Json) -> None:
        if item.get("phase") in PHASES:
            self.item["phase"] = item["phase"]


class PlanMessage(Message):
    """In Plan mode, a `<proposed_plan>` block is an item of its own. Each of the two starts when it has something."""

    def add(self, text: str) -> None:
        self._parts.append(text)
        self._show(self._splitter.feed(text))

    def _begin(self) -> None:
        self._splitter = PlanSplitter()
        self._blank = ""  # Space before the first word, which is no reason to start a message.
        self._plan: Plan = {"type": "plan", "id": f"{self._publisher.ids['turnId']}-plan", "text": ""}
        self._plan_stream = self._publisher.stream("item/plan/delta", self._plan["id"])

    def _show(self, pieces: list[Piece]) -> None:
        for kind, text in pieces:
            item, stream = (self._plan, self._plan_stream) if kind == "plan" else (self.item, self._stream)
            if "startedAtMs" not in item:
                if kind == "text" and not text.strip():
                    self._blank += text
                    continue
                self._publisher.start(item)
                text = self._blank + text if kind == "text" else text
            if text:
                self._publisher.audience.delta(stream, text)

    def _complete(self, done: Json) -> None:
        self._show(self._splitter.close())
        whole = PlanSplitter()
        whole.feed(self.item["text"])
        whole.close()
        self.item["text"] = "".join(whole.text)
        self._plan["text"] = "".join(whole.plan or ())
        for item, present in ((self._plan, whole.plan is not None), (self.item, self.item["text"].strip())):
            if present and "startedAtMs" not in item:
                self._publisher.start(item)
        if "startedAtMs" in self._plan:
            self._publisher.complete(self._plan)
        if "startedAtMs" in self.item:
            super()._complete(done)
        else:
            self._publisher.rollout.append_or_keep(response_item(done), *self._unsaving())

    def _withdraw(self) -> None:
        for item in (self._plan, self.item):
            if "startedAtMs" in item:
                self._publisher.announce_end(item)


class HiddenMessage(Message):
    """A message that only the model's own context gets, such as a reviewer's before its verdict."""

    def __init__(self, publisher: ItemPublisher, added: Json, context: Rollout) -> None:
        super().__init__(publisher, added)
        self._context = context

    def add(self, text: str) -> None:
        """Nobody is shown it, so nothing is kept of one that is cut short."""

    def _begin(self) -> None:
        """No item starts."""

    def _complete(self, done: Json) -> None:
        self._context.append(response_item(done))

    def _withdraw(self) -> None:
        """No item has started."""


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
