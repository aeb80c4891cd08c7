"""Hook output that is too long for the model goes to a file, and the model gets its ends and the path."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

from appserver.environment.access import hook_outputs
from appserver.support.files import make_folder, private
from appserver.support.text import BYTES_PER_TOKEN, fingerprint, tokens, truncated

FOLDER = "hook_outputs"


def spill(text: str, limit: int, home: Path, thread_id: str) -> str:
    """It blocks. `limit` is in tokens."""
    folder = Path(hook_outputs(), thread_id)
    path = folder / f"{uuid.uuid4()}.txt"
    try:
        make_folder(folder, sync=False)
        if folder.lstat().st_uid != os.getuid():  # Others can write in a temporary folder.
            raise PermissionError(folder)
        make_folder(links := _links(home, thread_id), sync=False)
        with contextlib.suppress(FileExistsError):
            (links / fingerprint(ascii(folder))).symlink_to(folder)
        with open(path, "xb", opener=private) as file:
            file.write(text.encode())
        footer = f"\n\nFull hook output saved to: {path}"
    except OSError:
        footer = ""
    return truncated(text, BYTES_PER_TOKEN * max(0, limit - tokens(len(footer.encode())))) + footer


def remove_spills(home: Path, thread_id: str) -> None:
    links = _links(home, thread_id)
    for folder in (Path(hook_outputs(), thread_id), *map(Path.readlink, links.glob("*"))):
        if folder.parts[-2:] == (FOLDER, thread_id):
            shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(links, ignore_errors=True)


def _links(home: Path, thread_id: str) -> Path:
    """A link here leads to each folder that the thread has spilt into. Whoever deletes it may have another TMPDIR."""
    return home / "appserver" / FOLDER / thread_id
