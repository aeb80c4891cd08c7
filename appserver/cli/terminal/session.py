"""The thread that a conversation has open: its status line, its settings, and the questions on the way to it."""

import os
import re
import time
from pathlib import Path
from typing import Any, Self

from appserver.cli.terminal.conversation_view import ConversationView
from appserver.cli.terminal.formatting import age, counted, dollars, rounded
from appserver.cli.terminal.input_area import Prompt
from appserver.cli.terminal.screen import Span
from appserver.client.connection.events import Event
from appserver.client.open_threads import OpenThreads
from appserver.client.pages import Ask, newest_turns
from appserver.client.usage import TurnUsage
from appserver.config.edits import save_trust
from appserver.config.layers import ConfigSource
from appserver.fronts.exec.job import MODES
from appserver.fronts.in_process_server import follow_turn
from appserver.fronts.last_thread import recent_threads
from appserver.fronts.modes_models import SessionOptions
from appserver.fronts.shared_slash_commands import usable_skills
from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker

REPLAYED_TURNS = 3
NEARLY_FULL = 0.8
IMAGE_MENTION = r'(?i)(?<!\S)@(?:"([^"\n]+\.(?:png|jpe?g|gif|webp))"|(\S+\.(?:png|jpe?g|gif|webp))\b)'
FILE_SEARCH = {"sessionId": "mentions"}


class TerminalSession:
    """A `PersonSession` at the terminal."""

    def __init__(self, threads: OpenThreads, view: ConversationView, opened: Json, options: SessionOptions) -> None:
        self._threads = threads
        self._view = view
        self.id: str = opened["thread"]["id"]
        self.cwd: str = opened["cwd"]
        self.options = options
        self.skills: Json = {}
        self.usage: Json | None = None
        self.starting = False  # Whether a turn that was asked for is yet to end.
        self.has_turns = False
        self._sandbox: str = opened["sandbox"]["type"]
        self._spent = TurnUsage()
        self._cost: float | None = None
        self._searched: str | None = None  # The last query for a file.

    @classmethod
    async def open(
        cls, threads: OpenThreads, source: ConfigSource, view: ConversationView, method: str, params: Json
    ) -> Self:
        ask = threads.link.request
        # Without the delay, a thread that is left is free for another process at once.
        opened = await ask(method, params | {"config": (params["config"] or {}) | {"thread_unload_delay_secs": 0}})
        config = await in_worker(source.load, opened["cwd"])
        session = cls(threads, view, opened, SessionOptions(ask, config, opened, []))
        session.skills = await usable_skills(ask, session.cwd)
        return session

    async def introduce(self, resumed: bool) -> None:
        """Say where it works, and show how a stored thread left off."""
        self._view.paragraph(("Back in " if resumed else "A new thread in ", "dim"), homely(self.cwd))
        if not resumed:
            return
        count = 0
        async for turn in newest_turns(self.ask, self.id, "notLoaded"):
            count += 1
            self._spend(turn)
        self.has_turns = count > 0
        if count > REPLAYED_TURNS:
            earlier = counted(count - REPLAYED_TURNS, "earlier turn")
            self._view.line((f"`appserver export {self.id[-8:]}` shows {earlier} too.", "dim"))
        if count:
            wanted = {"threadId": self.id, "sortDirection": "desc", "itemsView": "full", "limit": REPLAYED_TURNS}
            for turn in reversed((await self.ask("thread/turns/list", wanted))["data"]):
                if turn["status"] != "inProgress":  # A running turn's events are still to be shown.
                    self._view.replay(turn)

    async def ask(self, method: str, params: Json) -> Any:
        return await self._threads.link.request(method, params)

    async def run_turn(self, method: str, **params: object) -> None:
        self.starting = True
        try:
            await self.options.settled()
            await follow_turn(self._threads, self.id, method, params)
        finally:
            self.starting = False

    def say(self, markdown: str) -> None:
        self._view.markdown(markdown)

    def inputs(self, line: str) -> list[Json]:
        """The line, and each image that it mentions. The model reads any other file for itself."""
        named = (quoted or plain for quoted, plain in re.findall(IMAGE_MENTION, line))
        paths = dict.fromkeys(os.path.join(self.cwd, os.path.expanduser(name)) for name in named)
        images = [{"type": "localImage", "path": path} for path in paths if os.path.isfile(path)]
        return [{"type": "text", "text": line}, *images]

    async def find_files(self, query: str) -> list[str]:
        """The folder is walked once for each mention, not for each letter."""
        if not query:
            self._searched = None
            listed = (await self.ask("fs/readDirectory", {"path": self.cwd}))["entries"]
            return sorted(one["fileName"] + "/" * one["isDirectory"] for one in listed if one["fileName"][0] != ".")
        if not (self._searched and query.startswith(self._searched)):
            await self.ask("fuzzyFileSearch/sessionStart", FILE_SEARCH | {"roots": [self.cwd]})
        self._searched = query
        with self._threads.link.listen() as events:
            await self.ask("fuzzyFileSearch/sessionUpdate", FILE_SEARCH | {"query": query})
            while (event := await anext(events)).method != "fuzzyFileSearch/sessionUpdated":
                pass
        return [file["path"] + "/" * (file["match_type"] == "directory") for file in event.params["files"]]

    def note(self, event: Event) -> None:
        match event.method, event.params:
            case "thread/tokenUsage/updated", {"tokenUsage": usage}:
                self.usage = usage
            case "thread/settings/updated", {"threadSettings": settings}:
                self._sandbox = settings["sandboxPolicy"]["type"]
            case "turn/started", _:
                self.has_turns, self._searched = True, None
            case "turn/completed", {"turn": turn}:
                self._spend(turn)

    async def work_out_cost(self) -> None:
        """In a worker, since the table of list prices is slow to load."""
        self._cost = await in_worker(lambda: self._spent.cost_usd)

    def status(self) -> list[Span]:
        options, usage = self.options, self.usage
        sandbox = MODES.get(self._sandbox, self._sandbox)
        parts: list[Span] = [
            (" ".join(filter(None, (options.model or "default model", options.effort))), "cyan"),
            (sandbox + ", a model approves" * (options.mode == "agent"), "red" if "danger" in sandbox else "dim"),
        ]
        used, window = (usage["last"]["totalTokens"], usage["modelContextWindow"]) if usage else (0, None)
        if window or not used:
            share = used / window if window else 0
            parts.append((f"context {share:.0%}", "yellow" if share >= NEARLY_FULL else "dim"))
        else:
            parts.append((f"context {rounded(used)} tokens", "dim"))
        known = self._cost is not None or not self._spent.total_tokens
        parts.append((dollars(self._cost or 0) if known else f"{rounded(self._spent.total_tokens)} tokens used", "dim"))
        return [span for part in parts for span in ((" · ", "dim"), part)][1:]

    async def choose_model(self, text: str, prompt: Prompt) -> None:
        """`text` is a model, perhaps with an effort after it. With none, both are picked."""
        await self.options.find_models()
        model, _, effort = text.partition(" ")
        if model:
            self.options.offer_model(model)
        if await self.choose("model", model, prompt) and (effort or not model):
            await self.choose("reasoning_effort", effort.strip(), prompt)

    async def choose(self, option_id: str, value: str, prompt: Prompt) -> bool:
        """Whether a value was chosen."""
        option = next((option for option in self.options.listed() if option["id"] == option_id), None)
        if option and not value:
            values = [choice["value"] for choice in option["options"]]
            choices = [(choice["value"], choice.get("description", "")) for choice in option["options"]]
            picked = await prompt.pick(option["name"], choices, values.index(option["currentValue"]))
            value = "" if picked is None else values[picked]
        if value:
            await self.options.choose(option_id, value)
            assert option
            self._view.line((f"  {option['name']}: ", "dim"), value, (", from the next turn" * self.starting, "dim"))
        return bool(value)

    def _spend(self, turn: Json) -> None:
        self._spent += TurnUsage.of(turn.get("usage") or [], turn.get("startedAt"))


async def settle_trust(source: ConfigSource, cwd: str, prompt: Prompt, view: ConversationView) -> None:
    """Ask whether to trust a project that the config says nothing of, and save the answer."""
    config = await in_worker(source.load, cwd)
    root = config.folders[0]
    if config.trust or root in (Path.home(), *Path.home().parents):  # That would be far more than a project.
        return
    view.paragraph((f"Do you trust {homely(str(root))}?", "bold yellow"))
    for answer, meaning in (
        ("yes", "The agent edits and runs commands here, in a sandbox, without asking. The project's own config "
         "and rules apply, and they can lift the sandbox: so trust only code that you would run."),
        ("no", "You approve each edit and command. The project's config and AGENTS.md are ignored."),
    ):  # fmt: skip
        prompt.screen.hanging((f"  {answer:5}", "bold"), meaning)
    question: list[Span] = [("Trust this project?  ", "bold yellow"), ("[y]", "bold"), "es  ", ("[n]", "bold"), "o"]
    if (typed := await prompt.ask(question, only=("y", "yes", "n", "no"))) is None:
        return
    level = "trusted" if typed[0] in "yY" else "untrusted"
    try:
        saved_in = await in_worker(save_trust, source, root, level)
        view.line((f"Saved as {level} in {homely(str(saved_in))}.", "dim"))
    except (RpcError, OSError) as error:
        view.warn(f"the answer could not be saved, so it has no effect: {error}")


async def pick_thread(ask: Ask, folder: str | None, prompt: Prompt) -> str | None:
    """One of that folder, or of any."""
    if not (threads := await recent_threads(ask, folder)):
        others = " in this folder; `appserver resume --all` offers those of others" if folder else ""
        raise RpcError(f"there is no thread to resume{others}")
    choices = []
    for thread in threads:
        title = " ".join((thread["name"] or thread["preview"]).split())[:50]
        about = thread["id"][-8:] + ("" if folder else f"  {homely(thread['cwd'])}")
        choices.append((f"{age(time.time() - thread['updatedAt']):>7}  {title}", about))
    picked = await prompt.pick("Resume a thread", choices)
    return None if picked is None else str(threads[picked]["id"])


def homely(path: str) -> str:
    """With `~` for the home folder."""
    home = str(Path.home())
    return "~" + path.removeprefix(home) if f"{path}/".startswith(f"{home}/") else path
