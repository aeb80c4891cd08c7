"""Copying messages into a host's transcript, each exactly once."""

import contextlib
import copy
import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from appserver.client.transcript import Transcript, compact
from appserver.support.files import append_line, make_folder, private, replacing
from appserver.support.jsons import Json


def mirror_transcript(
    path: str | os.PathLike[str],
    messages: Iterable[Mapping[str, Any]],
    scope: str,
    before_write: Callable[[Json], Mapping[str, Any] | None] | None = None,
) -> int:
    """Append the messages that the file does not hold yet, and return how many that was.

    `scope` names the thread, never one turn. `before_write` returns the message to store, or None to block it.
    """
    path = Path(os.path.realpath(path))
    # The hook runs before the lock is taken: it may be slow, and may block all that would have made the file.
    seen = path.read_bytes() if path.exists() else b""
    transcript = Transcript(seen, path)
    fresh: dict[str, Json] = {}
    for message in messages:
        key = _key(message, scope)
        if key not in transcript.keys and key not in fresh:
            stored = before_write(copy.deepcopy(dict(message))) if before_write else message
            if stored is not None:
                fresh[key] = {**stored, "idempotencyKey": key}
    outdated = bool(seen) and transcript.mended
    if not fresh and not outdated:
        return 0
    json.dumps(fresh, allow_nan=False)  # What is not JSON fails here, before there is a file.

    with _locked(path):
        if (current := path.read_bytes()) != seen:
            transcript = Transcript(current, path)
        added = [transcript.add(message) for key, message in fresh.items() if key not in transcript.keys]
        if transcript.mended:
            with replacing(path) as file:
                file.writelines(line + b"\n" for line in transcript.lines)
        elif added:
            append_line(path, b"\n".join(added))
    return len(added)


def _key(message: Mapping[str, Any], scope: str) -> str:
    if not isinstance(role := message.get("role"), str):
        raise ValueError(f"a message needs a role, and this one has only {list(message)}")
    if message.get("identity") not in (None, ""):
        return f"{scope}:{message['identity']}"
    digest = hashlib.sha256(compact({"role": role, "content": message.get("content")}))
    return f"{scope}:{role}:{digest.hexdigest()[:16]}"


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Lock the transcript itself, so that no lock file is left in the host's folder."""
    make_folder(path.parent)
    while True:
        with open(path, "ab", opener=private) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # The last holder may have replaced it.
                yield
                return
