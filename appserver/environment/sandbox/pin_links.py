"""A program that holds symbolic links in place and then becomes bubblewrap: `pin_links.py LINK... -- ARGV...`.

Nothing can remove or replace a name that is mounted on, but bubblewrap follows a link rather than mount on it. So this
mounts each link on itself, in a namespace of its own from which the sandbox inherits them. It needs Linux 5.12, and
imports only the standard library.
"""

import ctypes
import os
import signal
import struct
import sys

_NEW_USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x20000
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD = -100
_CLONE_WITHOUT_FOLLOWING = 0x1 | 0x100 | os.O_CLOEXEC
_AT_EMPTY_PATH = 0x1000
_FROM_EMPTY_PATH = 0x4
# Read-only, nosuid and nodev. Bubblewrap would otherwise set them itself, by a path that follows the link.
_ATTRIBUTES = struct.pack("4Q", 0x1 | 0x2 | 0x4, 0, 0, 0)


def pin(links: list[str]) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    user, group = os.geteuid(), os.getegid()
    _checked(libc.unshare(_NEW_USER_AND_MOUNT_NAMESPACES))
    for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    for link in map(os.fsencode, links):
        mount = _checked(libc.syscall(_OPEN_TREE, _AT_FDCWD, link, _CLONE_WITHOUT_FOLLOWING))
        size = ctypes.c_size_t(len(_ATTRIBUTES))
        _checked(libc.syscall(_MOUNT_SETATTR, mount, b"", _AT_EMPTY_PATH, _ATTRIBUTES, size))
        _checked(libc.syscall(_MOVE_MOUNT, mount, b"", _AT_FDCWD, link, _FROM_EMPTY_PATH))
        os.close(mount)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def main(arguments: list[str]) -> None:
    end = arguments.index("--")
    links, argv = arguments[:end], arguments[end + 1 :]
    try:
        pin(links)
    except OSError as error:
        sys.exit(
            f"The sandbox cannot protect {', '.join(links)}: this system does not let a symbolic link be held in place "
            f"({error.strerror}). Replace the link with a real folder or file, or run the command outside the sandbox."
        )
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and the command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    os.execv(argv[0], argv)


if __name__ == "__main__":
    main(sys.argv[1:])
