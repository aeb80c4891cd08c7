"""Which folders have changed, from Linux's inotify, so that a large tree need not be looked at whole each time.

The kernel queues an event before the call that caused it returns, so reading the queue when an answer is due misses
nothing, and needs no thread. Libraries for watching deliver events some time later, which is too late for that.
"""

import ctypes
import errno
import os
import struct
import sys
import weakref
from pathlib import Path

_CHANGES = 0x2 | 0x4 | 0x8 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800  # IN_MODIFY to IN_MOVE_SELF, without reads.
_ONLY_REAL_FOLDERS = 0x0100_0000 | 0x0200_0000  # IN_ONLYDIR, IN_DONT_FOLLOW
_EVENTS_LOST = 0x2000 | 0x4000  # IN_UNMOUNT, IN_Q_OVERFLOW
_WATCH_ENDED = 0x8000  # IN_IGNORED
_EVENT = struct.Struct("iIII")
# ext4, xfs, btrfs, tmpfs, overlayfs, zfs and f2fs. On a network or a shared mount, others' changes make no event.
_LOCAL = (0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0x2FC12FC1, 0xF2F52010)
_SHARE_OF_WATCHES = 4  # The user's editor needs watches too.


class Watcher:
    """Once it cannot vouch for every folder it stays `broken`, and its user looks at the whole tree each time."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._labels: dict[int, str] = {}
        self._devices: set[int] = set()
        self._fd = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if sys.platform == "linux" else -1
        self.broken = self._fd < 0
        if not self.broken:
            self._close = weakref.finalize(self, os.close, self._fd)
            self._most = _allowed_watches() // _SHARE_OF_WATCHES

    def watch(self, path: str, device: int, label: str) -> None:
        """Call it before listing the folder. `label` is what `changed` will name for it."""
        if self.broken:
            return
        watch = self._libc.inotify_add_watch(self._fd, os.fsencode(path), _CHANGES | _ONLY_REAL_FOLDERS)
        if watch < 0 and ctypes.get_errno() in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
            return  # Its parent hears of it when that changes.
        self._labels[watch] = label
        if watch < 0 or len(self._labels) > self._most or not self._is_local(path, device):
            self.broken = True
            self._close()

    def changed(self) -> set[str] | None:
        """The labels of the folders that have had an event since the last call, or None if that is not known."""
        return None if (events := self.events()) is None else {label for label, _ in events}

    def events(self) -> set[tuple[str, str]] | None:
        """Like `changed`, with the name of the entry beside each label. That is "" for the folder itself."""
        if self.broken:
            return None
        found = set()
        whole = True
        while events := self._read():
            offset = 0
            while offset < len(events):
                watch, mask, _, name_size = _EVENT.unpack_from(events, offset)
                offset += _EVENT.size + name_size
                whole &= not mask & _EVENTS_LOST
                if watch in self._labels:
                    label = self._labels.pop(watch) if mask & _WATCH_ENDED else self._labels[watch]
                    found.add((label, events[offset - name_size : offset].rstrip(b"\0")))
        return {(label, os.fsdecode(name)) for label, name in found} if whole else None

    @property
    def has_room(self) -> bool:
        """Whether one more folder can be watched."""
        return not self.broken and len(self._labels) < self._most

    def _read(self) -> bytes:
        try:
            return os.read(self._fd, 1 << 20)
        except BlockingIOError:
            return b""

    def _is_local(self, path: str, device: int) -> bool:
        if device not in self._devices:
            status = (ctypes.c_ulong * 32)()  # A `struct statfs`, which begins with the type.
            if self._libc.statfs(os.fsencode(path), status) or status[0] not in _LOCAL:
                return False
            self._devices.add(device)
        return True


def _allowed_watches() -> int:
    try:
        return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
    except OSError:
        return 0
