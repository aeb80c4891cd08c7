"""Leaving earlier reasoning out of a request."""

from collections.abc import Callable, Sequence

from appserver.protocol.responses import ContextItem

_ANSWERS = ("message", "function_call", "custom_tool_call")


def without_reasoning(context: Sequence[ContextItem], unwanted: Callable[[ContextItem], bool]) -> list[ContextItem]:
    """The items that it led to lose their ids, since OpenAI looks for the reasoning that belongs to an id."""
    kept = []
    orphaned = False
    for item in context:
        if item.type == "reasoning":
            orphaned = unwanted(item)
            if orphaned:
                continue
        elif orphaned and item.type in _ANSWERS:
            item = ContextItem.of({key: value for key, value in item.decode().items() if key != "id"})
        else:
            orphaned = False
        kept.append(item)
    return kept
