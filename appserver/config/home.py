"""Where everything is kept, and the variables that are kept there."""

import os
from pathlib import Path

from appserver.protocol.errors import RpcError


def find_home() -> Path:
    """Like the reference, it resolves links in the variable only. Hooks are trusted by path, so the two must agree."""
    given = os.environ.get("CODEX_HOME")
    return Path(os.path.realpath(os.path.expanduser(given)) if given else os.path.expanduser("~/.codex"))


def load_env_file() -> None:
    """Lay the home's `.env` over this process's environment. As in the reference, it cannot set `CODEX_*`."""
    path = find_home() / ".env"
    if not os.path.isfile(path):
        return
    from dotenv import dotenv_values

    try:
        for name, value in dotenv_values(path, encoding="utf-8-sig").items():
            if value is not None and not name.upper().startswith("CODEX_"):
                os.environ[name] = value
    except UnicodeDecodeError:
        raise RpcError(f"{path}: not UTF-8; save it as UTF-8") from None
    except ValueError as error:
        raise RpcError(f"{path}: {error}") from None
