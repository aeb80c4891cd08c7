"""Running git on a repository of ours, so that nothing of the user's configures it.

We find what changed ourselves, and hand git only the bytes. `git status` and pygit2's each took 34 ms for 10,000 files,
and a tool call needs two looks. pygit2 also takes 100 ms to import, where git starts in under 2 ms.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_SETTINGS = {
    "core.compression": "1",
    "core.fsyncMethod": "fsync",  # On macOS the default leaves the data in the drive's own cache.
    "core.protectHFS": "false",  # These two refuse some file names, to guard a checkout that we never make.
    "core.protectNTFS": "false",
    "fastimport.unpackLimit": "0",  # A pack is synced to the disk, and loose objects are not.
}
_APPLES_GIT = "/usr/bin/git"
_XCODE_SELECT = "/usr/bin/xcode-select"


class SnapshotError(Exception):
    """A snapshot could not be taken or used. The message is for the user."""


def find_git(variables: Mapping[str, str], folder: str) -> str:
    """A `git` in a place where a sandboxed command could have put it is passed over, since ours runs unsandboxed."""
    writable = (folder, os.path.realpath(variables.get("TMPDIR") or "/tmp"))
    for place in filter(os.path.isabs, os.get_exec_path(variables)):
        program = shutil.which("git", path=place)
        if not program or any(Path(place).resolve().is_relative_to(root) for root in writable):
            continue
        if sys.platform != "darwin" or program != _APPLES_GIT or _has_developer_tools():
            return program
    raise SnapshotError("git is not installed")


@cache
def _has_developer_tools() -> bool:
    """Without them, Apple's `git` is a stub that opens a dialog each time that it is run."""
    asked = subprocess.run([_XCODE_SELECT, "-p"], stdin=subprocess.DEVNULL, capture_output=True)
    return asked.returncode == 0 and os.path.isdir(asked.stdout.strip())


@dataclass(frozen=True)
class Git:
    """The git program, bound to one repository for as long as that is locked."""

    program: str
    path: Path
    lock: int  # Each git inherits it, so the lock holds even if one outlives us.
    scratch: str | None = None  # Where new objects go, if they are not to be kept.

    def run(self, *arguments: str, given: bytes = b"", most_status: int = 0) -> "subprocess.CompletedProcess[bytes]":
        with self._started(arguments, {}) as process:
            output, errors = process.communicate(given)
        if not 0 <= process.returncode <= most_status:
            raise _failure(process.returncode, errors)
        return subprocess.CompletedProcess(arguments, process.returncode, output)

    def tracked_in(self, theirs: Path) -> bytes:
        """The paths in the index of another git folder, sorted, each ending in a NUL. The config stays ours."""
        with self._started(("ls-files", "-z", "--sparse"), {}, theirs) as process:
            output, _ = process.communicate()
        return b"" if process.returncode else output

    def head_of(self, size: int, *arguments: str, settings: dict[str, str]) -> bytes:
        """At most so many bytes of the output."""
        with self._started(arguments, settings) as process:
            assert process.stdout and process.stderr
            output = process.stdout.read(size)
            if len(output) == size:
                process.kill()
            elif process.wait():
                raise _failure(process.returncode, process.stderr.read())
        return output

    @contextlib.contextmanager
    def talking(self, *arguments: str) -> Iterator["subprocess.Popen[bytes]"]:
        """For a git that reads commands. Its input is closed when the block ends."""
        with contextlib.suppress(BrokenPipeError), self._started(arguments, {}) as process:
            assert process.stdin and process.stderr
            with contextlib.suppress(BrokenPipeError):  # Its own account of why it died is the better one.
                yield process
                process.stdin.close()
            errors = process.stderr.read()
        if process.returncode:
            raise _failure(process.returncode, errors)

    def _started(
        self, arguments: tuple[str, ...], settings: dict[str, str], theirs: Path | None = None
    ) -> "subprocess.Popen[bytes]":
        env = {
            "GIT_DIR": str(self.path),
            "GIT_CONFIG_NOSYSTEM": "1",  # With no HOME either, git reads only our own config.
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_REF_PARANOIA": "0",  # A pin that a power cut has emptied must not stop a collection.
            "LC_ALL": "C",
            "PATH": os.defpath,
        }
        if theirs:
            env |= {"GIT_DIR": str(theirs), "GIT_COMMON_DIR": str(self.path)}
        if self.scratch:
            env |= {"GIT_OBJECT_DIRECTORY": self.scratch, "GIT_ALTERNATE_OBJECT_DIRECTORIES": "objects"}
            settings = settings | {"core.fsync": "none"}
        options = [word for key, value in (_SETTINGS | settings).items() for word in ("-c", f"{key}={value}")]
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [self.program, *options, *arguments],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            cwd=self.path,
            env=env,
            pass_fds=[self.lock],
            process_group=0,  # Ctrl-C at a terminal interrupts the turn, which then needs its closing snapshot.
            umask=0o077,
        )


def _failure(status: int, errors: bytes) -> SnapshotError:
    said = errors.decode(errors="replace").strip().partition("\n")[0]
    return SnapshotError(f"git failed: {said or f'it ended with status {status}'}")
