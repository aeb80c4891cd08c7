"""The pytest plugin."""

import sys
from collections.abc import Iterator

import pytest

from appserver.testing.rig import Rig


@pytest.fixture
def appserver() -> Iterator[Rig]:
    """A scratch home and workspace, whose servers play the replies given to `script`."""
    with Rig() as rig:
        yield rig
        sys.stderr.write(rig.stderr)  # pytest shows it if the test has failed.
