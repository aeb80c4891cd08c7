"""`fs/*`: the client's own access to files. It acts for the user, so no sandbox applies."""

import base64
import contextlib
import itertools
import os
import shutil
import stat
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import anyio.to_thread

from appserver.methods.call import Call
from appserver.protocol.base import Empty
from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.protocol.fs import (
    FsCopyParams,
    FsCreateDirectoryParams,
    FsEntry,
    FsMetadata,
    FsPathParams,
    FsReadDirectoryResponse,
    FsReadResponse,
    FsRemoveParams,
    FsUnwatchParams,
    FsWatchParams,
    FsWatchResponse,
    FsWriteParams,
)
from appserver.support.private_files import replacing, sync_folder
from appserver.support.text import legible

MAX_FILE = 45 << 20  # In base64, it still fits on one line of the protocol.
MAX_ENTRIES = 200_000
MAX_WATCHES = 1000

T = TypeVar("T")


async def read_file(call: Call, params: FsPathParams) -> FsReadResponse:
    return {"dataBase64": await _in_order(call, lambda: _read(params.path))}


async def write_file(call: Call, params: FsWriteParams) -> Empty:
    await _in_order(call, lambda: _write(params.path, params.data_base64))
    return {}


async def get_metadata(call: Call, params: FsPathParams) -> FsMetadata:
    status, is_link = await _in_order(call, lambda: (os.stat(params.path), os.path.islink(params.path)))
    return {
        "isDirectory": stat.S_ISDIR(status.st_mode),
        "isFile": stat.S_ISREG(status.st_mode),
        "isSymlink": is_link,
        "sizeBytes": status.st_size if stat.S_ISREG(status.st_mode) else None,
        "createdAtMs": int(getattr(status, "st_birthtime", 0) * 1000),
        "modifiedAtMs": status.st_mtime_ns // 1_000_000,
    }


async def read_directory(call: Call, params: FsPathParams) -> FsReadDirectoryResponse:
    return {"entries": await _in_order(call, lambda: _entries(params.path))}


async def create_directory(call: Call, params: FsCreateDirectoryParams) -> Empty:
    await _in_order(call, lambda: Path(params.path).mkdir(parents=params.recursive, exist_ok=params.recursive))
    return {}


async def remove(call: Call, params: FsRemoveParams) -> Empty:
    await _in_order(call, lambda: _remove(params))
    return {}


async def copy(call: Call, params: FsCopyParams) -> Empty:
    await _in_order(call, lambda: _copy(params.source_path, params.destination_path, params.recursive))
    return {}


async def watch(call: Call, params: FsWatchParams) -> FsWatchResponse:
    watched = await _in_order(call, lambda: PathWatch(params.path))
    watches = call.owned.watches
    if params.watch_id in watches:
        raise RpcError(f"watchId already exists: {params.watch_id}")
    if len(watches) >= MAX_WATCHES:
        raise RpcError(f"a connection can have at most {MAX_WATCHES} watches; end some with fs/unwatch")
    scope = watches[params.watch_id] = anyio.CancelScope()

    async def report() -> None:
        with scope:
            while True:
                paths = [legible(path) for path in await watched.changes()]
                call.connection.notify("fs/changed", {"watchId": params.watch_id, "changedPaths": paths})
                await call.connection.room()

    call.manager.tasks.start_soon(report)
    return {"path": params.path}


async def unwatch(call: Call, params: FsUnwatchParams) -> Empty:
    await _take_turn(call)
    if scope := call.owned.watches.pop(params.watch_id, None):
        scope.cancel()
    return {}


async def _take_turn(call: Call) -> None:
    """A connection's requests take effect in the order sent, so a read sees the write before it."""
    await call.queue(f"fs {id(call.connection)}")


async def _in_order(call: Call, work: Callable[[], T]) -> T:
    await _take_turn(call)
    try:
        return await anyio.to_thread.run_sync(work, abandon_on_cancel=True)
    except OSError as error:
        cause = f"{error.strerror}: {error.filename2 or error.filename}" if error.filename else str(error)
        raise RpcError(legible(cause), INTERNAL_ERROR) from None


def _read(path: str) -> str:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # Opening a pipe would wait for ever.
        raise RpcError(f"path `{path}` is not a file")
    if status.st_size <= MAX_FILE:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE + 1)  # It may be growing.
        if len(data) <= MAX_FILE:
            return base64.b64encode(data).decode()
    raise RpcError(f"`{path}` is over {MAX_FILE >> 20} MiB, the most that fs/readFile reads")


def _write(path: str, encoded: str) -> None:
    try:
        data = base64.b64decode(encoded, validate=True)
    except ValueError as error:
        raise RpcError(f"fs/writeFile requires valid base64 in dataBase64: {error}") from None
    _refuse_special(path)
    if _can_be_swapped(path):
        with replacing(Path(path)) as draft:
            draft.write(data)
        return
    is_new = not os.path.exists(path)
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if is_new:
        sync_folder(Path(path).parent)


def _can_be_swapped(path: str) -> bool:
    """Whether a new file can take this one's place unnoticed, so that a failed write keeps the old contents."""
    if not os.path.isfile(path):
        return False
    status, folder = os.stat(path), os.path.dirname(os.path.realpath(path))
    ours = (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
    mounted = status.st_dev != os.stat(folder).st_dev
    return ours and not mounted and status.st_nlink == 1 and os.access(path, os.W_OK) and os.access(folder, os.W_OK)


def _refuse_special(path: str) -> None:
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise RpcError(f"path `{legible(path)}` is not a regular file, a folder or a link")


def _entries(path: str) -> list[FsEntry]:
    with os.scandir(path) as listing:
        found = list(itertools.islice(listing, MAX_ENTRIES + 1))
    if len(found) > MAX_ENTRIES:
        raise RpcError(f"`{path}` has over {MAX_ENTRIES:,} entries, the most that fs/readDirectory lists")
    entries: list[FsEntry] = []
    for entry in sorted(found, key=lambda entry: entry.name):
        with contextlib.suppress(OSError):  # Like the reference, we leave out a link that leads nowhere.
            if entry.is_symlink():
                entry.stat()
            entries.append({"fileName": legible(entry.name), "isDirectory": entry.is_dir(), "isFile": entry.is_file()})
    return entries


def _remove(params: FsRemoveParams) -> None:
    try:
        mode = os.lstat(params.path).st_mode
    except FileNotFoundError:
        if params.force:
            return
        raise
    if not stat.S_ISDIR(mode):
        os.unlink(params.path)
    elif params.recursive:
        shutil.rmtree(params.path)
    else:
        os.rmdir(params.path)


def _copy(source: str, destination: str, recursive: bool) -> None:
    mode = os.lstat(source).st_mode
    if stat.S_ISLNK(mode):
        os.symlink(os.readlink(source), destination)
    elif stat.S_ISREG(mode):
        _refuse_special(destination)
        shutil.copyfile(source, destination)
        shutil.copymode(source, destination)
    elif not stat.S_ISDIR(mode):
        raise RpcError("fs/copy only supports regular files, directories, and symlinks")
    elif not recursive:
        raise RpcError("fs/copy requires recursive: true when sourcePath is a directory")
    elif Path(os.path.realpath(destination)).is_relative_to(os.path.realpath(source)):
        raise RpcError("fs/copy cannot copy a directory to itself or one of its descendants")
    else:
        os.makedirs(destination, exist_ok=True)
        for entry in list(os.scandir(source)):
            if entry.is_symlink() or entry.is_file() or entry.is_dir():  # Sockets and pipes are left behind.
                _copy(entry.path, os.path.join(destination, entry.name), recursive)


INTERVAL = 0.2
REST = 20  # A snapshot that is slow to take is followed by this many times as long a pause.

Snapshot = dict[str, tuple[int, ...]]


class PathWatch:
    """Remembers how a path last looked. Making one takes the first snapshot, which blocks.

    Unlike the kernel's notifications, comparing snapshots works for a path that does not exist yet or is replaced, and
    on network and container mounts.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._seen = _snapshot(path)
        self._pause = INTERVAL

    async def changes(self) -> list[str]:
        """Wait for paths to be made, changed or removed."""
        while True:
            await anyio.sleep(self._pause)
            began = anyio.current_time()
            changed = await anyio.to_thread.run_sync(self._compare, abandon_on_cancel=True)
            self._pause = max(INTERVAL, REST * (anyio.current_time() - began))
            if changed:
                return changed

    def _compare(self) -> list[str]:
        before, self._seen = self._seen, _snapshot(self._path)
        return sorted({path for path, _ in before.items() ^ self._seen.items()})


def _snapshot(path: str) -> Snapshot:
    found: Snapshot = {}
    with contextlib.suppress(OSError):
        found[path] = _signature(os.stat(path))
        with os.scandir(path) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    found[entry.path] = _signature(entry.stat(follow_symlinks=False))
    return found


def _signature(status: os.stat_result) -> tuple[int, ...]:
    if stat.S_ISDIR(status.st_mode):  # Its times change with its entries, which speak for themselves.
        return status.st_mode, status.st_ino
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
