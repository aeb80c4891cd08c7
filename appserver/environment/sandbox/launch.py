"""Starting a command, in the sandbox if its permissions call for one. The back ends are imported on first use."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TYPE_CHECKING, Any

import anyio.to_thread

from appserver.config.permissions import Permissions
from appserver.environment.environment import Confinement
from appserver.environment.path_access import Rules, access
from appserver.environment.thread_folder import ThreadFolder
from appserver.support.process import Process

if TYPE_CHECKING:
    from appserver.environment.sandbox.self_test import SandboxBackend

# Programs that fail if they cannot write their cache: the variable that moves it, and its usual place under `~`.
# The others keep their own, since they can still read it, and offline it is all that they have.
CACHES = {
    "UV_CACHE_DIR": ".cache/uv",
    "npm_config_cache": ".npm",
    "GOCACHE": ".cache/go-build",
    "CCACHE_DIR": ".cache/ccache",
    "ZIG_GLOBAL_CACHE_DIR": ".cache/zig",
}


class ThreadSandbox:
    """What the sandboxed commands of one thread share: a loopback interface, and the thread's folder."""

    def __init__(self, folder: ThreadFolder | None = None) -> None:
        self._folder = folder
        self._loopbacks: list[tuple[Confinement, Sequence[str]]] = []  # Each with its widest user, and the way in.
        self._opening = anyio.Lock(fast_acquire=True)
        self._held = contextlib.ExitStack()
        self._warned: set[str] = set()

    @contextlib.asynccontextmanager
    async def launch(
        self, argv: Sequence[str], workdir: str, env: dict[str, str], confinement: Confinement | None, **options: Any
    ) -> AsyncIterator[Process]:
        """Raises OSError rather than run outside the sandbox."""
        if not (confinement and (confinement[0].sandboxed or confinement[0].hides)):
            async with Process(argv, workdir, env, **options) as process:
                yield process
            return
        from appserver.environment.sandbox.plan import make_plan
        from appserver.environment.sandbox.self_test import proven_backend

        permissions, cwd = confinement
        folder = self._folder if permissions.sandboxed else None
        temporary = folder.temporary() if folder else None
        own = folder.rules() if folder else None
        if permissions.denied_globs:
            plan = await anyio.to_thread.run_sync(make_plan, permissions, cwd, own, abandon_on_cancel=True)
        else:
            plan = make_plan(permissions, cwd, own)
        # A command that was let out may write anywhere, and would rule out every `bwrap` but the system's.
        backend = await proven_backend(plan.rules if permissions.sandboxed else plan.rules | {"/": "read"})
        if temporary:
            env = env | _scratch_variables(env, plan.rules, temporary)
        if folder and not plan.network:
            plan = plan._replace(loopback=await self._loopback(backend, confinement))
            if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in env):
                env = env | {"no_proxy": "*", "NO_PROXY": "*"}  # It is out of reach, and the thread's servers are not.
        async with backend.start(plan, argv, workdir, env, **options) as process:
            yield process

    async def problem(self, permissions: Permissions, cwd: str, warn: Callable[[str], None]) -> str | None:
        """Why these permissions cannot be enforced here, and the remedy. `warn` hears of each problem once."""
        if not permissions.sandboxed:
            return None
        from appserver.environment.sandbox.self_test import NoSandbox, proven_backend

        try:
            await proven_backend(dict.fromkeys(map(os.path.realpath, permissions.writable_roots(cwd)), "write"))
        except NoSandbox as error:
            problem = str(error)
            if problem not in self._warned:
                self._warned.add(problem)
                warn(f"Commands cannot be sandboxed, so each is asked about or refused: {problem}")
            return problem
        return None

    def close(self) -> None:
        self._loopbacks.clear()
        self._held.close()

    async def _loopback(self, backend: "SandboxBackend", confinement: Confinement) -> Sequence[str]:
        """A server that began in a wider sandbox could act for a command, so a narrower one gets another loopback."""
        from appserver.environment.sandbox.narrowing import exceeds

        async with self._opening:
            for position, (widest, way_in) in enumerate(self._loopbacks):
                if not exceeds(*widest, *confinement):
                    self._loopbacks[position] = confinement, way_in
                    return way_in
            way_in = await backend.open_loopback(self._held)
            self._loopbacks.append((confinement, way_in))
            return way_in


def _scratch_variables(env: dict[str, str], rules: Rules, temporary: str) -> dict[str, str]:
    """They move into the thread's folder what the command could not write where it is."""
    home = os.path.realpath(env.get("HOME", "/"))
    places = {name: os.path.realpath(env[name]) if env.get(name) else f"{home}/{CACHES[name]}" for name in CACHES}
    moved = {name: f"{temporary}/.cache/{name}" for name in CACHES if access(rules, places[name]) != "write"}
    if access(rules, os.path.realpath(env.get("TMPDIR") or "/tmp")) != "write":
        moved |= {"TMPDIR": temporary, "TMPPREFIX": f"{temporary}/zsh"}  # zsh keeps here-documents by the second.
    return moved
