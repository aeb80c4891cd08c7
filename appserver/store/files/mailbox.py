"""Requests for a thread's writer, as files in a folder that it polls."""

import contextlib
import time
from collections.abc import Collection
from pathlib import Path

from appserver.store.store import LETTER_SECONDS
from appserver.support.private_files import replacing
from appserver.support.tasks import in_worker

STALE_SECONDS = 60


class FileMailbox:
    """A `Mailbox`. A request is `LETTER.THREAD`, and its reply `LETTER.reply`. Whoever removes a request has it."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "appserver" / "letters"

    async def post(self, thread_id: str, letter_id: str, request: bytes) -> None:
        await in_worker(self._write, f"{letter_id}.{thread_id}", request)

    async def take(self, thread_ids: Collection[str]) -> list[tuple[str, bytes]]:
        return await in_worker(self._take, set(thread_ids))

    async def reply(self, letter_id: str, reply: bytes) -> None:
        await in_worker(self._write, f"{letter_id}.reply", reply)

    async def collect(self, letter_id: str) -> bytes | None:
        return await in_worker(_removed, self._folder / f"{letter_id}.reply")

    async def withdraw(self, letter_id: str) -> bool:
        requests = (path for path in self._folder.glob(f"{letter_id}.*") if path.suffix != ".reply")
        return await in_worker(lambda: any(map(_removed, requests)))

    def _write(self, name: str, data: bytes) -> None:
        with replacing(self._folder / name) as file:
            file.write(data)

    def _take(self, thread_ids: set[str]) -> list[tuple[str, bytes]]:
        taken = []
        for path in sorted(self._folder.glob("[!.]*")):  # Ids sort by time.
            with contextlib.suppress(FileNotFoundError):
                age = time.time() - path.stat().st_mtime
                if age > STALE_SECONDS:
                    path.unlink()
                elif age < LETTER_SECONDS and path.suffix[1:] in thread_ids and (request := _removed(path)):
                    taken.append((path.stem, request))
        return taken


def _removed(path: Path) -> bytes | None:
    with contextlib.suppress(FileNotFoundError):
        data = path.read_bytes()
        path.unlink()
        return data
    return None
