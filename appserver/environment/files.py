"""Reading this machine's files as a sandbox would allow, and changing several of them or none."""

import contextlib
import os
import stat
from collections.abc import Callable, Sequence

from appserver.config.permissions import Permissions
from appserver.environment.environment import MAX_FILE, Edit, FileFacts, Place
from appserver.environment.path_access import access, access_rules, read_check
from appserver.support.text import legible, normalized
from appserver.support.user_files import State, opened_folder, read_state, write_state


def read(paths: Sequence[str], permissions: Permissions | None, cwd: str) -> list[FileFacts]:
    """`permissions` is None for a program that is inside its sandbox already."""
    readable = read_check(permissions, cwd) if permissions else lambda path: True
    rules = access_rules(permissions, cwd) if permissions and permissions.sandboxed else {"/": "write"}
    found = []
    spellings: dict[str, str] = {}
    for given in paths:
        path = os.path.expanduser(given) if given.partition("/")[0] == "~" else given
        facts = _facts(os.path.join(cwd, path), readable, lambda real: access(rules, real) == "write")
        if facts.target.state:
            first = spellings.setdefault(_folded(facts.target.path), facts.target.path)
            if _is_respelling(first, facts.target.path):
                facts = facts._replace(spelling_of=first)
        found.append(facts)
    return found


def write(edits: Sequence[Edit]) -> None:
    """Removals come last, so that a kill in the middle of a move leaves two copies rather than none."""
    removals = {edit.real_path: edit for edit in edits if edit.after is None}
    spellings = {_folded(path): path for path in removals}
    undo = contextlib.ExitStack()
    try:
        for path, before, after in sorted(edits, key=lambda edit: edit.after is None):
            source = spellings.get(_folded(path))
            if before is None and source and _is_respelling(source, path):
                before = removals.pop(source).before
                _rename(source, path)
                undo.callback(_rename, path, source)
            if after or path in removals:
                _swap(path, before, after, undo)
                undo.callback(_swap, path, after, before, contextlib.ExitStack())
    except OSError as error:
        fault = f"{legible(path)} could not be written: {error.strerror or error}."
        try:
            undo.close()
        except OSError as second:
            raise OSError(f"{fault} Undoing the patch failed too, so check its files: {second}") from None
        raise OSError(f"Nothing was changed: {fault}") from None


def _facts(given: str, readable: Callable[[str], bool], allowed: Callable[[str], bool]) -> FileFacts:
    path = os.path.normpath(given)
    target = entry = Place(path, None, allowed=False)
    try:
        if not readable(path):
            raise OSError("the permission profile denies it")
        real = os.path.realpath(path)
        target = entry = Place(real, None, allowed(real))
        if real.startswith("/proc/") and not target.allowed:
            raise OSError("the sandbox has a /proc of its own")  # This one tells of the server and its keys.
        if os.path.islink(path):
            link = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            entry = Place(link, read_state(link, MAX_FILE), allowed(link))
        # A command may swap a link in after the check, so the way to the file is walked again without following any.
        with contextlib.suppress(FileNotFoundError), opened_folder(os.path.dirname(real)) as folder:
            name = os.path.basename(real) or "."
            if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                raise OSError("it is a folder, not a regular file")
            if state := read_state(name, MAX_FILE, folder):
                if state.is_link:
                    raise OSError("it is a link that leads to no file")
                changed_ms = os.lstat(name, dir_fd=folder).st_ctime_ns // 1_000_000  # After the read, to miss none.
                target = target._replace(state=state)
                entry = entry if entry.state else target
                return FileFacts(path, target, entry, None, _is_read_only(state, name, folder), changed_ms)
    except (OSError, ValueError) as error:  # ValueError is a NUL in the path.
        return FileFacts(path, target, entry, getattr(error, "strerror", None) or str(error))
    return FileFacts(path, target, entry)


def _swap(real_path: str, before: State | None, after: State | None, undo: contextlib.ExitStack) -> None:
    parent, name = os.path.split(real_path)
    with opened_folder(parent, on_made=lambda made: undo.callback(os.rmdir, made)) as folder:
        found = read_state(name, MAX_FILE, folder)
        if found and _is_read_only(found, name, folder):
            raise OSError("it is read-only")
        if (found and found.data) != (before and before.data):
            raise OSError("it has changed since it was read")
        if after is None:
            os.unlink(name, dir_fd=folder)
        else:
            write_state(name, folder, after)


def _rename(old: str, new: str) -> None:
    with opened_folder(os.path.dirname(old)) as folder:
        os.rename(os.path.basename(old), os.path.basename(new), src_dir_fd=folder, dst_dir_fd=folder)


def _is_read_only(state: State, name: str, folder: int) -> bool:
    """Renaming would get round a file's mode, and so would being root."""
    return not state.is_link and not ((state.mode or 0) & 0o222 and os.access(name, os.W_OK, dir_fd=folder))


def _is_respelling(one: str, other: str) -> bool:
    """For paths that differ at most in case: whether both find a file, and their folder has only one entry for them."""
    if one == other or not (os.path.lexists(one) and os.path.lexists(other)):
        return False
    (folder, name), (other_folder, other_name) = os.path.split(one), os.path.split(other)
    with contextlib.suppress(OSError):
        return os.path.samefile(folder, other_folder) and len({name, other_name} & set(os.listdir(folder))) < 2
    return False


def _folded(path: str) -> str:
    return normalized("NFD", path).casefold()
