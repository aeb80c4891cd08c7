"""A system-call filter for sandboxes without network.

A network namespace does not close sockets in the file system, and one of those (Docker's, or our own) is a way out.
So only the families that the namespace confines may be opened, and only pairs that cannot be sent elsewhere.
"""

import errno
import itertools
import os
import socket
import struct
from functools import cache

# For each machine: its AUDIT_ARCH value, and its numbers for socket(2) and socketpair(2).
_MACHINES = {"x86_64": (0xC000003E, 41, 53), "aarch64": (0xC00000B7, 198, 199), "riscv64": (0xC00000F3, 198, 199)}
_IO_URING_SETUP = 425  # A ring can open sockets without the system call.
_X32 = 0x40000000

_LOAD = 0x20
_AND = 0x54
_IF_EQUAL = 0x15
_IF_AT_LEAST = 0x35
_RETURN = 0x06
_NUMBER, _ARCH, _FAMILY, _TYPE = 0, 4, 16, 24  # Offsets in `struct seccomp_data`.
_WITHOUT_FLAGS = 0xF
_ALLOW = 0x7FFF0000
_REFUSE = 0x00050000 | errno.EPERM


@cache
def socket_filter() -> bytes:
    """The program, as bubblewrap reads it."""
    if (machine := os.uname().machine) not in _MACHINES:
        raise OSError(f"the sandbox cannot close the network on {machine}")
    arch, socket_call, pair_call = _MACHINES[machine]
    # Each step is an operation, its operand, and the label to go to if a test holds and if it does not.
    blocks: dict[str, list[tuple[int, int, str | None, str | None]]] = {
        "start": [
            (_LOAD, _ARCH, None, None),
            (_IF_EQUAL, arch, None, "refuse"),
            (_LOAD, _NUMBER, None, None),
            (_IF_AT_LEAST, _X32, "refuse", None),
            (_IF_EQUAL, _IO_URING_SETUP, "refuse", None),
            (_IF_EQUAL, socket_call, "socket", None),
            (_IF_EQUAL, pair_call, "pair", "allow"),
        ],
        "socket": [
            (_LOAD, _FAMILY, None, None),
            (_IF_EQUAL, socket.AF_INET, "allow", None),
            (_IF_EQUAL, socket.AF_INET6, "allow", None),
            (_IF_EQUAL, socket.AF_NETLINK, "allow", "refuse"),
        ],
        "pair": [
            (_LOAD, _TYPE, None, None),
            (_AND, _WITHOUT_FLAGS, None, None),
            (_IF_EQUAL, socket.SOCK_STREAM, "allow", None),
            (_IF_EQUAL, socket.SOCK_SEQPACKET, "allow", "refuse"),
        ],
        "refuse": [(_RETURN, _REFUSE, None, None)],
        "allow": [(_RETURN, _ALLOW, None, None)],
    }
    steps = [step for block in blocks.values() for step in block]
    starts = dict(zip(blocks, itertools.accumulate(map(len, blocks.values()), initial=0), strict=False))
    program = b""
    for position, (operation, operand, *targets) in enumerate(steps):
        jumps = (starts[target] - position - 1 if target else 0 for target in targets)
        program += struct.pack("HBBI", operation, *jumps, operand)
    return program
