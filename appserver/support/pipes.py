"""Reading and writing non-blocking descriptors on the event loop, with no thread hop."""

import errno
import os

import anyio
import anyio.lowlevel

CHUNK = 64 << 10


def read_now(fd: int) -> bytes | None:
    """What is waiting: None for nothing yet, and no bytes at the end."""
    try:
        return os.read(fd, CHUNK)
    except BlockingIOError:
        return None
    except OSError as error:
        if error.errno in (errno.EIO, errno.ECONNRESET):  # How a terminal and a socket say that the other end is gone.
            return b""
        raise


async def read(fd: int) -> bytes:
    await anyio.lowlevel.checkpoint()  # A source that never runs dry must not starve the other tasks.
    while (data := read_now(fd)) is None:
        await anyio.wait_readable(fd)
    return data


async def write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            await anyio.wait_writable(fd)
