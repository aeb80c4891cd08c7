"""Requests to a provider over HTTP: silent retries, time-outs, and errors that hold no key."""

import contextlib
import os
import random
import re
from collections.abc import AsyncGenerator, Iterator
from typing import Any

import anyio
import httpx2

from appserver import __version__
from appserver.config.schema.providers import ProviderConfig
from appserver.providers.adapter import Adapter
from appserver.providers.events import Listener, ModelError
from appserver.providers.failures import disconnected, http_failure
from appserver.providers.http import client
from appserver.providers.keys import Keys, redact, secrets_among
from appserver.providers.sse import MAX_EVENT, EventSplitter
from appserver.support.jsons import loads
from appserver.support.log import log

_MAX_RETRIES = 100
_MAX_SILENT_WAIT = 5.0  # A longer wait is left to the turn, which tells the client about it.
_CONNECT_SECONDS = 15.0
_DRAIN_SECONDS = 0.1
_ERROR_BYTES = 64 << 10
_MESSAGE_CHARS = 4000
_HEADER_NAME = re.compile(r"[0-9a-z_!#$%&'*+.^`|~-]+")
_NOT_IN_HEADER = re.compile(r"[\x00-\x08\n-\x1f\x7f\ud800-\udfff]")


class Endpoint:
    def __init__(self, provider_id: str, config: ProviderConfig, keys: Keys, api: type[Adapter]) -> None:
        self._config = config
        self._keys = keys
        self._api = api
        self._base = _base_url(provider_id, config)
        self._idle = config.stream_idle_timeout_ms / 1000
        self._timeout = httpx2.Timeout(self._idle, connect=min(self._idle, _CONNECT_SECONDS)).as_dict()
        self._secrets = {self._base.password, *secrets_among(self._base.params.multi_items())}
        self._reached = False

    async def stream(self, adapter: Adapter, listener: Listener) -> None:
        with self._explaining():
            response = await self._open(adapter.path, adapter.headers(), adapter.encode())
        try:
            async with contextlib.aclosing(response.aiter_bytes()) as chunks:
                await self._relay(response, chunks, adapter, listener)
                # The connection can be used again only if its response is read to the end.
                with anyio.move_on_after(_DRAIN_SECONDS), contextlib.suppress(httpx2.HTTPError):
                    async for _ in chunks:
                        pass
        finally:
            await response.aclose()

    async def fetch(self, path: str, body: bytes | None = None, query: dict[str, str] | None = None) -> Any:
        """The JSON that answers a POST of `body`, or without one a GET."""
        with self._explaining():
            response = await self._open(path, {"accept": "application/json"}, body, query)
            answer = await _read(response, MAX_EVENT)
            try:
                return loads(answer)
            except ValueError:
                raise self._wrong_answer(response, "JSON", answer) from None

    async def _relay(
        self, response: httpx2.Response, chunks: AsyncGenerator[bytes, None], adapter: Adapter, listener: Listener
    ) -> None:
        splitter = EventSplitter()
        preamble: bytes | None = b""  # What came, for as long as it holds no event.
        while not adapter.completed:
            failure = None
            try:
                chunk = await _next_chunk(chunks, adapter)
                payloads = splitter.close() if chunk is None else splitter.feed(chunk)
                if preamble is not None:
                    preamble = None if payloads else (preamble + (chunk or b""))[:_ERROR_BYTES]
                adapter.feed(payloads)
                if chunk is None and not adapter.completed:
                    if preamble and "event-stream" not in response.headers.get("content-type", ""):
                        raise self._wrong_answer(response, "an event stream", preamble)
                    adapter.end()
            except (ModelError, httpx2.HTTPError, ValueError) as error:
                failure = self._explained(error)
            # The listener is called out here, so that nothing it raises is taken for the provider's failure.
            if events := adapter.events:
                adapter.events = []
                await listener(events)
            if failure:
                raise failure

    async def _open(
        self, path: str, headers: dict[str, str], body: bytes | None, query: dict[str, str] | None = None
    ) -> httpx2.Response:
        """A successful response whose body is yet to be read."""
        url = self._base.copy_with(path=self._base.path.rstrip("/") + path)
        request = httpx2.Request(
            "GET" if body is None else "POST",
            url.copy_merge_params(query) if query else url,
            headers=await self._headers(headers),
            content=body,
            extensions={"timeout": self._timeout},
        )
        for attempt in range(min(self._config.request_max_retries, _MAX_RETRIES)):
            try:
                return await self._send(request)
            except ModelError as error:
                backoff = min(0.2 * 2**attempt * random.uniform(0.9, 1.1), _MAX_SILENT_WAIT)
                wait = backoff if error.retry_after is None else error.retry_after
                announced = error.status == 429 and self._config.stream_max_retries > 0  # By the turn's own retry.
                transient = (error.retryable and not announced) or error.info == "serverOverloaded"
                if not transient or wait > _MAX_SILENT_WAIT:
                    raise
                log("info", "retrying a model request", status=error.status, wait=round(wait, 2))
            await anyio.sleep(wait)
        return await self._send(request)

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        try:
            response = await client().send(request, stream=True)
        except httpx2.ReadTimeout:
            raise  # As for a silent stream: it has taken too long already to be retried in silence.
        except (httpx2.HTTPError, OSError) as error:
            never_connected = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            raise ModelError(
                f"Connection failed: {_shown(request.url)}: {_cause(error)}. "
                "Check the provider's `base_url`, and that its server is running.",
                {"httpConnectionFailed": {"httpStatusCode": None}},
                # An address that has never answered is more likely wrong than down.
                retryable=self._reached or not never_connected,
            ) from None
        self._reached = True
        if response.is_success:
            return response
        body = b""
        with contextlib.suppress(httpx2.HTTPError):
            body = await _read(response, _ERROR_BYTES)
        text = body.decode(errors="replace").strip()
        raise http_failure(response.status_code, response.headers, text, _shown(request.url), self._keys.advice)

    async def _headers(self, own: dict[str, str]) -> list[tuple[bytes, bytes]]:
        config = self._config
        from_env = {name: os.environ.get(variable, "").strip() for name, variable in config.env_http_headers.items()}
        headers = {"user-agent": f"appserver/{__version__}", "content-type": "application/json"}
        for layer in own, self._api.authorize(await self._keys.current()), config.http_headers, from_env:
            headers |= {name.lower(): value.strip() for name, value in layer.items() if value}
        self._secrets.update(secrets_among(headers.items()), from_env.values())
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name) or _NOT_IN_HEADER.search(value):
                raise ModelError(f"The header {name!r} cannot be sent: its name or value holds a forbidden character.")
        return [(name.encode(), value.encode()) for name, value in headers.items()]

    def _wrong_answer(self, response: httpx2.Response, wanted: str, body: bytes) -> ModelError:
        return ModelError(
            f"{_shown(response.url)} did not answer with {wanted}; check the provider's `base_url` and `wire_api`. "
            f"It said: {body.decode(errors='replace').strip()}"
        )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (ModelError, httpx2.HTTPError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> ModelError:
        """Every failure leaves through here, because a service may quote the key that it was given."""
        if isinstance(error, httpx2.ReadTimeout):
            error = disconnected(f"the provider sent nothing for {self._idle:g} s (`stream_idle_timeout_ms`)")
        elif not isinstance(error, ModelError):
            error = disconnected(_cause(error))
        message = redact(error.message, self._secrets)[:_MESSAGE_CHARS]
        return ModelError(
            message, error.info, retryable=error.retryable, retry_after=error.retry_after, status=error.status
        )


def _base_url(provider_id: str, config: ProviderConfig) -> httpx2.URL:
    with contextlib.suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL((config.base_url or "").strip())
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 1 << 16:
            return url.copy_merge_params(config.query_params) if config.query_params else url
    raise ModelError(f"The provider `{provider_id}` needs a `base_url` such as https://host/v1 or http://host:8080/v1.")


def _shown(url: httpx2.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}{url.path}"


def _cause(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__


async def _next_chunk(chunks: AsyncGenerator[bytes, None], adapter: Adapter) -> bytes | None:
    """None at the end. An answer that has given its stop reason is whole, however its connection ends."""
    try:
        return await anext(chunks, None)
    except httpx2.HTTPError:
        if adapter.stop_reason:
            return None
        raise


async def _read(response: httpx2.Response, limit: int) -> bytes:
    body = bytearray()
    try:
        async with contextlib.aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) > limit:
                    break
    finally:
        await response.aclose()
    return bytes(body)
