"""Sizing a request in tokens, from what the provider counted for the one before."""

from collections.abc import Sequence
from typing import NamedTuple

from appserver.protocol.responses_api import ContextItem
from appserver.providers.events import Request
from appserver.support.jsons import dumps
from appserver.support.text import tokens


class _Accepted(NamedTuple):
    """A context by its length and its last item, and the tokens that the provider counted in it."""

    length: int
    last: ContextItem
    counted: int
    cached: bool  # The provider read some of it from its cache.


class Gauge:
    """Remembers a thread's last accepted request that had tools, which the next one most likely extends."""

    def __init__(self) -> None:
        self._accepted: _Accepted | None = None

    @property
    def has_accepted(self) -> bool:
        return self._accepted is not None

    def accept(self, request: Request, counted: int, cached: bool = False) -> None:
        if request.tools and request.context:
            self._accepted = _Accepted(len(request.context), request.context[-1], counted, cached)

    def added(self, request: Request) -> Sequence[ContextItem]:
        """The items that the provider has not accepted before."""
        accepted = self._extended(request)
        return request.context[accepted.length :] if accepted else request.context

    def expected(self, request: Request) -> int:
        accepted = self._extended(request)
        if accepted and accepted.counted and request.tools:
            return accepted.counted + sum(item.tokens for item in self.added(request))
        return estimate(request, request.context)

    def expected_cached(self, request: Request) -> int:
        """A provider that has been reading from its cache most likely has all of the last request there."""
        accepted = self._extended(request)
        return accepted.counted if accepted and accepted.cached and request.tools else 0

    def _extended(self, request: Request) -> _Accepted | None:
        accepted = self._accepted
        if accepted and len(request.context) >= accepted.length:
            return accepted if request.context[accepted.length - 1] == accepted.last else None
        return None


def estimate(request: Request, context: Sequence[ContextItem]) -> int:
    return tokens(len(request.instructions) + len(dumps(request.tools))) + sum(item.tokens for item in context)
