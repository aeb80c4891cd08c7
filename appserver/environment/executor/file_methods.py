"""The reference's `fs/*` methods. Each blocks, and goes by the `sandbox` of its request as our own file tools do."""

import errno
import os
import shutil
import stat
from collections import deque
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from pydantic import AfterValidator

from appserver.config.permissions import from_mode
from appserver.environment import files, wire
from appserver.environment.environment import Edit, FileFacts, State
from appserver.environment.path_access import access, access_rules, read_check
from appserver.protocol.base import Count, Params
from appserver.support.jsons import Json
from appserver.support.text import legible
from appserver.support.user_files import opened_folder

UriPath = Annotated[str, AfterValidator(wire.from_uri)]


class WalkOptions(Params):
    """The bounds of `fs/walk`."""

    max_depth: Count = 64
    max_directories: Count = 10_000
    max_entries: Count = 50_000
    follow_directory_symlinks: bool = False
    prune_hidden_directories: bool = False


class FileParams(Params):
    """Those of all these methods. For `fs/copy`, `path` is the source."""

    path: UriPath
    sandbox: Json | None = None
    follow_symlinks: bool = True
    data_base64: str | None = None
    destination_path: UriPath | None = None
    recursive: bool | None = None
    force: bool | None = None
    options: WalkOptions = WalkOptions.model_construct()


class FileRequest:
    """One request. Its methods raise OSError or ValueError."""

    def __init__(self, raw: Any) -> None:
        copied = isinstance(raw, dict) and "sourcePath" in raw
        self._asked = asked = FileParams.parse(raw | {"path": raw["sourcePath"]} if copied else raw)
        self._path = asked.path
        self._confinement = (
            wire.from_sandbox(asked.sandbox) if asked.sandbox else (from_mode("danger-full-access"), "/")
        )
        self._may_read = read_check(*self._confinement)
        if not self._may_read(self._path):
            raise _denied(self._path)
        if not asked.follow_symlinks and os.path.realpath(self._path) != self._path:
            raise OSError("the path leads through a symbolic link")

    def read_file(self) -> Json:
        if not (state := self._facts(self._path).target.state):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return {"dataBase64": wire.to_base64(state.data)}

    def write_file(self) -> Json:
        if self._asked.data_base64 is None:
            raise ValueError("missing field `dataBase64`")
        self._write(self._path, State(wire.from_base64(self._asked.data_base64), None))
        return {}

    def get_metadata(self) -> Json:
        status = os.stat(self._path)
        return {
            "isDirectory": stat.S_ISDIR(status.st_mode),
            "isFile": stat.S_ISREG(status.st_mode),
            "isSymlink": os.path.islink(self._path),
            "size": status.st_size,
            "createdAtMs": int(getattr(status, "st_birthtime", 0) * 1000),
            "modifiedAtMs": status.st_mtime_ns // 1_000_000,
        }

    def canonicalize(self) -> Json:
        return {"path": wire.to_uri(os.path.realpath(self._path, strict=True))}

    def read_directory(self) -> Json:
        listed = self._listing(self._path)
        entries = [
            {"fileName": legible(one.name), "isDirectory": one.is_dir(), "isFile": one.is_file()} for one in listed
        ]
        return {"entries": entries}

    def walk(self) -> Json:
        options, entries, errors = self._asked.options, list[Json](), list[Json]()
        ahead, seen = deque([(self._path, 0)]), {os.path.realpath(self._path, strict=True)}
        while ahead and len(entries) <= options.max_entries and len(seen) <= options.max_directories:
            folder, depth = ahead.popleft()
            try:
                for entry in self._listing(folder):
                    if entry.is_file():
                        entries.append({"path": wire.to_uri(entry.path), "kind": "file"})
                    elif entry.is_dir(follow_symlinks=options.follow_directory_symlinks):
                        entries.append({"path": wire.to_uri(entry.path), "kind": "directory"})
                        pruned = options.prune_hidden_directories and entry.name.startswith(".")
                        if depth < options.max_depth and not pruned and (real := os.path.realpath(entry)) not in seen:
                            seen.add(real)
                            ahead.append((entry.path, depth + 1))
            except OSError as error:
                errors.append({"path": wire.to_uri(folder), "message": legible(error)})
        truncated = bool(ahead) or len(entries) > options.max_entries
        return {"entries": entries[: options.max_entries], "errors": errors, "truncated": truncated}

    def create_directory(self) -> Json:
        if self._asked.recursive is False:
            os.stat(os.path.dirname(self._path))
        self._make_folder(self._path)
        return {}

    def remove(self) -> Json:
        folder, name = os.path.realpath(os.path.dirname(self._path)), os.path.basename(self._path)
        real = os.path.join(folder, name)
        if not os.path.lexists(real) and self._asked.force is not False:
            return {}
        is_folder = stat.S_ISDIR(os.lstat(real).st_mode)
        self._require_writable([real, *(_below(real) if is_folder and self._asked.sandbox else ())])
        with opened_folder(folder) as parent:
            if is_folder and self._asked.recursive is not False:
                shutil.rmtree(name, dir_fd=parent)
            else:
                (os.rmdir if is_folder else os.unlink)(name, dir_fd=parent)
        return {}

    def copy(self) -> Json:
        if not (destination := self._asked.destination_path):
            raise ValueError("missing field `destinationPath`")
        sources = [self._path]
        if os.path.isdir(self._path):
            if not self._asked.recursive:
                raise OSError("a folder is copied only with `recursive`")
            sources += _below(self._path)
        for source in sources:
            target = destination + source.removeprefix(self._path)
            if os.path.islink(source):
                self._write(target, State(os.fsencode(os.readlink(source)), os.lstat(source).st_mode))
            elif os.path.isdir(source):
                self._make_folder(target)
            elif state := self._facts(source).target.state:
                self._write(target, state._replace(owner=None))
            else:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
        return {}

    def _facts(self, path: str) -> FileFacts:
        [file] = files.read([path], *self._confinement)
        if file.problem:
            raise OSError(file.problem)
        return file

    def _write(self, path: str, state: State) -> None:
        real, before, allowed = self._facts(path).target
        if not allowed:
            raise _denied(path)
        files.write([Edit(real, before, before._replace(data=state.data) if before and not state.mode else state)])

    def _make_folder(self, path: str) -> None:
        if not os.path.isdir(real := os.path.realpath(path)):
            self._require_writable([real])
            with opened_folder(real, on_made=lambda made: None):
                pass

    def _listing(self, folder: str) -> list[os.DirEntry[str]]:
        with os.scandir(folder) as entries:
            return sorted((entry for entry in entries if self._may_read(entry.path)), key=lambda entry: entry.name)

    def _require_writable(self, real_paths: list[str]) -> None:
        rules = access_rules(*self._confinement)
        for path in real_paths if self._asked.sandbox else ():
            if access(rules, path) != "write" or not self._may_read(path):
                raise _denied(path)


METHODS: dict[str, Callable[[FileRequest], Json]] = {
    "fs/readFile": FileRequest.read_file,
    "fs/writeFile": FileRequest.write_file,
    "fs/getMetadata": FileRequest.get_metadata,
    "fs/canonicalize": FileRequest.canonicalize,
    "fs/readDirectory": FileRequest.read_directory,
    "fs/walk": FileRequest.walk,
    "fs/createDirectory": FileRequest.create_directory,
    "fs/remove": FileRequest.remove,
    "fs/copy": FileRequest.copy,
}


def _below(folder: str) -> Iterator[str]:
    return (os.path.join(parent, name) for parent, folders, names in os.walk(folder) for name in (*folders, *names))


def _denied(path: str) -> PermissionError:
    return PermissionError(errno.EACCES, f"Permission denied by the sandbox: {legible(path)}")
