"""What a user can see of each HTTP attempt: a line in the debug log, and on request the whole of it in files."""

import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path

import anyio.to_thread

from appserver.providers.api_keys import is_secret_name
from appserver.support.clock import is_thread_id
from appserver.support.http.messages import HttpRequest, HttpResponse
from appserver.support.log import bound, log
from appserver.support.private_files import make_folder, private

_numbers = itertools.count(1)


def remove_dumps(folder: Path, thread_id: str) -> None:
    for path in folder.glob(f"*-{thread_id}-*.txt"):
        path.unlink(missing_ok=True)


def _next_name() -> str:
    """It names the thread that this task works for, so that the files can be deleted with it."""
    owner = f"-{thread_id}" if is_thread_id(thread_id := bound("thread_id") or "") else ""
    return f"{time.strftime('%Y-%m-%dT%H-%M-%S')}-{os.getpid()}-{next(_numbers):04}{owner}"


class Attempt:
    """One request and its reply. `folder` is where to write them, if anywhere."""

    def __init__(self, request: HttpRequest, folder: Path | None, redact: Callable[[str], str]) -> None:
        self._request = request
        self._redact = redact
        self._began = time.monotonic()
        self._stem = folder and folder / _next_name()
        self._chunks: list[bytes] = []
        self.response: HttpResponse | None = None

    async def begin(self) -> None:
        request = self._request
        if self._stem:
            line = f"{request.method} {request.url.origin}{request.url.target}"
            await self._write("request", line, request.headers, request.body or b"")

    def receive(self, chunk: bytes) -> None:
        if self._stem:
            self._chunks.append(chunk)

    async def end(self, failure: str | None) -> None:
        """Closes the response. It runs to its end even in a cancelled task."""
        response, request = self.response, self._request
        status = f"{response.status} {response.reason}" if response else None
        log(
            "debug",
            "model request",
            method=request.method,
            url=self._redact(request.url.shown),
            status=status,
            seconds=round(time.monotonic() - self._began, 3),
            error=failure and self._redact(failure),
        )
        with anyio.CancelScope(shield=True):
            if response:
                await response.aclose()
            if self._stem:
                headers = response.headers if response else {}
                await self._write("reply", status or f"No reply: {failure}", headers, b"".join(self._chunks))

    async def _write(self, kind: str, first_line: str, headers: dict[str, str], body: bytes) -> None:
        def write(path: Path) -> None:
            lines = [f"{name}: {'[redacted]' if is_secret_name(name) else value}" for name, value in headers.items()]
            text = "\n".join([first_line, *lines, "", body.decode(errors="replace")])
            make_folder(path.parent)
            with open(path, "w", encoding="utf-8", opener=private) as file:
                file.write(self._redact(text))

        try:
            await anyio.to_thread.run_sync(write, Path(f"{self._stem}-{kind}.txt"))
        except OSError as error:
            log("warning", "cannot dump a model request", cause=str(error))
