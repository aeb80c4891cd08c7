"""Text files as an editor has them: read from its buffers, and written through it.

An editor is asked only about a path that the sandbox's rules have allowed, and never about a link. The disk is
kept in step with what is written, since commands and snapshots see only the disk.
"""

import codecs
import contextlib
import hashlib
import os
from collections.abc import Sequence
from typing import Protocol

import anyio
import anyio.to_thread

from appserver.environment import files
from appserver.environment.environment import Edit, FileFacts, State
from appserver.support.clock import now_ms
from appserver.support.text import legible

LARGEST = 4 << 20  # Bytes. A larger file is left to the disk.
PATIENCE = 20  # Seconds for each answer. An editor may run a formatter as it saves.


class EditorFiles(Protocol):
    """An editor's side. Its text has `\\n` for line ends, and no byte order mark."""

    @property
    def writes(self) -> bool: ...

    async def read_text(self, path: str) -> str | None:
        """None if it cannot say."""

    async def write_text(self, path: str, text: str) -> None:
        """Raises OSError if it refuses."""


class Buffers:
    """One thread's use of an editor."""

    def __init__(self, editor: EditorFiles) -> None:
        self._editor = editor
        self._names: dict[str, str] = {}  # Each real path in the workspace that was read, as the editor spells it.
        self._given: dict[str, str] = {}  # A hash of the text that the editor last gave for it.
        self._saved: dict[str, str] = {}  # A hash of the buffer's last text that is known to have reached the disk.
        self._unsaved: dict[str, tuple[int, int]] = {}  # A hash of its unsaved text, and when that was first met.

    async def laid_over(self, found: list[FileFacts], roots: Sequence[str]) -> list[FileFacts]:
        """With the unsaved text of each file in place of its bytes. An editor knows only what is under its `roots`."""
        real_roots = await anyio.to_thread.run_sync(lambda: {os.path.realpath(root): root for root in roots})
        return [file if file.problem else await self._with_buffer(file, real_roots) for file in found]

    async def save(self, paths: Sequence[str]) -> None:
        """Put their unsaved text on the disk. If that fails, the write that follows fails too, and says why."""
        with anyio.CancelScope(shield=True), contextlib.suppress(OSError):
            for path in filter(self._names.__contains__, paths):
                on_disk = await _on_disk(path)
                if (current := await self._current(path, on_disk)) is not on_disk:
                    await self._put(path, on_disk, current)

    async def write(self, edits: Sequence[Edit]) -> None:
        """All or none. Whatever is not text in the workspace, and every removal, goes straight to the disk, last."""
        removed = {edit.real_path.casefold() for edit in edits if edit.after is None}
        # A rename that changes only the case of a name is the disk's affair, where that may be the same file.
        known = [
            edit
            for edit in edits
            if edit.real_path in self._names and not (edit.after and edit.real_path.casefold() in removed)
        ]
        texts = list(filter(_is_text, known))
        with anyio.CancelScope(shield=True):
            for path, before, _ in known:
                if _data(await self._current(path, await _on_disk(path))) != _data(before):
                    raise OSError(f"Nothing was changed: {legible(path)} has changed since it was read.")
            done: list[Edit] = []
            try:
                for edit in texts:
                    await self._put(*edit)
                    done.append(edit)
                await anyio.to_thread.run_sync(files.write, [edit for edit in edits if edit not in texts])
            except OSError as error:
                await self._take_back(done, str(error))
                raise

    async def _with_buffer(self, file: FileFacts, roots: dict[str, str]) -> FileFacts:
        path, on_disk = file.target.path, file.target.state
        root = next((root for root in roots if path.startswith(root.rstrip("/") + "/")), None)
        if root is None or legible(path) != path:
            return file
        self._names[path] = os.path.join(roots[root], os.path.relpath(path, root))
        try:
            target = file.target._replace(state=await self._current(path, on_disk))
        except OSError as error:
            return file._replace(problem=str(error))
        if target.state and target.state is not on_disk:  # An editor does not say when its user typed.
            version = hash(target.state.data)
            if path not in self._unsaved or self._unsaved[path][0] != version:
                self._unsaved[path] = version, now_ms()
            file = file._replace(changed_ms=self._unsaved[path][1])
        return file._replace(target=target, entry=target if file.entry.path == path else file.entry)

    async def _current(self, path: str, on_disk: State | None) -> State | None:
        """`on_disk` itself, unless the buffer has unsaved text. That takes the file's line ends and byte order mark."""
        if not on_disk or (saved := _text(on_disk)) is None:
            return on_disk
        with anyio.move_on_after(PATIENCE) as waiting:
            text = await self._editor.read_text(self._names[path])
        if waiting.cancelled_caught:
            raise OSError("the editor did not answer")
        if text is None:
            return on_disk
        text = _plain(text)
        given = self._given[path] = _essence(text)
        if given == _essence(saved):
            self._saved[path] = given
            return on_disk
        if given == self._saved.get(path):  # A command has changed the file, and the editor has not noticed.
            return on_disk
        if on_disk.data.count(b"\r\n") * 2 > on_disk.data.count(b"\n"):
            text = text.replace("\n", "\r\n")
        mark = codecs.BOM_UTF8 if on_disk.data.startswith(codecs.BOM_UTF8) else b""
        return on_disk._replace(data=mark + text.encode())

    async def _put(self, path: str, before: State | None, after: State | None) -> None:
        """An editor may leave its buffer unsaved, or lose a mode or line ends. What a formatter did, though, stays."""
        text = _text(after)
        assert after and text is not None
        if self._editor.writes:
            try:
                await anyio.to_thread.run_sync(lambda: os.makedirs(os.path.dirname(path), exist_ok=True))
                with anyio.fail_after(PATIENCE):
                    await self._editor.write_text(self._names[path], text)
            except OSError as error:
                cause = str(error) or "it did not answer"
                raise OSError(f"Nothing was changed: the editor did not write {legible(path)}: {cause}") from None
        now = await _on_disk(path)
        is_exact = now and now.data == after.data and after.mode in (None, now.mode)
        if not is_exact and (_data(now) == _data(before) or _essence(_text(now) or "") == _essence(text)):
            await anyio.to_thread.run_sync(files.write, [Edit(path, now, after)])
            now = after
        # An editor that takes no writes keeps the text that it last gave, until it notices.
        self._saved[path] = _essence(_text(now) or "") if self._editor.writes else self._given.get(path, "")

    async def _take_back(self, done: list[Edit], fault: str) -> None:
        try:
            for path, before, _ in reversed(done):
                now = await _on_disk(path)
                if before:
                    await self._put(path, now, before)
                else:
                    await anyio.to_thread.run_sync(files.write, [Edit(path, now, None)])
        except OSError:
            cause = fault.removeprefix("Nothing was changed: ")
            raise OSError(f"{cause} Undoing the patch failed too, so check its files.") from None


async def _on_disk(path: str) -> State | None:
    """Raises OSError if a link has been put in its way, which an editor would follow."""
    [file] = await anyio.to_thread.run_sync(files.read, [path], None, "/")
    if file.problem or file.target.path != path:
        raise OSError(f"Nothing was changed: {legible(path)} has changed since it was read.")
    return file.target.state


def _is_text(edit: Edit) -> bool:
    return _text(edit.after) is not None and (edit.before is None or _text(edit.before) is not None)


def _data(state: State | None) -> bytes | None:
    return state.data if state else None


def _text(state: State | None) -> str | None:
    """As an editor has it. None for whatever is not UTF-8 text of a modest size."""
    if not state or state.is_link or len(state.data) > LARGEST or b"\0" in state.data:
        return None
    try:
        return _plain(state.data.decode())
    except UnicodeDecodeError:
        return None


def _plain(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _essence(text: str) -> str:
    """Some editors drop the last line's end, or add one."""
    return hashlib.sha256(text.removesuffix("\n").encode()).hexdigest()
