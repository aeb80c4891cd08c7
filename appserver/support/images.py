"""Images, in the form that models take."""

import base64
import os
import re

from appserver.support.jsons import Json

MAX_IMAGE = 20 << 20

_SIGNATURES = {"png": rb"\x89PNG\r\n\x1a\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"RIFF....WEBP"}


def data_url(path: str) -> str:
    """Raises OSError or ValueError."""
    if not os.path.isfile(path):
        raise ValueError("there is no such file")
    with open(path, "rb") as file:
        return _encoded(file.read(MAX_IMAGE + 1))


def image_part(encoded: str) -> Json:
    """A tool's image, in base64 or as a data URL, for the model. If it is none, a text that says so."""
    try:
        return {"type": "input_image", "image_url": _encoded(base64.b64decode(encoded.rpartition(",")[2]))}
    except ValueError as error:
        return {"type": "input_text", "text": f"(an image, which cannot be passed on: {error})"}


def _encoded(data: bytes) -> str:
    """Raises ValueError. The type comes from the bytes, as a wrong one would fail every later turn."""
    if len(data) > MAX_IMAGE:
        raise ValueError(f"it is over {MAX_IMAGE >> 20} MiB")
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    raise ValueError("it is not a PNG, JPEG, GIF or WebP image")
