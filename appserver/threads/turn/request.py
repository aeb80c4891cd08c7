"""What a turn sends to its model."""

from appserver.providers.events import Request
from appserver.support.jsons import without_nulls
from appserver.threads.turn.turn import Turn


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
        output_schema=options.output_schema,
        originator=header.originator or "appserver",
        metadata=options.metadata | without_nulls(ids | lineage),
    )
