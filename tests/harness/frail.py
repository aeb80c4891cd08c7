"""A server whose syncs fail on demand."""

import pytest

from tests.harness.rig import Client, RpcError

# Loaded into the server by Python itself. A sync fails once whenever the flag file is there.
FAILING_SYNC = """
import errno, os

def failing(real):
    def sync(fd):
        try:
            os.unlink(os.environ["FAIL_NEXT_SYNC"])
        except FileNotFoundError:
            return real(fd)
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    return sync

os.fsync, os.fdatasync = failing(os.fsync), failing(os.fdatasync)
"""


def frail_server(rig):
    """A server on which `refused` has a request fail for want of a sync."""
    (rig.root / "sitecustomize.py").write_text(FAILING_SYNC)
    flag = rig.root / "fail"
    env = rig.env | {"PYTHONPATH": str(rig.root), "FAIL_NEXT_SYNC": str(flag)}
    rig.clients.append(client := Client([rig.binary, "app-server"], env, rig.workspace, rig.timeout))
    client.initialize()

    def refused(method, **params):
        flag.touch()
        with pytest.raises(RpcError, match="store"):
            client.ask(method, **params)

    client.refused = refused
    return client
