"""A turn's requests to its model: building one, and asking on the side."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from appserver.config.thread_settings import Settings
from appserver.protocol.responses_api import OUTPUT_OF, ContextItem, message, text_of
from appserver.providers.events import Abandoned, Completed, Delta, Event, ItemDone, ModelError, Notice, Request, Usage
from appserver.support.jsons import Json, without_nulls
from appserver.threads.turn.retry_backoff import MAX_RETRIES, retrying
from appserver.threads.turn.token_usage import charge_goal, count
from appserver.threads.turn.tracing import request_span
from appserver.threads.turn.turn import Options, Parts, Turn


class SideAnswer(NamedTuple):
    """The response to a request on the side."""

    items: list[Json]
    usage: Usage


async def build_request(turn: Turn) -> Request:
    settings, options, header = turn.settings, turn.options, turn.state.rollout.header
    await turn.provider.learn(settings.model)  # The instructions and the tools depend on what the model can do.
    context = await turn.context.context(settings.provider)
    window = f"{header.id}:{turn.context.fold.context.compactions}"
    ids = {"thread_id": header.id, "session_id": header.session_id, "x-codex-window-id": window}
    lineage = {"turn_id": turn.id, "root_turn_id": turn.root_id, "parent_turn_id": options.parent_id}
    return Request(
        model=settings.model,
        instructions=turn.instructions,
        context=context,
        tools=turn.toolbox.specs,
        effort=settings.effort,
        summary=settings.summary,
        service_tier=options.service_tier or settings.service_tier,
        output_schema=None if schema_waits(turn) else options.output_schema,
        originator=header.originator or "appserver",
        metadata=options.metadata | without_nulls(ids | lineage),
    )


def schema_waits(turn: Turn) -> bool:
    """Under a grammar the model could call no tool. So it works first, and is asked for the shape at the end."""
    if turn.options.output_schema is None or turn.progress.shaping:
        return False
    return bool(turn.toolbox.specs) and turn.provider.enforces_by_grammar(turn.settings.model)


async def consult(
    turn: Turn, request: Request, retries: int = MAX_RETRIES, on_text: Callable[[str], None] | None = None
) -> SideAnswer:
    """A request on the side. Only its tokens are stored, and no call in its answer is run."""

    async def attempt(_: bool) -> SideAnswer:
        kept: list[ItemDone | Completed] = []

        async def hear(events: list[Event]) -> None:
            kept.extend(event for event in events if isinstance(event, ItemDone | Completed))
            for event in events:
                match event:
                    case Delta(kind="text") if on_text:
                        on_text(event.text)
                    case Abandoned():
                        count_aside(turn, event.usage)
                    case Notice():
                        turn.publisher.warn(event.text)

        with request_span(turn) as traced:
            try:
                await turn.provider.stream(request, hear)
            except ModelError as error:
                count_aside(turn, error.usage)
                raise
            usage = next((event.usage for event in kept if isinstance(event, Completed) and event.usage), Usage())
            traced.usage = usage
        count_aside(turn, usage)
        return SideAnswer([event.item for event in kept if isinstance(event, ItemDone)], usage)

    return await retrying(turn, attempt, retries)


def count_aside(turn: Turn, spent: Usage | None) -> None:
    if spent and spent.total:
        count(turn, spent, in_context=False)
        charge_goal(turn, spent)


STILL_RUNNING = "The turn above is still running. A call whose output reads as aborted may only be unfinished."


class Aside(Turn):
    """A side question about a thread. Nothing of it is shown or kept but its tokens.

    It is never begun or announced. It is a turn so that its request starts as a turn's would, and is cached.
    """

    kind = "regular"

    def __init__(self, parts: Parts, options: Options, settings: Settings, prompt: str) -> None:
        super().__init__(parts, options, settings)
        self.text: str | None = None  # It stays None if the model calls a tool or says nothing.
        self.spent = Usage()
        self.on_text: Callable[[str], None] | None = None  # It hears the answer as that streams.
        self._prompt = prompt

    async def prepare(self) -> None:
        """Take the context as it is now. The thread may change from then on."""
        request = await build_request(self)
        added = [message("developer", STILL_RUNNING)] if self.state.rollout.running else []
        added.append(message("user", self._prompt))
        self._request = replace(request, context=[*request.context, *map(ContextItem.of, added)])

    async def work(self) -> None:
        items, self.spent = await consult(self, self._request, retries=0, on_text=self.on_text)
        if not any(item["type"] in OUTPUT_OF for item in items):
            self.text = "".join(text_of(item["content"]) for item in items if item["type"] == "message") or None
