"""Where everything is kept, and the variables that are kept there."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from appserver.protocol.errors import RpcError

_ESCAPED_DOLLAR = "\udc24"  # Half a surrogate pair, which no decoded text holds.


def find_home() -> Path:
    """Like the reference, it resolves links in the variable only. Hooks are trusted by path, so the two must agree."""
    given = os.environ.get("CODEX_HOME")
    return Path(os.path.realpath(os.path.expanduser(given)) if given else os.path.expanduser("~/.codex"))


def with_env_file(home: Path, given: Mapping[str, str]) -> dict[str, str]:
    """These variables, with the home's `.env` laid over them. As in the reference, it cannot set `CODEX_*`."""
    path, variables = home / ".env", dict(given)
    if not os.path.isfile(path):
        return variables
    from dotenv.parser import parse_stream

    from appserver.config.text_files import read_prose
    from appserver.support.log import log

    try:
        for entry in parse_stream(io.StringIO(_with_dollars_marked(read_prose(path)))):
            if entry.error:
                log("warning", "a line is not NAME=value, and is skipped", file=str(path), line=entry.original.line)
            elif entry.key and entry.value is not None and not entry.key.upper().startswith("CODEX_"):
                single_quoted = entry.original.string.partition("=")[2].lstrip().startswith("'")
                value = entry.value if single_quoted else _expanded(entry.value, variables)
                variables[entry.key] = value.replace(_ESCAPED_DOLLAR, "\\$" if single_quoted else "$")
    except (OSError, ValueError) as error:
        raise RpcError(f"{path}: {error}") from None
    return variables


def _with_dollars_marked(text: str) -> str:
    """Once the library has undone its own escapes, an escaped dollar looks like one after an escaped backslash."""
    return re.sub(r"\\.", lambda escape: _ESCAPED_DOLLAR if escape[0] == "\\$" else escape[0], text)


def _expanded(value: str, variables: Mapping[str, str]) -> str:
    """The library would leave `$NAME` alone, and so ruin a line such as `PATH=$HOME/bin:$PATH`."""
    return re.sub(r"\$(?:\{(\w+)\}|([A-Za-z_]\w*))", lambda found: variables.get(found[1] or found[2], ""), value)
