"""The most that one `run` may spend."""

from typing import NamedTuple

from appserver.client.usage import TurnUsage
from appserver.support.jsons import Json, without_nulls


class RunLimits(NamedTuple):
    """Requests to the model, and tokens in all. None is no limit."""

    requests: int | None = None
    tokens: int | None = None

    @classmethod
    def of(cls, max_requests: int | None, max_tokens: int | None, raw: Json | None) -> "RunLimits":
        """`raw` is the protocol's own `limits`. Where both give a limit, the lower holds."""
        raw = raw or {}
        if unknown := raw.keys() - set(cls._fields):
            raise ValueError(f"`limits` takes requests and tokens, not {', '.join(sorted(unknown))}")
        return cls(_lowest("requests", max_requests, raw), _lowest("tokens", max_tokens, raw))

    def to_wire(self) -> Json:
        return without_nulls(self._asdict())

    def reached(self, usage: TurnUsage) -> str | None:
        """If no further request may be made, the message that says why."""
        for noun, most, spent in zip(self._fields, self, (usage.requests, usage.total_tokens), strict=True):
            if most and spent >= most:
                return f"The turn has reached its limit of {most} {noun}."
        return None

    def after(self, usage: TurnUsage) -> "RunLimits":
        """What is left of limits that have not been reached."""
        requests = self.requests and self.requests - usage.requests
        return RunLimits(requests, self.tokens and self.tokens - usage.total_tokens)


def _lowest(noun: str, keyword: int | None, raw: Json) -> int | None:
    given = [value for value in (keyword, raw.get(noun)) if value is not None]
    for value in given:
        if type(value) is not int or value < 1:
            raise ValueError(f"max_{noun} must be a whole number of at least 1, not {value!r}")
    return min(given, default=None)
