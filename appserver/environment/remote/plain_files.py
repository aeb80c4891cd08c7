"""Reading and editing through an executor that has only the reference's methods, which take one file at a time.

Such an executor cannot be asked what a sandbox allows, so that is judged here, by the real paths that it gives.
"""

import contextlib
import operator
import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import anyio

from appserver.config.permissions import Permissions
from appserver.environment import wire
from appserver.environment.environment import MAX_FILE, Edit, FileFacts, Place, State
from appserver.environment.path_access import access, remote_rules
from appserver.environment.remote.connection import Dropped, Malformed, Refusal
from appserver.environment.remote.link import Link
from appserver.support import globs
from appserver.support.jsons import Json
from appserver.support.tasks import gather, task_group
from appserver.support.text import legible

MAX_READ = 2 * MAX_FILE  # Of all the files of one call.

T = TypeVar("T")


class _Metadata(NamedTuple):
    """What is kept of an executor's answer about one path."""

    size: int
    changed_ms: int
    is_folder: bool
    is_file: bool
    is_link: bool

    @classmethod
    def of(cls, answer: Json) -> "_Metadata":
        kinds = (bool(answer.get(key)) for key in ("isDirectory", "isFile", "isSymlink"))
        return cls(operator.index(answer["size"]), operator.index(answer["modifiedAtMs"]), *kinds)


async def ask_of_each(
    link: Link, method: str, paths: Iterable[str], take: Callable[[Json], T], **params: object
) -> dict[str, T]:
    """All in one round trip. A path that the executor refuses, as it does one that is missing, is left out.

    Only what `take` makes of an answer is kept, since each may be as large as a message can be.
    """
    found: dict[str, T] = {}

    async def ask(path: str) -> None:
        with contextlib.suppress(Refusal):
            answer = await link.ask(method, {"path": wire.to_uri(path), **params})
            try:
                found[path] = take(answer)
            except (ValueError, TypeError, LookupError, AttributeError):
                raise Malformed(f"a malformed answer to `{method}`") from None

    await gather(ask, dict.fromkeys(paths))
    return found


async def real_paths(link: Link, paths: Iterable[str]) -> dict[str, str]:
    """Of those that exist."""
    return await ask_of_each(link, "fs/canonicalize", paths, lambda answer: wire.from_uri(answer["path"]))


async def read(link: Link, paths: Sequence[str], permissions: Permissions, cwd: str) -> list[FileFacts]:
    """`paths` are absolute and normal."""
    ruled = [cwd, *remote_rules(permissions, cwd)] if permissions.sandboxed or permissions.hides else []
    ruled += [globs.split(pattern)[0] for pattern in permissions.denied_globs]
    metadata: dict[str, _Metadata] = {}

    async def look() -> None:
        metadata.update(await ask_of_each(link, "fs/getMetadata", paths, _Metadata.of))

    async with task_group() as tasks:
        tasks.start_soon(look)
        upwards = [str(part) for path in paths for part in (path, *PurePath(path).parents)]
        known = await real_paths(link, [*upwards, *ruled])

    def real(path: str) -> str:
        folder, name = os.path.split(path)
        return known.get(path) or (os.path.join(real(folder), name) if name else path)

    rules = remote_rules(permissions, cwd, real)
    patterns = {*permissions.denied_globs, *(globs.resolved(pattern, real) for pattern in permissions.denied_globs)}
    denied = [re.compile(globs.to_regex(pattern, False), re.DOTALL) for pattern in patterns]
    room = MAX_READ

    async def facts(path: str) -> FileFacts:
        nonlocal room
        target = entry = Place(real(path), None, access(rules, real(path)) == "write")
        ways = [str(part) for end in (path, target.path) for part in (end, *PurePath(end).parents)]
        if access(rules, target.path) == "deny" or any(regex.match(way) for regex in denied for way in ways):
            return FileFacts(path, target, entry, "the permission profile denies it")
        if target.path.startswith("/proc/") and not target.allowed:
            return FileFacts(path, target, entry, "the sandbox has a /proc of its own")
        if not (about := metadata.get(path)):
            return FileFacts(path, target, entry)
        if about.is_folder:
            return FileFacts(path, target, entry, "it is a folder, not a regular file")
        if not about.is_file or about.size > min(MAX_FILE, room):
            return FileFacts(path, target, entry, f"it is not a regular file of at most {MAX_FILE >> 20} MiB")
        try:
            data = await _contents(link, target.path)
        except Refusal as refusal:
            return FileFacts(path, target, entry, str(refusal))
        if (room := room - len(data or b"")) < 0:
            raise OSError(f"these files hold over {MAX_READ >> 20} MiB")
        target = entry = target._replace(state=None if data is None else State(data, None))
        if about.is_link:
            place = os.path.join(real(os.path.dirname(path)), os.path.basename(path))
            entry = Place(place, State(os.fsencode(target.path), stat.S_IFLNK | 0o777), access(rules, place) == "write")
        return FileFacts(path, target, entry, None, False, about.changed_ms)

    return await gather(facts, paths)


async def write(link: Link, edits: Sequence[Edit], sandboxes: dict[str, Json]) -> None:
    """One file after another, and back again if one fails. The executor enforces the sandbox that a path has here."""
    if any(state and state.is_link for edit in edits for state in (edit.before, edit.after)):
        raise OSError("Nothing was changed: this executor cannot move or remove a link. Use a command.")

    async def check(edit: Edit) -> None:
        try:
            if await _contents(link, edit.real_path) != (edit.before and edit.before.data):
                raise OSError("it has changed since it was read")
        except OSError as error:
            raise OSError(f"Nothing was changed: {legible(edit.real_path)} could not be written: {error}.") from None

    await gather(check, {edit.real_path: edit for edit in reversed(edits)}.values())
    done: list[Edit] = []
    with anyio.CancelScope(shield=True):
        try:
            for edit in sorted(edits, key=lambda edit: edit.after is None):
                await _put(link, edit.real_path, edit.after, sandboxes.get(edit.real_path))
                done.append(edit)
        except OSError as error:
            fault = f"{legible(edit.real_path)} could not be written: {error}."
            try:
                for path, before, _ in reversed([*done, edit] if isinstance(error, Dropped) else done):
                    await _put(link, path, before, sandboxes.get(path))
            except OSError as second:
                raise OSError(f"{fault} Undoing the patch failed too, so check its files: {second}") from None
            raise OSError(f"Nothing was changed: {fault}") from None


async def _contents(link: Link, real_path: str) -> bytes | None:
    try:
        answer = await link.ask("fs/readFile", {"path": wire.to_uri(real_path), "followSymlinks": False})
        return wire.from_base64(answer["dataBase64"])
    except Refusal as refusal:
        if refusal.code != wire.NOT_FOUND:
            raise
    except (ValueError, TypeError, LookupError):
        raise Malformed("a malformed answer to `fs/readFile`") from None
    return None


async def _put(link: Link, real_path: str, state: State | None, sandbox: Json | None) -> None:
    """No link is followed: a command may have swapped one in."""

    async def ask(method: str, path: str, **params: Any) -> None:
        await link.ask(method, {"path": wire.to_uri(path), "followSymlinks": False, "sandbox": sandbox, **params})

    if state is None:
        return await ask("fs/remove", real_path, recursive=False, force=True)
    try:
        await ask("fs/writeFile", real_path, dataBase64=wire.to_base64(state.data))
    except Refusal as refusal:
        if refusal.code != wire.NOT_FOUND:
            raise
        await ask("fs/createDirectory", os.path.dirname(real_path), recursive=True)
        await ask("fs/writeFile", real_path, dataBase64=wire.to_base64(state.data))
