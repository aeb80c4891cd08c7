"""A task group that is no business of its caller's."""

import contextlib
from collections.abc import AsyncIterator

import anyio
from anyio.abc import TaskGroup


@contextlib.asynccontextmanager
async def hidden_task_group() -> AsyncIterator[TaskGroup]:
    """A lone exception comes out as it was raised, not wrapped in a group."""
    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
        return
    except BaseExceptionGroup as group:
        error = group.exceptions[0] if len(group.exceptions) == 1 else group
    raise error  # Outside the `except`, so that the group does not become its context.
