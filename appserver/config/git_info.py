"""Which commit a project is at, read from its files: running git would cost more than a whole turn."""

import contextlib
import re
from pathlib import Path

from appserver.protocol.threads import GitInfo
from appserver.support.git_folders import git_folder
from appserver.support.private_files import read_text

REFTABLE_HEAD = "ref: refs/heads/.invalid"  # A stub. The real refs are in binary tables, which are left to git.
GIT_SECONDS = 2


def main_checkout(root: Path) -> Path:
    """The checkout of which this is a worktree. It has to say so itself: any folder can claim to be one."""
    folder = git_folder(root)
    with contextlib.suppress(OSError, ValueError):
        claimed = folder / read_text(folder / "gitdir").strip()
        if folder.parent.name == "worktrees" and claimed.samefile(root / ".git"):
            return folder.resolve().parent.parent.parent
    return root


def git_info(root: Path) -> GitInfo | None:
    folder = git_folder(root)
    try:
        head = read_text(folder / "HEAD").strip()
    except (OSError, ValueError):
        return None
    if head == REFTABLE_HEAD:
        sha, branch = _ask_git(folder, "rev-parse", "--verify", "HEAD"), _ask_git(folder, "symbolic-ref", "HEAD")
        return {"sha": sha, "branch": branch and branch.removeprefix("refs/heads/"), "originUrl": None}
    if not head.startswith("ref: "):
        return {"sha": head, "branch": None, "originUrl": None}
    ref = head.removeprefix("ref: ")
    return {"sha": _resolve(folder, ref), "branch": ref.removeprefix("refs/heads/"), "originUrl": None}


def without_credentials(remote: str) -> str:
    """A remote's address often holds a token as its user or password. The user `git` of SSH hosts is no secret."""
    if "://" in remote:
        return re.sub(r"^(?!ssh://git@[^/@]*(?:/|$))([\w+.-]+://)[^/]*@", r"\1", remote)
    return re.sub(r"^(?!git@)[^/]*@(?=[^/]*:)", "", remote)


def _ask_git(folder: Path, *words: str) -> str | None:
    """None if there is no such ref, or no git that can read the repository."""
    import subprocess

    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["git", f"--git-dir={folder}", *words]
        ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_SECONDS, check=True)
        return ran.stdout.decode(errors="replace").strip()
    return None


def _resolve(folder: Path, ref: str) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        if (folder / "commondir").exists():
            folder /= read_text(folder / "commondir").strip()
        if (folder / ref).exists():
            return read_text(folder / ref).strip()[:64]
        packed = read_text(folder / "packed-refs").splitlines()
        return next((line.split()[0] for line in packed if line.endswith(" " + ref)), None)
    return None
