"""The Linux back end: namespaces and mounts, set up by bubblewrap."""

import contextlib
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import anyio

from appserver.environment.path_access import Rules, access, outermost_first, writable_link
from appserver.environment.sandbox.plan import SandboxPlan
from appserver.environment.sandbox.seccomp import socket_filter
from appserver.support import pipes
from appserver.support.mount_placeholders import placeholder
from appserver.support.process import Process, StreamName, ended

APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")

_ISOLATION = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL", "--die-with-parent")
_SYSTEM = ("/usr/bin", "/bin")
_HOLD = "cd -P /proc/self && pwd && read _"
_PIN_LINKS = os.path.join(os.path.dirname(__file__), "pin_links.py")


@dataclass(frozen=True)
class Bubblewrap:
    """One `bwrap` program, and whether it is asked for a `/proc`, which some containers cannot mount."""

    program: str
    with_proc: bool = True
    nsenter: str | None = None  # With it, commands can share a loopback. Bubblewrap cannot join a network itself.

    @property
    def name(self) -> str:
        return "bubblewrap" if self.with_proc else "bubblewrap (without /proc)"

    def remedy(self) -> str:
        with contextlib.suppress(OSError):
            if APPARMOR_SWITCH.read_text().strip() == "1":
                return (
                    "Load its AppArmor profile: `sudo apt install apparmor-profiles && sudo cp "
                    "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && sudo apparmor_parser "
                    "-r /etc/apparmor.d/bwrap-userns-restrict`. Then restart appserver."
                )
        if os.path.exists("/.dockerenv") or os.path.exists("/run/.containerenv"):
            return (
                "Let this container create user namespaces (in Docker, `--security-opt seccomp=unconfined "
                "--security-opt apparmor=unconfined`), or rely on the container and choose `danger-full-access`."
            )
        return (
            "Let this user create user namespaces (see the sysctls `user.max_user_namespaces` and "
            "`kernel.unprivileged_userns_clone`, and any AppArmor profile or container). Then restart appserver."
        )

    async def open_loopback(self, held: contextlib.ExitStack) -> Sequence[str]:
        """The words that run a program in a new, empty network. Two descriptors keep it alive, with no process."""
        if not self.nsenter:
            return ()
        said = bytearray()
        options: list[str] = []

        async def hear(_: StreamName, data: bytes) -> None:
            said.extend(data)
            if found := re.fullmatch(rb"(/proc/\d+)\n", said):
                for kind, option in (("user", "-U"), ("net", "-n")):
                    held.callback(os.close, fd := os.open(f"{found[1].decode()}/ns/{kind}", os.O_RDONLY))
                    options.append(f"{option}{os.path.realpath('/proc/self')}/fd/{fd}")
            if said.endswith(b"\n"):
                holder.close_stdin()

        argv = [self.program, "--unshare-user", "--unshare-net", "--dev-bind", "/", "/", "--", "/bin/sh", "-c", _HOLD]
        async with Process(argv, "/", {}, stdin=True, merge=True) as holder:
            await holder.run(hear)
        if not options:
            raise OSError(f"the sandbox's network cannot be made: {said.decode(errors='replace').strip()}")
        return (self.nsenter, *options, "--preserve-credentials", "--")

    @contextlib.asynccontextmanager
    async def start(
        self, plan: SandboxPlan, argv: Sequence[str], workdir: str, env: dict[str, str], **options: Any
    ) -> AsyncIterator[Process]:
        async with contextlib.AsyncExitStack() as held:
            for path in plan.reserved:
                held.enter_context(placeholder(path))
            fds = [await held.enter_async_context(_until_gone())]
            blanks = {path: held.enter_context(_holding(b"")) for path in plan.blank_files}
            fds += blanks.values()
            mounts = _mounts(plan, blanks, self.with_proc)
            flags = [*_ISOLATION, "--info-fd", str(fds[0]), *mounts, "--chdir", workdir]
            if not plan.network:
                fds.append(held.enter_context(_holding(socket_filter())))
                flags += ["--seccomp", str(fds[-1]), "--setenv", "CODEX_SANDBOX_NETWORK_DISABLED", "1"]
                flags += [] if plan.loopback else ["--unshare-net"]
            # bubblewrap itself runs outside the sandbox, so the loader's variables reach only the command.
            flags += [word for name in env if name.startswith("LD_") for word in ("--setenv", name, env[name])]
            env = {name: value for name, value in env.items() if not name.startswith("LD_")}
            if options.get("terminal"):  # Were the terminal bubblewrap's, Ctrl-C would end the whole sandbox.
                argv = [shutil.which("setsid", path=os.pathsep.join(_SYSTEM)) or "setsid", "-c", *argv]
            whole = [self.program, *flags, "--", *argv]
            if plan.fixed_links:
                whole = [os.path.realpath(sys.executable), "-I", "-S", _PIN_LINKS, *plan.fixed_links, "--", *whole]
            async with Process(
                [*plan.loopback, *whole], workdir, env, pass_fds=fds, wrapped=True, **options
            ) as process:
                yield process


@cache
def find_nsenter() -> str | None:
    return shutil.which("nsenter", path=os.pathsep.join((*_SYSTEM, "/run/current-system/sw/bin")))


def find_bwrap(rules: Rules | None = None) -> str | None:
    """Never from a folder where the project or an earlier command could have put its own, such as `.venv/bin`."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        if found := shutil.which("bwrap", path=folder):
            if folder in _SYSTEM or not rules:
                return found
            if access(rules, os.path.realpath(found)) != "write" and not writable_link(rules, found):
                return found
    return None


@contextlib.asynccontextmanager
async def _until_gone() -> AsyncIterator[int]:
    """A descriptor on which bubblewrap names the sandbox's first process, which is also its last.

    That one outlives bubblewrap by a moment, and the placeholders have to stay until then.
    """
    ours, theirs = os.pipe()
    os.set_blocking(ours, False)
    try:
        yield theirs
    finally:
        info = pipes.read_now(ours) or b""
        os.close(ours)
        os.close(theirs)
        if first := re.search(rb'"child-pid": *(\d+)', info):
            with anyio.move_on_after(1, shield=True):
                await ended(int(first[1]))


@contextlib.contextmanager
def _holding(data: bytes) -> Iterator[int]:
    """A descriptor from which these few bytes can be read."""
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    try:
        yield reading
    finally:
        os.close(reading)


def _mounts(plan: SandboxPlan, blanks: dict[str, int], with_proc: bool) -> Iterator[str]:
    """`blanks` has an empty descriptor for each of the plan's blank files."""
    rules = {path: how for path, how in plan.rules.items() if os.path.exists(path) and not os.path.islink(path)}
    rules = dict.fromkeys(plan.fixed_folders, "write") | rules  # A folder that is mounted on cannot be renamed.
    hidden = [path for path, how in rules.items() if how == "deny" and os.path.isdir(path)]
    if (root := rules.pop("/", "read")) != "deny":  # The sandbox's root is empty to begin with.
        yield from ("--bind" if root == "write" else "--ro-bind", "/", "/")
    yield from ("--dev", "/dev")
    # The server's own /proc would show every process, by numbers that mean nothing in the sandbox.
    yield from ("--proc", "/proc") if with_proc else ("--tmpfs", "/proc", "--remount-ro", "/proc")
    for path, how in outermost_first(rules).items():
        if path in blanks:
            yield from ("--ro-bind-data", str(blanks[path]), path)
        elif how == "deny":
            yield from ("--tmpfs", path) if os.path.isdir(path) else ("--ro-bind", os.devnull, path)
        else:  # A read-only path may be another sandbox's placeholder, and gone by now.
            yield from ("--bind" if how == "write" else "--ro-bind-try", path, path)
    for link, target in plan.shown_links.items():
        yield from ("--symlink", target, link)
    for path in hidden:  # Last, since a path inside one may have been given back.
        yield from ("--remount-ro", path)
