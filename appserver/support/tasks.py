"""Task groups that are no business of their callers, and work that must stay off the event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar, TypeVarTuple

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

T = TypeVar("T")
R = TypeVar("R")
Arguments = TypeVarTuple("Arguments")

_urgent = ThreadPoolExecutor(40, "urgent")


@contextlib.asynccontextmanager
async def task_group(made: TaskGroup | None = None) -> AsyncIterator[TaskGroup]:
    """The first exception comes out as it was raised, not wrapped in a group."""
    try:
        async with made or anyio.create_task_group() as tasks:
            yield tasks
        return
    except BaseExceptionGroup as group:
        error = group.exceptions[0]
    raise error  # Outside the `except`, so that the group does not become its context.


async def gather(work: Callable[[T], Awaitable[R]], subjects: Iterable[T]) -> list[R]:
    """Work on all of the subjects at once. The results are in their order."""
    results: dict[int, R] = {}

    async def run(position: int, subject: T) -> None:
        results[position] = await work(subject)

    async with task_group() as tasks:
        for entry in enumerate(subjects):
            tasks.start_soon(run, *entry)
    return [results[position] for position in sorted(results)]


async def in_worker(work: Callable[[*Arguments], R], *arguments: *Arguments, urgent: bool = False) -> R:
    """Call a function that blocks. A caller that is cancelled does not wait for it, so nor does a shutdown.

    Urgent work, such as the sync that a turn waits for, has workers of its own, which slow requests cannot use up.
    """
    if urgent:
        return await asyncio.get_running_loop().run_in_executor(_urgent, copy_context().run, work, *arguments)
    return await anyio.to_thread.run_sync(work, *arguments, abandon_on_cancel=True)
