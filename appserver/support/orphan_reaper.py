"""Ends our children's process groups if we are killed outright.

A small shell holds the list of groups and the read end of a pipe. Our death, however it comes, closes the pipe.
"""

import contextlib
import subprocess
from functools import cache

_SCRIPT = """
trap '' HUP INT TERM
groups=' '
while read -r change group; do
    if [ "$change" = + ]; then groups="$groups$group "; else groups="${groups%% $group *} ${groups#* $group }"; fi
done
for group in $groups; do kill -s KILL -- "-$group"; done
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


def watch(group: int) -> None:
    _tell(b"+ %d\n" % group)


def forget(group: int) -> None:
    _tell(b"- %d\n" % group)


def _tell(line: bytes) -> None:
    pipe = start().stdin
    assert pipe
    with contextlib.suppress(BrokenPipeError):
        pipe.write(line)
