"""Git's conventions, without running it: where a repository begins, where it keeps its state, how it quotes a name."""

import contextlib
import os
import re
from pathlib import Path

from appserver.support.mount_placeholders import is_placeholder
from appserver.support.private_files import read_text


def is_repository(folder: str) -> bool:
    return os.path.exists(marker := os.path.join(folder, ".git")) and not is_placeholder(marker)


def repository_of(folder: str) -> Path | None:
    """The top of the innermost repository, worktree or submodule that holds the folder."""
    return next((each for each in (Path(folder), *Path(folder).parents) if is_repository(str(each))), None)


def git_folder(root: Path) -> Path:
    """In a worktree or a submodule, `.git` is a file that names it."""
    text = text_if_file(root / ".git")
    return root / (text.removeprefix("gitdir:").strip().replace("\0", "") or ".git")


def common_git_folder(root: Path) -> Path:
    """Where the config, the objects and the excludes are, which all worktrees of a repository share."""
    folder = git_folder(root)
    return folder / text_if_file(folder / "commondir").strip().replace("\0", "")


def git_quoted(name: str) -> str:
    """Python holds a byte that is not UTF-8 as a surrogate that ends in that byte."""
    escaped = re.sub(r'["\\\x00-\x1f\udc80-\udcff]', lambda match: f"\\{ord(match[0]) & 0xFF:03o}", name)
    return name if escaped == name else f'"{escaped}"'


def text_if_file(path: Path) -> str:
    """Most of git's files are optional."""
    with contextlib.suppress(OSError):
        if path.is_file():  # Opening a pipe would wait for ever.
            return read_text(path)
    return ""
