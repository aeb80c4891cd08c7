"""The former names of what is now in `tools/sandbox`."""

from appserver.tools.sandbox.bubblewrap import find_bwrap
from appserver.tools.sandbox.launch import launch

__all__ = ["REMEDY", "find_bwrap", "launch"]

REMEDY = "Install bubblewrap (`apt install bubblewrap`; Linux only), or choose the `danger-full-access` sandbox."
