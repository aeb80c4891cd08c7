"""Requests to a provider over HTTP: silent retries, time-outs, and errors that hold no key."""

import contextlib
import random
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any

import anyio

from appserver import __version__
from appserver.config.schema.providers import ProviderConfig
from appserver.providers.api_keys import Keys, redact, secrets_among
from appserver.providers.apis.adapter import Adapter
from appserver.providers.events import Listener, ModelError
from appserver.providers.failures import MAX_RESPONSE, disconnected, http_failure, too_large
from appserver.providers.quirks import is_local
from appserver.providers.request_dumps import Attempt
from appserver.providers.sse import EventSplitter
from appserver.support.http.messages import BadHeader, HttpError, HttpRequest, HttpResponse, NeverConnected, ReadTimeout
from appserver.support.http.url import Url
from appserver.support.jsons import loads
from appserver.support.log import log

_MAX_RETRIES = 100
_MAX_SILENT_WAIT = 5.0  # A longer wait is left to the turn, which tells the client about it.
_CONNECT_SECONDS = 15.0
# A local server is silent while it loads a model and reads a prompt, and Ollama while it writes a tool call too.
_LOCAL_IDLE_SECONDS = 3600.0
_DRAIN_SECONDS = 0.1
_ERROR_BYTES = 64 << 10
_MESSAGE_CHARS = 4000


class Endpoint:
    """A provider's base URL, with its key, headers and limits. `dump_to` is a folder for copies of the traffic."""

    def __init__(
        self,
        provider_id: str,
        config: ProviderConfig,
        keys: Keys,
        api: type[Adapter],
        dump_to: Path | None,
        send: Callable[[HttpRequest], Awaitable[HttpResponse]],
    ) -> None:
        """`send` takes the place of the network, for the scripted provider."""
        self._transmit = send
        self._config = config
        self._keys = keys
        self._api = api
        self._dump_to = dump_to
        self._base = _base_url(provider_id, config)
        patient = is_local(config.base_url) and "stream_idle_timeout_ms" not in config.model_fields_set
        self._idle = _LOCAL_IDLE_SECONDS if patient else config.stream_idle_timeout_ms / 1000
        self._secrets = {self._base.password, *secrets_among(self._base.params)}
        self._reached = False

    async def stream(self, adapter: Adapter, body: bytes, listener: Listener) -> None:
        with self._explaining():
            request = await self._request(self._url(adapter.path, adapter.at_root), adapter.headers(), body)
            attempt, response = await self._open(request, self._config.request_max_retries)
        failure: str | None = "abandoned"
        try:
            async with contextlib.aclosing(_chunks(response, attempt)) as chunks:
                await self._relay(response, chunks, adapter, listener)
                failure = None
                # The connection can be used again only if its response is read to the end.
                with anyio.move_on_after(_DRAIN_SECONDS), contextlib.suppress(HttpError):
                    async for _ in chunks:
                        pass
        except ModelError as error:
            failure = error.message
            raise
        finally:
            await attempt.end(failure)

    async def fetch(self, path: str, body: bytes | None = None, query: dict[str, str] | None = None) -> Any:
        """The JSON that answers a POST of `body`, or without one a GET. Retrying a GET would hold up a first turn."""
        url = self._url(path).with_params(query or {})
        return await self._fetch(url, body, 0 if body is None else self._config.request_max_retries)

    async def look_up(self, path: str, body: bytes | None = None) -> Any:
        """`fetch` for one of a server's own pages, which lie beside its `/v1`. It is not retried."""
        return await self._fetch(self._url(path, at_root=True), body, retries=0)

    async def _fetch(self, url: Url, body: bytes | None, retries: int) -> Any:
        with self._explaining():
            attempt, response = await self._open(
                await self._request(url, {"accept": "application/json"}, body), retries
            )
            try:
                answer = await _read(response, attempt, MAX_RESPONSE)
            finally:
                await attempt.end(None)
            if len(answer) > MAX_RESPONSE:
                raise too_large()
            try:
                return loads(answer)
            except ValueError:
                raise _wrong_answer(response, "JSON", answer) from None

    async def _relay(
        self, response: HttpResponse, chunks: AsyncGenerator[bytes, None], adapter: Adapter, listener: Listener
    ) -> None:
        splitter = adapter.splitter()
        preamble: bytes | None = b""  # What came, for as long as it holds no event.
        while not adapter.completed:
            failure = None
            try:
                chunk = await _next_chunk(chunks, adapter)
                payloads = _split(splitter, chunk, adapter)
                if preamble is not None:
                    preamble = None if payloads else (preamble + (chunk or b""))[:_ERROR_BYTES]
                adapter.feed(payloads)
                if chunk is None and not adapter.completed:
                    if preamble and "event-stream" not in response.headers.get("content-type", ""):
                        raise _wrong_answer(response, "an event stream", preamble)
                    adapter.end()
            except (ModelError, HttpError, ValueError) as error:
                failure = self._explained(error)
                failure.usage = adapter.usage()
            # The listener is called out here, so that nothing it raises is taken for the provider's failure.
            if events := adapter.events:
                adapter.events = []
                await listener(events)
            if failure:
                raise failure

    def _url(self, path: str, at_root: bool = False) -> Url:
        prefix = self._base.path.rstrip("/")
        return self._base.at((prefix.removesuffix("/v1") if at_root else prefix) + path)

    async def _request(self, url: Url, headers: dict[str, str], body: bytes | None) -> HttpRequest:
        method, connect = "GET" if body is None else "POST", min(self._idle, _CONNECT_SECONDS)
        return HttpRequest(method, url, await self._headers(headers), body, connect, self._idle)

    async def _open(self, request: HttpRequest, retries: int) -> tuple[Attempt, HttpResponse]:
        """A successful response whose body is yet to be read. The caller ends the attempt."""
        for number in range(min(retries, _MAX_RETRIES)):
            try:
                return await self._send(request)
            except ModelError as error:
                backoff = min(0.2 * 2**number * random.uniform(0.9, 1.1), _MAX_SILENT_WAIT)
                wait = backoff if error.retry_after is None else error.retry_after
                announced = error.status == 429 and self._config.stream_max_retries > 0  # By the turn's own retry.
                transient = (error.retryable and not announced) or error.info == "serverOverloaded"
                if not transient or wait > _MAX_SILENT_WAIT:
                    raise
                log("info", "retrying a model request", status=error.status, wait=round(wait, 2))
            await anyio.sleep(wait)
        return await self._send(request)

    async def _send(self, request: HttpRequest) -> tuple[Attempt, HttpResponse]:
        attempt = Attempt(request, self._dump_to, self._redact)
        await attempt.begin()
        try:
            response = attempt.response = await self._transmit(request)
        except HttpError as error:
            await attempt.end(_cause(error))
            if isinstance(error, ReadTimeout):
                raise  # As for a silent stream: it has taken too long already to be retried in silence.
            if isinstance(error, BadHeader):
                raise ModelError(str(error)) from None
            raise ModelError(
                f"Connection failed: {request.url.shown}: {_cause(error)}. "
                "Check the provider's `base_url`, and that its server is running.",
                {"httpConnectionFailed": {"httpStatusCode": None}},
                # An address that has never answered is more likely wrong than down.
                retryable=self._reached or not isinstance(error, NeverConnected),
            ) from None
        self._reached = True
        if response.is_success:
            return attempt, response
        text = ""
        try:
            with contextlib.suppress(HttpError):
                text = (await _read(response, attempt, _ERROR_BYTES)).decode(errors="replace").strip()
        finally:
            await attempt.end(self._redact(text)[:_MESSAGE_CHARS])
        if request.method == "GET" and response.status == 404:  # Routine, as we ask for pages that few servers have.
            raise ModelError(f"Check the provider's `base_url`: {request.url.shown} gives HTTP 404.", status=404)
        raise http_failure(response.status, response.headers, text, request.url.shown, self._keys.advice)

    async def _headers(self, own: dict[str, str]) -> dict[str, str]:
        config = self._config
        from_env = {name: self._keys.caller.variable(variable) for name, variable in config.env_http_headers.items()}
        headers = {"user-agent": f"appserver/{__version__}", "content-type": "application/json"}
        for layer in own, self._api.authorize(await self._keys.current()), config.http_headers, from_env:
            headers |= {name.lower(): value.strip() for name, value in layer.items() if value}
        self._secrets.update(secrets_among(headers.items()), from_env.values())
        return headers

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (ModelError, HttpError) as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> ModelError:
        """Every failure leaves through here, because a service may quote the key that it was given."""
        if isinstance(error, ReadTimeout):
            error = disconnected(f"the provider sent nothing for {self._idle:g} s (`stream_idle_timeout_ms`)")
        elif not isinstance(error, ModelError):
            error = disconnected(_cause(error))
        error.message = self._redact(error.message)[:_MESSAGE_CHARS]
        error.args = (error.message,)
        return error

    def _redact(self, text: str) -> str:
        return redact(text, self._secrets)


def _base_url(provider_id: str, config: ProviderConfig) -> Url:
    with contextlib.suppress(ValueError):
        return Url.parse(config.base_url or "").with_params(config.query_params)
    raise ModelError(f"The provider `{provider_id}` needs a `base_url` such as https://host/v1 or http://host:8080/v1.")


def _wrong_answer(response: HttpResponse, wanted: str, body: bytes) -> ModelError:
    return ModelError(
        f"{response.request.url.shown} did not answer with {wanted}; check the provider's `base_url` and `wire_api`. "
        f"It said: {body[:_ERROR_BYTES].decode(errors='replace').strip()}",
        status=response.status,
    )


def _split(splitter: EventSplitter, chunk: bytes | None, adapter: Adapter) -> list[bytes]:
    """Bytes that belong to no event count toward the limit on a response too."""
    try:
        payloads = splitter.close() if chunk is None else splitter.feed(chunk)
    except ValueError:
        raise too_large() from None
    adapter.count(splitter.skipped)
    splitter.skipped = 0
    return payloads


def _cause(error: Exception) -> str:
    return str(error).rstrip(".") or type(error).__name__


async def _next_chunk(chunks: AsyncGenerator[bytes, None], adapter: Adapter) -> bytes | None:
    """None at the end. An answer that has given its stop reason is whole, however its connection ends."""
    try:
        return await anext(chunks, None)
    except HttpError:
        if adapter.stop_reason:
            return None
        raise


async def _chunks(response: HttpResponse, attempt: Attempt) -> AsyncGenerator[bytes, None]:
    async with contextlib.aclosing(response.chunks()) as chunks:
        async for chunk in chunks:
            attempt.receive(chunk)
            yield chunk


async def _read(response: HttpResponse, attempt: Attempt, limit: int) -> bytes:
    """The body, or a little more than `limit` bytes of it."""
    body = bytearray()
    async with contextlib.aclosing(_chunks(response, attempt)) as chunks:
        async for chunk in chunks:
            body += chunk
            if len(body) > limit:
                break
    return bytes(body)
