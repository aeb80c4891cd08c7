"""Whether the process at the other end of a Unix socket may do all that this one may, so gains nothing through it."""

import os
import socket
import struct
import sys

_STATUS = ("Uid", "Gid", "Groups", "CapEff", "CapBnd", "NoNewPrivs", "Seccomp", "Seccomp_filters")
_NAMESPACES = ("mnt", "net", "pid", "user", "ipc", "uts")
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2  # From macOS's <sys/un.h>.


def is_confined_alike(peer: socket.socket) -> bool:
    """False too where that cannot be told."""
    try:
        return _on_a_mac(peer) if sys.platform == "darwin" else _on_linux(peer)
    except (OSError, AttributeError):
        return False


def can_be_told() -> bool:
    """Whether a caller that is confined just as this process is would be let in."""
    near, far = socket.socketpair()
    with near, far:
        return is_confined_alike(near)


def _on_linux(peer: socket.socket) -> bool:
    pid, uid, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    own = _confinement("self")
    # With no new privileges, a process may have been given Landlock rules, which nothing shows.
    return uid == os.geteuid() and own["NoNewPrivs"] == "0" and _confinement(str(pid)) == own


def _confinement(pid: str) -> dict[str, object]:
    with open(f"/proc/{pid}/status", errors="replace") as status:
        fields = (line.partition(":") for line in status)
        found: dict[str, object] = {name: value.strip() for name, _, value in fields if name in _STATUS}
    found |= {name: os.readlink(f"/proc/{pid}/ns/{name}") for name in _NAMESPACES}
    with open(f"/proc/{pid}/limits") as limits:  # Every server raises its own limit on open files.
        found["limits"] = [line for line in limits if not line.startswith("Max open files")]
    root = os.stat(f"/proc/{pid}/root")
    found["root"] = root.st_dev, root.st_ino
    try:
        with open(f"/proc/{pid}/attr/current", "rb") as label:  # Of AppArmor or SELinux.
            found["label"] = label.read()
    except OSError as error:
        found["label"] = error.errno
    return found


def _on_a_mac(peer: socket.socket) -> bool:
    import ctypes

    system, uid, gid = ctypes.CDLL(None), ctypes.c_uint(), ctypes.c_uint()
    if system.getpeereid(peer.fileno(), ctypes.byref(uid), ctypes.byref(gid)) or uid.value != os.geteuid():
        return False
    return bool(system.sandbox_check(peer.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID), None, 0) == 0)
