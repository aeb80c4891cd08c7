"""Starting a command inside bubblewrap."""

import contextlib
import os
import shutil
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from appserver.config.permissions import PROTECTED, Permissions
from appserver.support.placeholders import placeholder
from appserver.support.process import Process
from appserver.tools.fence import access_rules
from appserver.tools.shell.seccomp import socket_filter

REMEDY = "Install bubblewrap (`apt install bubblewrap`; Linux only), or choose the `danger-full-access` sandbox."


def find_bwrap() -> str | None:
    """Never from a relative entry of `PATH`, where the project could supply its own."""
    path = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
    return shutil.which("bwrap", path=path) if sys.platform == "linux" else None


@contextlib.asynccontextmanager
async def launch(
    argv: Sequence[str], workdir: str, env: dict[str, str], fence: tuple[Permissions, str] | None, **options: Any
) -> AsyncIterator[Process]:
    """`fence` is the permissions and the folder that they are relative to. Raises OSError rather than run bare."""
    with contextlib.ExitStack() as held:
        if fence and fence[0].fenced:
            if not (bwrap := find_bwrap()):
                raise OSError(f"there is no sandbox to run this in. {REMEDY}")
            permissions, cwd = fence
            if permissions.policy["type"] == "workspaceWrite":
                for name in PROTECTED:
                    held.enter_context(placeholder(os.path.join(cwd, name)))
            flags = ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent"]
            if not permissions.network:
                options["pass_fds"] = [held.enter_context(socket_filter())]
                flags += ["--unshare-net", "--seccomp", str(options["pass_fds"][0])]
                env = env | {"CODEX_SANDBOX_NETWORK_DISABLED": "1"}
            # bubblewrap itself runs outside the fence, so the loader's variables reach only the command.
            for name in [name for name in env if name.startswith("LD_")]:
                flags += ["--setenv", name, env[name]]
            env = {name: value for name, value in env.items() if not name.startswith("LD_")}
            argv = [bwrap, *flags, *_mounts(permissions, cwd), "--chdir", workdir, "--", *argv]
        async with Process(argv, workdir, env, **options) as process:
            yield process


def _mounts(permissions: Permissions, cwd: str) -> Iterator[str]:
    rules = {path: how for path, how in access_rules(permissions, cwd).items() if os.path.exists(path)}
    yield from (
        "--bind" if rules.pop("/", None) == "write" else "--ro-bind",
        "/",
        "/",
        "--dev",
        "/dev",
        "--proc",
        "/proc",
    )
    hidden = [path for path, how in rules.items() if how == "deny" and os.path.isdir(path)]
    for path, how in rules.items():
        if path in hidden:
            yield from ("--tmpfs", path)
        else:
            yield from ("--bind" if how == "write" else "--ro-bind", os.devnull if how == "deny" else path, path)
    for path in hidden:  # Last, since a path inside one may have been given back.
        yield from ("--remount-ro", path)
