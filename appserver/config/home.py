"""Where everything is kept."""

import os
from pathlib import Path


def find_home() -> Path:
    """Like the reference, it resolves links in the variable only. Hooks are trusted by path, so the two must agree."""
    given = os.environ.get("CODEX_HOME")
    return Path(os.path.realpath(os.path.expanduser(given)) if given else os.path.expanduser("~/.codex"))
