"""The system's limits on this process."""

import contextlib
import resource

OPEN_FILES = 10_240  # The most that every macOS grants. Commands inherit it, and some are slow under a far higher one.


def raise_open_file_limit() -> None:
    """Each loaded thread holds two files open, and macOS starts a program with room for 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
