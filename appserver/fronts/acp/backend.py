"""The core as this front uses it, with its refusals put into the codes of the Agent Client Protocol."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from appserver.client.connection.link import Link
from appserver.client.errors import ThreadArchived, ThreadNotFound
from appserver.client.pages import stored_turns
from appserver.config.layers import Config, ConfigSource
from appserver.fronts.in_process_server import interrupt
from appserver.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, RpcError
from appserver.support.jsons import Json
from appserver.threads.setup import open_provider

AUTH_REQUIRED = -32000
NOT_FOUND = -32002


class Backend:
    """Makes requests of the core."""

    def __init__(self, link: Link, source: ConfigSource) -> None:
        self.link = link
        self._source = source

    async def ask(self, method: str, params: Json, refusal: int = INTERNAL_ERROR) -> Any:
        """`refusal` is the code to give if the core finds the request invalid."""
        with _in_acp_codes(refusal):
            return await self.link.request(method, params)

    async def turns(self, thread_id: str, direction: str, items: str) -> AsyncIterator[Json]:
        with _in_acp_codes(INTERNAL_ERROR):
            async for turn in stored_turns(self.link.request, thread_id, items, direction):
                yield turn

    def interrupt(self, thread_id: str) -> None:
        interrupt(self.link, thread_id)

    def config(self, cwd: str | None = None) -> Config:
        try:
            return self._source.load(cwd)
        except RpcError as error:
            raise RpcError(error.message, INTERNAL_ERROR) from None


@contextlib.contextmanager
def _in_acp_codes(refusal: int) -> Iterator[None]:
    try:
        yield
    except (ThreadNotFound, ThreadArchived) as error:
        raise RpcError(error.message, NOT_FOUND) from None
    except RpcError as error:
        invalid = error.code in (INVALID_REQUEST, INVALID_PARAMS)
        raise RpcError(error.message, refusal if invalid else INTERNAL_ERROR) from None


def require_key(config: Config, provider_id: str) -> None:
    """Raise the error that makes an editor offer its ways to log in, if the provider lacks a key."""
    try:
        problem = open_provider(config, provider_id).credential_problem()
    except RpcError as error:
        raise RpcError(error.message, INTERNAL_ERROR) from None
    if problem:
        raise RpcError(problem, AUTH_REQUIRED)


def turn_failure(error: Json) -> RpcError:
    """The error that answers a prompt whose turn failed."""
    info = error["codexErrorInfo"]
    details = info.values() if isinstance(info, dict) else ()
    unauthorized = info == "unauthorized" or any(detail.get("httpStatusCode") == 401 for detail in details)
    return RpcError(error["message"], AUTH_REQUIRED if unauthorized else INTERNAL_ERROR)
