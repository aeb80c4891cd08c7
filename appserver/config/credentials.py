"""The API key in `auth.json`."""

from pathlib import Path

from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.support.files import read_text, replacing
from appserver.support.jsons import dumps, loads


def stored_key(home: Path) -> str | None:
    path = home / "auth.json"
    try:
        key = loads(read_text(path).encode()).get("OPENAI_API_KEY")
    except FileNotFoundError:
        return None
    except (OSError, ValueError, AttributeError):
        raise RpcError(f"{path} is not a readable JSON object; log in again to replace it", INTERNAL_ERROR) from None
    return key if isinstance(key, str) and key else None


def store_key(home: Path, key: str) -> None:
    if not (key := key.strip()):
        raise RpcError("the API key must not be empty")
    with replacing(home / "auth.json", mode=0o600) as file:
        file.write(dumps({"auth_mode": "apikey", "OPENAI_API_KEY": key}))


def forget_key(home: Path) -> None:
    (home / "auth.json").unlink(missing_ok=True)
