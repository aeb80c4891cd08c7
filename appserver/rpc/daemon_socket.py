"""Handing a request and open files to the home's daemon, over a Unix socket. It is imported before all else."""

import os
import socket
import sys

# In the home. The first is for a command line, and the second for a connection to the core.
COMMANDS = "appserver/daemon/commands.sock"
CORE = "appserver/daemon/core.sock"
# The daemon declines by hanging up. After `TAKEN` the caller may send numbers of signals, and gets an exit status.
TAKEN = b"Y"
ANSWER_SECONDS = 5
_MAX_REQUEST = 16 << 20


def send(path: str, request: bytes, files: list[int]) -> socket.socket | None:
    """None if no daemon listens there. The request must arrive whole before the daemon does anything."""
    door = socket.socket(socket.AF_UNIX)
    door.settimeout(ANSWER_SECONDS)
    try:
        door.connect(path)
        socket.send_fds(door, [len(request).to_bytes(4)], files)
        door.sendall(request)
    except OSError:
        door.close()
        return None
    return door


def is_taken(door: socket.socket) -> bool:
    """Wait for the daemon's answer. If it is not taken the door is closed, so that a late daemon cannot take it."""
    try:
        try:
            answer = door.recv(1)
        except TimeoutError:
            door.shutdown(socket.SHUT_RD)
            answer = door.recv(1)  # It may have come just now.
    except OSError:
        answer = b""
    if answer == TAKEN:
        door.settimeout(None)
    else:
        door.close()
    return answer == TAKEN


def receive(door: socket.socket) -> tuple[bytes, list[int]]:
    """It blocks. Raises OSError."""
    header, files, _, _ = socket.recv_fds(door, 4, 3)
    try:
        for file in files:
            os.set_inheritable(file, False)
        size = int.from_bytes(header)
        with door.makefile("rb", buffering=0) as stream:
            request = b""
            while len(request) < size <= _MAX_REQUEST and (more := stream.read(size - len(request))):
                request += more
        if not size or len(request) < size:
            raise OSError("the request was cut off")
    except OSError:
        for file in files:
            os.close(file)
        raise
    return request, files


def installation() -> tuple[str, str, int]:
    """Tells one version from another. An upgrade in place writes this file again."""
    return sys.prefix, __file__, os.stat(__file__).st_mtime_ns
