"""A turn's requests to its model: building one, and asking on the side."""

from collections.abc import Callable
from typing import NamedTuple

from appserver.providers.events import Abandoned, Completed, Delta, Event, ItemDone, ModelError, Notice, Request, Usage
from appserver.support.jsons import Json, without_nulls
from appserver.threads.turn.stream_retries import MAX_RETRIES, retrying
from appserver.threads.turn.tracing import request_span
from appserver.threads.turn.turn import Turn
from appserver.threads.turn.usage import charge_goal, count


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
                        turn.stage.warn(event.text)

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
