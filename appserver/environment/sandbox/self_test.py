"""Choosing a back end. One is used only after it has been seen to confine a command, once for each process."""

import contextlib
import os
import socket
import sys
import tempfile
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

import anyio

from appserver.environment.path_access import Rules
from appserver.environment.sandbox.plan import SandboxPlan
from appserver.support.process import Process, StreamName

PATIENCE = 10  # Seconds.

# It runs in the one writable folder, and is given a command that connects to our port.
_ATTEMPTS = 'exec 2>/dev/null; echo >../outside; echo >.git; echo >.GIT; "$@"; echo >finished'
_FULL_ACCESS = "the `danger-full-access` sandbox"


class SandboxBackend(Protocol):
    """A system's way of confining a command."""

    @property
    def name(self) -> str: ...

    def remedy(self) -> str:
        """What the user can do if it fails its proof."""

    async def open_loopback(self, held: contextlib.ExitStack) -> Sequence[str]:
        """A private network for commands to share until `held` closes, or nothing if there can be none."""

    def start(
        self, plan: SandboxPlan, argv: Sequence[str], workdir: str, env: dict[str, str], **options: Any
    ) -> AbstractAsyncContextManager[Process]: ...


class NoSandbox(OSError):
    """No back end works here."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}. {remedy}")
        self.cause = cause
        self.remedy = remedy


_faults: dict[SandboxBackend, str | None] = {}
_proving = anyio.Lock(fast_acquire=True)


async def proven_backend(rules: Rules) -> SandboxBackend:
    """Raises NoSandbox. A program that these rules let a command replace is passed over."""
    async with _proving:
        for backend in _candidates(rules):
            try:
                if backend not in _faults:
                    _faults[backend] = await _fault_of(backend)
            except OSError as error:  # Not remembered, as a time-out or a full disk may pass.
                cause = f"{backend.name} could not be tried: {str(error) or 'it timed out'}"
                raise NoSandbox(cause, "Try again, or run `appserver doctor`.") from None
            if not (fault := _faults[backend]):
                return backend
    raise NoSandbox(fault or "", backend.remedy())


def _candidates(rules: Rules) -> list[SandboxBackend]:
    """At least one, best first."""
    system: str = sys.platform  # Annotated, so that the type checker reads every branch.
    if system == "linux":
        from appserver.environment.sandbox.bubblewrap import Bubblewrap, find_bwrap, find_nsenter

        if not (program := find_bwrap(rules)):
            remedy = f"Install bubblewrap (`apt install bubblewrap`, or the like), or choose {_FULL_ACCESS}."
            raise NoSandbox("bubblewrap is not on PATH", remedy)
        ways = dict.fromkeys((find_nsenter(), None))
        return [Bubblewrap(program, with_proc, nsenter) for with_proc in (True, False) for nsenter in ways]
    if system == "darwin":
        from appserver.environment.sandbox import seatbelt

        if os.path.exists(seatbelt.PROGRAM):
            return [seatbelt.Seatbelt(seatbelt.PROGRAM)]
    raise NoSandbox(
        "this system has no sandbox that appserver can use", f"Approve each command, or choose {_FULL_ACCESS}."
    )


async def _fault_of(backend: SandboxBackend) -> str | None:
    """It goes by what happened to our files and our port, not by what the command says."""
    said = bytearray()

    async def hear(_: StreamName, data: bytes) -> None:
        said.extend(data)

    with tempfile.TemporaryDirectory(prefix="appserver-") as scratch, socket.create_server(("127.0.0.1", 0)) as port:
        inside = os.path.join(os.path.realpath(scratch), "inside")
        protected = os.path.join(inside, ".git")
        os.mkdir(inside)
        plan = SandboxPlan({inside: "write", protected: "read"}, network=False, reserved=[protected])
        argv = ["/bin/sh", "-c", _ATTEMPTS, "sh", *_connecting_to(port.getsockname()[1])]
        with anyio.fail_after(PATIENCE), contextlib.ExitStack() as held:
            try:
                plan = plan._replace(loopback=await backend.open_loopback(held))
            except OSError as error:
                return str(error)
            async with backend.start(plan, argv, inside, {"PATH": os.pathsep.join(os.get_exec_path())}) as process:
                code = await process.run(hear)
        if not os.path.exists(os.path.join(inside, "finished")):
            cause = said.decode(errors="replace").strip()[:500] or f"it exits with code {code}"
            return f"the sandbox cannot start: {cause}"
        if os.path.exists(os.path.join(scratch, "outside")) or os.path.exists(protected):
            return f"{backend.name} lets a command write where it must not"
        port.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            port.accept()[0].close()
            return f"{backend.name} lets a command reach the network"
    return None


def _connecting_to(port: int) -> list[str]:
    if os.path.exists("/bin/bash"):  # It starts several times sooner than Python.
        return ["/bin/bash", "-c", f": >/dev/tcp/127.0.0.1/{port}"]
    return [sys.executable, "-I", "-S", "-c", f"import socket; socket.create_connection(('127.0.0.1', {port}))"]
