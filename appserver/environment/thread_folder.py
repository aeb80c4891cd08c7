"""A thread's own folder in the home: temporary files and caches for its sandboxed commands, and their long outputs.

The sandbox hides the home, so no other thread's commands can read it.
"""

import contextlib
import os
import shutil
import time
from pathlib import Path

from appserver.environment.path_access import Rules, hook_outputs
from appserver.support.private_files import make_folder, private

MAX_OUTPUTS = 256 << 20  # Bytes for each thread. Past that, its oldest outputs go.
MAX_UNUSED_DAYS = 7


class ThreadFolder:
    """It is made when a command first needs it. If it cannot be, commands do without."""

    def __init__(self, home: Path, thread_id: str) -> None:
        self._path = Path(os.path.realpath(home / "appserver"), "threads", thread_id)
        self._tmp = self._path / "tmp"
        self._outputs = self._path / "output"

    def temporary(self) -> str | None:
        try:
            make_folder(self._tmp, sync=False)
            os.utime(self._path)  # It is in use.
        except OSError:
            return None
        return str(self._tmp)

    def rules(self) -> Rules:
        """The thread's own tools may write the temporary files, and read the outputs of its commands and hooks."""
        rules = {str(path): how for path, how in ((self._tmp, "write"), (self._outputs, "read")) if os.path.isdir(path)}
        spilt = Path(hook_outputs(), self._path.name)
        if os.path.isdir(spilt) and not (spilt.is_symlink() or spilt.parent.is_symlink()):
            rules[os.path.realpath(spilt)] = "read"
        return rules

    def keep_output(self, name: str, data: bytes) -> str:
        """Add to the output of this name, and return its path. It blocks, and raises OSError."""
        path = self._outputs / f"{name}.txt"
        if not path.exists():
            make_folder(self._outputs, sync=False)
            os.utime(self._path)
            self._drop_oldest_outputs()
        with open(path, "ab", opener=private) as file:
            file.write(data)
        return str(path)

    @property
    def exists(self) -> bool:
        return os.path.isdir(self._path)

    def close(self, keep_outputs: bool) -> None:
        """It blocks. Other threads' folders go too once they are old, since a killed server leaves its own behind."""
        _remove(self._tmp if keep_outputs and self._outputs.exists() else self._path)
        with contextlib.suppress(OSError):
            for folder in self._path.parent.iterdir():
                if time.time() - folder.lstat().st_mtime > MAX_UNUSED_DAYS * 86400:
                    _remove(folder)

    def delete(self) -> None:
        _remove(self._path)

    def _drop_oldest_outputs(self) -> None:
        total = 0
        with contextlib.suppress(FileNotFoundError):  # Another command's output may be doing the same.
            for entry in sorted(os.scandir(self._outputs), key=lambda entry: -entry.stat().st_mtime):
                if (total := total + entry.stat().st_size) > MAX_OUTPUTS:
                    os.unlink(entry)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    for folder, names, _ in os.walk(path):  # What is left is in folders that a command made read-only, as Go does.
        for inner in (folder, *(os.path.join(folder, name) for name in names)):
            if not os.path.islink(inner):
                with contextlib.suppress(OSError):
                    os.chmod(inner, 0o700)
    shutil.rmtree(path, ignore_errors=True)
