"""Starting a command inside bubblewrap."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import anyio

from appserver.config.permissions import PROTECTED, Permissions
from appserver.support.placeholders import placeholder
from appserver.support.process import Process, ended
from appserver.tools.access import Rules, access, access_rules, writable_link
from appserver.tools.shell.seccomp import socket_filter

REMEDY = "Install bubblewrap (`apt install bubblewrap`; Linux only), or choose the `danger-full-access` sandbox."

_ISOLATION = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent")
_SYSTEM = ("/usr/bin", "/bin")


def find_bwrap(rules: Rules | None = None) -> str | None:
    """Never from a folder where the project or an earlier command could have put its own, such as `.venv/bin`."""
    for folder in filter(os.path.isabs, os.get_exec_path()) if sys.platform == "linux" else ():
        if found := shutil.which("bwrap", path=folder):
            exposed = rules and (access(rules, os.path.realpath(found)) == "write" or writable_link(rules, found))
            if folder in _SYSTEM or not exposed:
                return found
    return None


@contextlib.asynccontextmanager
async def launch(
    argv: Sequence[str], workdir: str, env: dict[str, str], confinement: tuple[Permissions, str] | None, **options: Any
) -> AsyncIterator[Process]:
    """`confinement` is the permissions and their folder. Raises OSError rather than run outside the sandbox."""
    if not (confinement and confinement[0].sandboxed):
        async with Process(argv, workdir, env, **options) as process:
            yield process
        return
    rules = access_rules(*confinement)
    if not (bwrap := find_bwrap(rules)):
        raise OSError(f"there is no sandbox to run this in. {REMEDY}")
    async with contextlib.AsyncExitStack() as held:
        for path in _guarded(*confinement, rules):
            held.enter_context(placeholder(path))
        fds = [await held.enter_async_context(_until_gone())]
        flags = [*_ISOLATION, "--info-fd", str(fds[0]), *_mounts(rules), "--chdir", workdir]
        if not confinement[0].network:
            fds.append(held.enter_context(socket_filter()))
            flags += ["--unshare-net", "--seccomp", str(fds[1]), "--setenv", "CODEX_SANDBOX_NETWORK_DISABLED", "1"]
        # bubblewrap itself runs outside the sandbox, so the loader's variables reach only the command.
        flags += [word for name in env if name.startswith("LD_") for word in ("--setenv", name, env[name])]
        env = {name: value for name, value in env.items() if not name.startswith("LD_")}
        if options.get("terminal"):  # Were the terminal bubblewrap's, Ctrl-C would end the whole sandbox.
            argv = [shutil.which("setsid", path=os.pathsep.join(_SYSTEM)) or "setsid", "-c", *argv]
        async with Process(
            [bwrap, *flags, "--", *argv], workdir, env, pass_fds=fds, wrapped=True, **options
        ) as process:
            yield process


@contextlib.asynccontextmanager
async def _until_gone() -> AsyncIterator[int]:
    """A descriptor on which bubblewrap names the sandbox's first process, which is also its last.

    That one outlives bubblewrap by a moment, and the placeholders have to stay until then.
    """
    with open(os.memfd_create("sandbox"), "rb", 0) as info:
        try:
            yield info.fileno()
        finally:
            if first := re.search(rb'"child-pid": *(\d+)', os.pread(info.fileno(), 4096, 0)):
                with anyio.move_on_after(1, shield=True):
                    await ended(int(first[1]))


def _guarded(permissions: Permissions, cwd: str, rules: Rules) -> Iterator[str]:
    """The paths that must stay closed to writing even if they do not exist yet. A link cannot be mounted over."""
    own = [os.path.join(os.path.realpath(cwd), name) for name in PROTECTED]
    for path in (*own, *(path for path, how in permissions.paths if how != "write")):
        real = os.path.realpath(path)
        if link := writable_link(rules, path):
            raise OSError(f"the sandbox cannot protect {path}, since a command could replace the symbolic link {link}")
        if access(rules, os.path.dirname(real)) == "write":
            yield real


def _mounts(rules: Rules) -> Iterator[str]:
    rules = {path: how for path, how in rules.items() if os.path.exists(path) and not os.path.islink(path)}
    # A folder that is mounted on cannot be renamed, which would take what is below it out from under its rule.
    above = {str(folder) for path in rules for folder in PurePath(path).parents}
    rules = {folder: "write" for folder in above if access(rules, folder) == "write"} | rules
    yield from ("--bind" if rules.pop("/", None) == "write" else "--ro-bind", "/", "/")
    yield from ("--dev", "/dev", "--proc", "/proc")
    hidden = [path for path, how in rules.items() if how == "deny" and os.path.isdir(path)]
    for path, how in sorted(rules.items(), key=lambda rule: PurePath(rule[0]).parts):
        if path in hidden:
            yield from ("--tmpfs", path)
        elif how == "deny":
            yield from ("--ro-bind", os.devnull, path)
        else:  # A read-only path may be another sandbox's placeholder, and gone by now.
            yield from ("--bind" if how == "write" else "--ro-bind-try", path, path)
    for path in hidden:  # Last, since a path inside one may have been given back.
        yield from ("--remount-ro", path)
