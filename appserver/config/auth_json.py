"""The OpenAI API key: in `auth.json`, or else in the environment."""

from pathlib import Path

from appserver.config.caller import Caller
from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.support.jsons import dumps, loads
from appserver.support.private_files import read_text, replacing

MAX_KEY = 16 << 10  # More than servers take in a header.


_unsaved_keys: dict[Path, str] = {}  # By home. Under `cli_auth_credentials_store = "ephemeral"`, no file may hold one.


def stored_key(home: Path) -> str | None:
    if home in _unsaved_keys:
        return _unsaved_keys[home]
    path = home / "auth.json"
    try:
        key = loads(read_text(path).encode()).get("OPENAI_API_KEY")
    except FileNotFoundError:
        return None
    except (OSError, ValueError, AttributeError):
        raise RpcError(f"{path} is not a readable JSON object; log in again to replace it", INTERNAL_ERROR) from None
    return key.strip() if isinstance(key, str) and key.strip() else None


def key_in_environment(caller: Caller) -> str | None:
    return caller.variable("OPENAI_API_KEY") or None


def refuse_if_forbidden(forced_login_method: str | None) -> None:
    if forced_login_method == "chatgpt":
        raise RpcError('API key login is disabled by `forced_login_method = "chatgpt"`')


def store_key(home: Path, key: str, where: str = "file") -> None:
    """`where` is the value of `cli_auth_credentials_store`."""
    if where == "keyring":
        raise RpcError(
            'the key cannot be kept in a keyring; set `cli_auth_credentials_store = "file"`, or OPENAI_API_KEY'
        )
    if len(key) > MAX_KEY:
        raise RpcError(f"the API key is over {MAX_KEY} characters long")
    if not (key := key.strip()):
        raise RpcError("the API key must not be empty")
    if not (key.isascii() and key.isprintable()):
        raise RpcError("the API key must be one line of printable ASCII")
    if where == "ephemeral":
        _unsaved_keys[home] = key
        return
    _unsaved_keys.pop(home, None)
    with replacing(home / "auth.json", mode=0o600) as file:
        file.write(dumps({"auth_mode": "apikey", "OPENAI_API_KEY": key}))


def forget_key(home: Path) -> None:
    if not _unsaved_keys.pop(home, None):
        (home / "auth.json").unlink(missing_ok=True)
