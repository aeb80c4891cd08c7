"""Hook output that is too long for the model goes to a file, and the model gets its ends and the path."""

import os
import tempfile
import uuid
from pathlib import Path

from appserver.support.files import make_folder, private
from appserver.support.text import BYTES_PER_TOKEN, tokens, truncated


def spill(text: str, limit: int, thread_id: str) -> str:
    """`limit` is in tokens, and 0 means none."""
    if not limit or tokens(len(data := text.encode())) <= limit:
        return text
    path = Path(tempfile.gettempdir(), "hook_outputs", thread_id, f"{uuid.uuid4()}.txt")
    try:
        make_folder(path.parent)
        if path.parent.lstat().st_uid != os.getuid():  # Others can write in a temporary folder.
            raise PermissionError(path.parent)
        with open(path, "xb", opener=private) as file:
            file.write(data)
        footer = f"\n\nFull hook output saved to: {path}"
    except OSError:
        footer = ""
    return truncated(text, BYTES_PER_TOKEN * max(0, limit - tokens(len(footer.encode())))) + footer
