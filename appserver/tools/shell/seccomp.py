"""A system-call filter for sandboxes without network.

A network namespace does not close sockets in the file system, and one of those (Docker's, or our own) is a way out.
So only the families that the namespace confines may be opened. `socketpair` is left alone.
"""

import contextlib
import errno
import os
import socket
import struct
from collections.abc import Iterator

# For each machine: its AUDIT_ARCH value, and its number for socket(2).
_MACHINES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198), "riscv64": (0xC00000F3, 198)}
_IO_URING_SETUP = 425  # A ring can open sockets without the system call.
_X32 = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT = 0, 4, 16  # Offsets in `struct seccomp_data`.
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM


@contextlib.contextmanager
def socket_filter() -> Iterator[int]:
    """A descriptor from which bubblewrap reads the program."""
    if (machine := os.uname().machine) not in _MACHINES:
        raise OSError(f"the sandbox cannot close the network on {machine}")
    arch, socket_call = _MACHINES[machine]
    # Each step is an operation, its operand, and where to go if a test holds and if it does not.
    steps = [
        (_LOAD, _ARCH, None, None),
        (_IF_EQUAL, arch, None, _REFUSE),
        (_LOAD, _NUMBER, None, None),
        (_IF_AT_LEAST, _X32, _REFUSE, None),
        (_IF_EQUAL, _IO_URING_SETUP, _REFUSE, None),
        (_IF_EQUAL, socket_call, None, _ALLOW),
        (_LOAD, _FIRST_ARGUMENT, None, None),
        *((_IF_EQUAL, family, _ALLOW, None) for family in (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)),
        (_RETURN, _REFUSE, None, None),
        (_RETURN, _ALLOW, None, None),
    ]
    ends = {_REFUSE: len(steps) - 2, _ALLOW: len(steps) - 1}
    with open(os.memfd_create("seccomp"), "w+b", 0) as file:
        for position, (operation, operand, *targets) in enumerate(steps):
            jumps = (ends[target] - position - 1 if target else 0 for target in targets)
            file.write(struct.pack("HBBI", operation, *jumps, operand))
        file.seek(0)
        yield file.fileno()
