"""A turn's error and usage, to and from their stored shapes."""

from collections.abc import Callable
from typing import cast

from appserver.protocol.turns import USAGE_LIMITS, ModelUsage, TokenCounts, TurnError
from appserver.rollout.format.records import MALFORMED
from appserver.rollout.format.shapes import as_integer, conforming
from appserver.support.jsons import Json
from appserver.support.text import camel, camel_keys, snake, snake_keys

# The reference stores a few causes that its own protocol cannot name.
WIRE_CAUSES = (
    *USAGE_LIMITS, "contextWindowExceeded", "rateLimitExceeded", "serverOverloaded", "modelNotFound",
    "internalServerError", "unauthorized", "badRequest", "cyberPolicy", "sandboxError", "sessionBudgetExceeded",
    "bioPolicy", "misalignmentPolicyViolation", "inferenceHookDenied",
)  # fmt: skip


def store_error(error: TurnError) -> Json:
    return {"message": error["message"], "codex_error_info": _respell(error["codexErrorInfo"], snake)}


def load_error(stored: Json) -> TurnError:
    info = _respell(stored.get("codex_error_info"), camel)
    if isinstance(info, str) and info not in WIRE_CAUSES:
        info = "other"
    return {"message": str(stored["message"]), "codexErrorInfo": info, "additionalDetails": None}


def store_counts(counts: TokenCounts) -> Json:
    return snake_keys(dict(counts))


def load_counts(stored: Json) -> TokenCounts:
    return cast(TokenCounts, {key: as_integer(stored.get(snake(key), 0)) for key in TokenCounts.__annotations__})


def _respell(info: str | Json | None, spell: Callable[[str], str]) -> str | Json | None:
    if isinstance(info, dict):
        return {spell(cause): {spell(key): value for key, value in detail.items()} for cause, detail in info.items()}
    return info and spell(info)


def store_usage(usage: list[ModelUsage]) -> list[Json]:
    """Counts of nothing are left out, as most are."""
    return [{snake(key): value for key, value in row.items() if value != 0 or key == "costUsd"} for row in usage]


def load_usage(stored: object) -> list[ModelUsage]:
    """Empty if it is damaged."""
    zeros = {**load_counts({}), "requests": 0}
    try:
        return [conforming(ModelUsage, cast(ModelUsage, zeros | camel_keys(row))) for row in cast(list[Json], stored)]
    except MALFORMED:
        return []
