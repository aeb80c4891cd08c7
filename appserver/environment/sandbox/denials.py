"""Guessing from a failed command's output that the sandbox stopped it, since a sandbox does not say what it stops."""

import re

from appserver.config.permissions import Permissions
from appserver.config.protected_paths import PROTECTED
from appserver.protocol.items import CommandExecution

_DENIAL = (
    "permission denied|not permitted|read-only file system|network is unreachable|could not resolve|name resolution"
)
_SOCKET_ADVICE = (
    "With the network closed, the sandbox opens no Unix sockets, which Python's `forkserver` start method and "
    '`multiprocessing.Manager` need. Call `multiprocessing.set_start_method("spawn")`, or run this outside the sandbox.'
)
_LAST_WORDS = 16_000  # Characters. A command gives its reason for failing near its end.
_NOT_WRITABLE = (
    r"(?i)read-only file system|\bEROFS\b|'\.' already exists and is not an empty"
    rf"|({'|'.join(map(re.escape, PROTECTED))})\b.{{0,40}}busy"
)
_NO_NETWORK = (
    r"(?i)could not resolve host|name resolution|network is unreachable|EAI_AGAIN|\bENOTFOUND|dns error"
    r"|connection refused|ECONNREFUSED|(couldn't|could not) connect to server"
)


def looks_denied(item: CommandExecution) -> bool:
    """Whether it is worth offering to run it again outside the sandbox."""
    return (item["exitCode"] or 0) > 0 and bool(re.search(_DENIAL, (item["aggregatedOutput"] or "").lower()))


def failure_advice(permissions: Permissions, output: str, way_out: str | None) -> str | None:
    """For a sandboxed command that failed, with an error that does not point at the sandbox."""
    if not permissions.network and "/multiprocessing/" in output and "[Errno 1] Operation not permitted" in output:
        return _SOCKET_ADVICE
    if re.search(_NOT_WRITABLE, last := output[-_LAST_WORDS:]):
        cause = "The sandbox does not let that be written."
    elif not permissions.network and re.search(_NO_NETWORK, last):
        cause = "The sandbox has no network, and does not reach servers that were started outside it."
    else:
        return None
    return f"{cause} If that is what this needs, {way_out or 'tell the user'}."
