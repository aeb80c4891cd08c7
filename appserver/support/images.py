"""Local images, in the form that models take."""

import base64
import os
import re

MAX_IMAGE = 20 << 20

_SIGNATURES = {"png": rb"\x89PNG\r\n\x1a\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF....WEBP"}


def data_url(path: str) -> str:
    """Raises OSError or ValueError. The type comes from the bytes, as a wrong one would fail every later turn."""
    if not os.path.isfile(path):
        raise ValueError("there is no such file")
    with open(path, "rb") as file:
        data = file.read(MAX_IMAGE + 1)
    if len(data) > MAX_IMAGE:
        raise ValueError(f"it is over {MAX_IMAGE >> 20} MiB")
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    raise ValueError("it is not a PNG, JPEG, GIF or WebP image")
