"""What a server and an executor say to each other.

The wire is that of `codex exec-server`: JSON-RPC, with paths as `file://` URIs and bytes in base64. Between our own
two programs, the methods under `appserver/` carry the calls of `Environment` and `Snapshots` whole.
"""

import base64
import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

from appserver.config.permissions import Permissions
from appserver.environment.environment import Confinement
from appserver.rollout.format.stored_permissions import load_permissions, store_permissions
from appserver.support.jsons import Json
from appserver.support.text import legible

OURS = "appserver/"
VERSION = 1  # Of those methods. Two programs that differ in it keep to the reference's wire.

NOT_FOUND = -32004
STILL_ATTACHED = -32010  # The session's last connection is open.
HALF_DONE = -32050  # A restore failed, and so did putting its files back.

KEPT = 8 << 20  # Of each process's output. Our executor holds a process up rather than drop what we have not heard.
MAX_UNPACKED = 128 << 20
MAX_URI = 16 << 10  # Room for the longest path, with each byte escaped.
CHUNK_WEIGHT = 100  # What a piece of output costs beyond its bytes.


class Hello(NamedTuple):
    """What our server adds to `initialize`."""

    version: int
    link: str  # Names the server's end. A link that is redialled has the same name.
    first: bool  # It has not connected before, so it takes the place of any other link of its thread.
    environment_id: str
    thread_id: str | None  # None for a short visit.
    durable: bool


class Welcome(NamedTuple):
    """What our executor adds to its answer."""

    variables: dict[str, str]
    shells: dict[str, str]
    patch_program: tuple[str, str]
    now_ms: int


def to_uri(path: str) -> str:
    return "file://" + quote_from_bytes(os.fsencode(path))


def from_uri(uri: object) -> str:
    """Raises ValueError."""
    if not (isinstance(uri, str) and uri.startswith("file:///")) or b"\0" in (path := unquote_to_bytes(uri[7:])):
        raise ValueError("a path must be a file:/// URI")
    if len(uri) > MAX_URI:
        raise ValueError("a path is too long")
    return os.path.normpath("/" + os.fsdecode(path).lstrip("/"))


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes:
    """Raises ValueError or TypeError."""
    return base64.b64decode(text, validate=True)


def pack(value: object) -> Json:
    """Plain data as JSON, with what JSON lacks: bytes, names that are not UTF-8, and keys that are not text.

    Bytes that occur twice, as those of a file do, are sent once. Named tuples and dataclasses lose their types,
    which the receiver gives back as it validates them.
    """
    blobs: dict[bytes, int] = {}

    def packed(part: Any) -> object:
        if isinstance(part, bytes):
            return {"$bytes": blobs.setdefault(part, len(blobs))}
        if isinstance(part, str):
            return part if _is_text(part) else {"$name": packed(os.fsencode(part))}
        if isinstance(part, list | tuple):
            return list(map(packed, part))
        if dataclasses.is_dataclass(part):
            return packed(vars(part))
        if not isinstance(part, Mapping):
            return part
        if all(isinstance(key, str) and _is_text(key) and not key.startswith("$") for key in part):
            return {key: packed(member) for key, member in part.items()}
        return {"$pairs": packed(list(part.items()))}

    return {"value": packed(value), "blobs": list(map(to_base64, blobs))}


def unpack(message: Any) -> Any:
    """Raises ValueError."""
    room = MAX_UNPACKED

    def unpacked(part: Any) -> Any:
        nonlocal room
        if isinstance(part, list):
            return list(map(unpacked, part))
        if not isinstance(part, dict):
            return part
        if "$bytes" in part:
            if (room := room - len(blob := blobs[part["$bytes"]])) < 0:  # Each mention may become a copy.
                raise ValueError("it is too large")
            return blob
        if "$name" in part:
            return os.fsdecode(unpacked(part["$name"]))
        if "$pairs" in part:
            return {tuple(key) if isinstance(key, list) else key: member for key, member in unpacked(part["$pairs"])}
        return {key: unpacked(member) for key, member in part.items()}

    try:
        blobs = list(map(from_base64, message["blobs"]))
        return unpacked(message["value"])
    except (LookupError, TypeError, RecursionError):
        raise ValueError("it is not packed data") from None


def to_sandbox(confinement: Confinement) -> Json:
    """The `sandbox` of a request, which is a permission profile with URIs for paths."""
    permissions, cwd = confinement
    if not permissions.sandboxed:  # It may do anything but reach what is hidden.
        paths = (("/", "write"), *permissions.paths)
        permissions = dataclasses.replace(permissions, policy={"type": "readOnly", "networkAccess": True}, paths=paths)
    return {
        "permissions": _with_paths(store_permissions(permissions, cwd)["permission_profile"], to_uri),
        "cwd": to_uri(cwd),
        "workspaceRoots": list(map(to_uri, permissions.workspace(cwd))),
        "windowsSandboxLevel": "disabled",
    }


def from_sandbox(sandbox: Json) -> Confinement:
    """Raises ValueError for a restriction that we cannot enforce."""
    cwd = from_uri(sandbox.get("cwd") or "file:///")
    permissions: Permissions = load_permissions(
        {
            "permission_profile": _with_paths(sandbox["permissions"], from_uri),
            "cwd": cwd,
            "runtime_workspace_roots": list(map(from_uri, sandbox.get("workspaceRoots") or ())),
        }
    )
    if permissions.unenforceable:
        raise ValueError(f"this executor cannot enforce {permissions.unenforceable}")
    return permissions, cwd


def _with_paths(profile: Any, convert: Callable[[str], str]) -> Any:
    if isinstance(profile, list):
        return [_with_paths(part, convert) for part in profile]
    if not isinstance(profile, dict):
        return profile
    if profile.get("type") == "path":
        return profile | {"path": convert(profile["path"])}
    return {key: _with_paths(part, convert) for key, part in profile.items()}


def _is_text(text: str) -> bool:
    return text.isascii() or legible(text) == text
