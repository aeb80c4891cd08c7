"""Opening the store that the configuration chooses."""

import contextlib
from collections.abc import AsyncIterator

from appserver.config.layers import ConfigSource
from appserver.store.files.store import FileStore
from appserver.store.store import Store


@contextlib.asynccontextmanager
async def open_store(source: ConfigSource) -> AsyncIterator[Store]:
    yield FileStore(source.home)
