"""A command does not outlive a server that is killed, however early the kill comes."""

import os
import select
import signal
import subprocess
import sys

import pytest

KILLED = """
import os, signal, sys
from appserver.support import orphan_reaper
from appserver.support.process import Process

def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)

if sys.argv[2] == "before":
    orphan_reaper.watch = die
Process(["sh", "-c", "sleep 60 & sleep 60"], "/", pass_fds=[int(sys.argv[1])])
die()
"""


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_command_ends_whether_the_kill_comes_before_or_after_its_id_is_known(moment):
    ours, theirs = os.pipe()
    with open(ours, "rb") as pipe:
        killed = subprocess.run([sys.executable, "-c", KILLED, str(theirs), moment], pass_fds=[theirs])
        os.close(theirs)
        assert killed.returncode == -signal.SIGKILL
        assert select.select([pipe], [], [], 20)[0] and pipe.read() == b""
