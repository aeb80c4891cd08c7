"""Task groups that are no business of their callers."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

import anyio
from anyio.abc import TaskGroup

T = TypeVar("T")
R = TypeVar("R")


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
