"""Asking the model again after a rate limit or a broken stream, with waits that grow and that clients are told of.

Before it comes to that, `providers/http_requests.py` retries other passing faults in silence.
"""

import itertools
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from appserver.providers.events import ModelError
from appserver.support.log import log
from appserver.threads.turn.turn import Turn

T = TypeVar("T")

MAX_RETRIES = 100
FIRST_WAIT, LONGEST_WAIT = 0.2, 30.0


async def retrying(turn: Turn, attempt: Callable[[bool], Awaitable[T]], most: int = MAX_RETRIES) -> T:
    """`attempt` is told whether it is the last."""
    retries = min(most, turn.provider.config.stream_max_retries)
    for number in itertools.count(1):
        turn.budget.begin_request(turn.settings.provider, turn.settings.model)
        try:
            return await attempt(number > retries)
        except ModelError as error:
            if not error.retryable or number > retries:
                raise
            log("info", "retrying the model", attempt=number, cause=error.message)
            wait = error.retry_after or min(FIRST_WAIT * 2 ** (number - 1), LONGEST_WAIT)
            message = f"Reconnecting... {number}/{retries}"
            if wait > LONGEST_WAIT:  # It would pass for a hang, and the user may rather stop the turn.
                message += f" in {wait:,.0f} s, as the provider asks"
            info = {"responseStreamDisconnected": {"httpStatusCode": error.status}}
            notice = {"message": message, "codexErrorInfo": info}
            turn.publisher.notify("error", error=notice | {"additionalDetails": error.message}, willRetry=True)
            await anyio.sleep(wait)
    raise AssertionError
