"""Ends our children's process groups if we are killed outright.

A small shell holds the list of groups and the read end of a pipe. Our death, however it comes, closes the pipe.
We may die after a child has started and before its id is on the list. On Linux it is then found by its output pipe.
"""

import contextlib
import os
import subprocess
from functools import cache

_SCRIPT = """
trap '' HUP INT TERM
groups=' ' inode=
while read -r change number; do
    case $change in
        '>') inode=$number ;;
        +) groups="$groups$number " inode= ;;
        -) groups="${groups%% $number *} ${groups#* $number }" ;;
    esac
done
for group in $groups; do kill -s KILL -- "-$group"; done
[ "$inode" ] && command -p ls -l /proc/[0-9]*/fd/1 | while read -r link; do
    case $link in *"pipe:[$inode]"*) link=${link#*/proc/}; kill -s KILL -- "-${link%%/*}" ;; esac
done
"""


@cache
def start() -> "subprocess.Popen[bytes]":
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT],
        0,
        stdin=subprocess.PIPE,
        stdout=quiet,
        stderr=quiet,
        cwd="/",
        start_new_session=True,
    )


def expect(output: int) -> None:
    """A child is about to start, with this pipe as its stdout."""
    _tell(b"> %d\n" % os.fstat(output).st_ino)


def watch(group: int) -> None:
    _tell(b"+ %d\n" % group)


def forget(group: int) -> None:
    _tell(b"- %d\n" % group)


def _tell(line: bytes) -> None:
    pipe = start().stdin
    assert pipe
    with contextlib.suppress(BrokenPipeError):
        pipe.write(line)
