"""Starting a command, in the sandbox if its permissions call for one. The back ends are imported on first use."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

import anyio.to_thread

from appserver.config.permissions import Permissions
from appserver.environment.access import access_rules
from appserver.support.process import Process

_SOCKET_ADVICE = (
    "With the network closed, the sandbox opens no Unix sockets, which Python's `forkserver` start method and "
    '`multiprocessing.Manager` need. Call `multiprocessing.set_start_method("spawn")`, or run this outside the sandbox.'
)

_warned: set[str] = set()


@contextlib.asynccontextmanager
async def launch(
    argv: Sequence[str], workdir: str, env: dict[str, str], confinement: tuple[Permissions, str] | None, **options: Any
) -> AsyncIterator[Process]:
    """`confinement` is the permissions and their folder. Raises OSError rather than run outside the sandbox."""
    if not (confinement and (confinement[0].sandboxed or confinement[0].hides)):
        async with Process(argv, workdir, env, **options) as process:
            yield process
        return
    from appserver.environment.sandbox.plan import make_plan
    from appserver.environment.sandbox.self_test import proven_backend

    permissions, cwd = confinement
    if permissions.denied_globs:
        plan = await anyio.to_thread.run_sync(make_plan, permissions, cwd, abandon_on_cancel=True)
    else:
        plan = make_plan(permissions, cwd)
    # A command that was let out may write anywhere, and would rule out every `bwrap` but the system's.
    backend = await proven_backend(plan.rules if permissions.sandboxed else plan.rules | {"/": "read"})
    async with backend.start(plan, argv, workdir, env, **options) as process:
        yield process


async def sandbox_problem(permissions: Permissions, cwd: str, warn: Callable[[str], None]) -> str | None:
    """Why these permissions cannot be enforced here, and the remedy. `warn` hears of each problem once a process."""
    if not permissions.sandboxed:
        return None
    from appserver.environment.sandbox.self_test import NoSandbox, proven_backend

    try:
        await proven_backend(access_rules(permissions, cwd))
    except NoSandbox as error:
        problem = str(error)
        if problem not in _warned:
            _warned.add(problem)
            warn(f"Commands cannot be sandboxed, so each is asked about or refused: {problem}")
        return problem
    return None


def failure_advice(permissions: Permissions, output: str) -> str | None:
    """The remedy for a sandboxed command whose own error does not point at the sandbox."""
    if not permissions.network and "/multiprocessing/" in output and "[Errno 1] Operation not permitted" in output:
        return _SOCKET_ADVICE
    return None
