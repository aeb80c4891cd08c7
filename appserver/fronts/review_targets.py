"""Checking what a review is to compare with, before a model is asked."""

import subprocess

from appserver.protocol.errors import INVALID_PARAMS, RpcError

NO_SUCH_REVISION = 1  # Git's exit status. It has others for a folder that is no repository, or one that it distrusts.


def check_revision(name: str, cwd: str) -> None:
    """Raises RpcError if the folder's repository lacks it. Where git cannot tell, the reviewer is left to look."""
    command = ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", name + "^{commit}"]
    try:
        found = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True)
    except (OSError, ValueError):
        return
    if found.returncode == NO_SUCH_REVISION:
        raise RpcError(f"git finds no branch or commit `{name[:200]}` in {cwd}", INVALID_PARAMS)
