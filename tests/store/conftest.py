import contextlib

import pytest

from appserver.store.files.store import FileStore
from appserver.store.postgres.store import open_postgres


@pytest.fixture(params=["files", "postgres"])
async def stores(request, tmp_path, postgres):
    """Two servers' handles on one empty store."""
    if request.param == "files":
        yield FileStore(tmp_path), FileStore(tmp_path)
        return
    url = postgres.emptied()
    async with contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(open_postgres(url, 15)) for _ in range(2)]
