"""A real server with a scripted model, for the tests of a client. The manual is docs/testing.md.

PYTEST_DONT_REWRITE, which spares a warning to a test module that imports this before it names it as a plugin.
"""

from appserver.testing.rig import RawClient, Refused, Rig
from appserver.testing.transcripts import normalised

__all__ = ["RawClient", "Refused", "Rig", "normalised"]

pytest_plugins = ["appserver.testing.fixtures"]  # Only pytest follows this, so the rest works without it.
