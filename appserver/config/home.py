"""Where everything is kept."""

import os
from pathlib import Path


def find_home() -> Path:
    return Path(os.path.abspath(os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex")))
