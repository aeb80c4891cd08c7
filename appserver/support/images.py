"""Images, in a form that every provider takes. Decoding is slow, so call these in a worker thread."""

import base64
import io
import os
from typing import TYPE_CHECKING

from appserver.support.jsons import Json

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_IMAGE = 20 << 20
MAX_PIXELS = 64 << 20  # A file of a few kilobytes can unpack to gigabytes.
LONGEST_SIDE = 2000  # The most that Anthropic takes once a request has over 20 images.

_MAX_SENT = 3_750_000  # 5 MB as base64, the strictest limit among the providers.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")


def data_url(path: str, longest_side: int = LONGEST_SIDE) -> str:
    """Raises OSError or ValueError."""
    if not os.path.isfile(path):
        raise ValueError("there is no such file")
    with open(path, "rb") as file:
        return as_url(file.read(MAX_IMAGE + 1), longest_side)


def image_part(encoded: str) -> Json:
    """An image in base64 or as a data URL, for the model. If it is no image, a text that says so."""
    try:
        url = as_url(base64.b64decode(encoded.rpartition(",")[2]), LONGEST_SIDE)
    except ValueError as error:
        return {"type": "input_text", "text": f"(an image, which cannot be passed on: {error})"}
    return {"type": "input_image", "image_url": url}


def as_url(data: bytes, longest_side: int) -> str:
    """Raises ValueError."""
    from PIL import UnidentifiedImageError

    if len(data) > MAX_IMAGE:
        raise ValueError(f"it is over {MAX_IMAGE >> 20} MiB")
    try:
        kind, data = _fitted(data, longest_side)
    except UnidentifiedImageError:
        raise ValueError("it is not a PNG, JPEG, GIF or WebP image") from None
    except ValueError:
        raise
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        raise ValueError(f"it is damaged or incomplete ({error})") from None
    return f"data:image/{kind.lower()};base64,{base64.b64encode(data).decode()}"


def _fitted(data: bytes, longest_side: int) -> tuple[str, bytes]:
    """The format and the bytes to send. A sound image within the limits goes as it is."""
    from PIL import ImageOps

    _opened(data).verify()  # It reads the checksums, and leaves the image unusable.
    image = _opened(data)
    fits = max(image.size) <= longest_side and len(data) <= _MAX_SENT
    image.draft(None, (longest_side, longest_side))  # A large JPEG can be decoded at a fraction of its size.
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"at {image.width} by {image.height} pixels, it is too large to decode")
    image.load()
    if fits and image.format in _FORMATS and not getattr(image, "is_animated", False):
        return image.format, data

    lossy = image.format in ("JPEG", "MPO")
    ImageOps.exif_transpose(image, in_place=True)
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    image.thumbnail((longest_side, longest_side))
    if not lossy and len(lossless := _saved(image, "PNG")) <= _MAX_SENT:
        return "PNG", lossless
    return "JPEG", _as_jpeg(image)


def _opened(data: bytes) -> "Image":
    import PIL.Image

    PIL.Image.MAX_IMAGE_PIXELS = None  # Its own check warns on stderr, and comes before a JPEG can be scaled down.
    return PIL.Image.open(io.BytesIO(data), formats=_FORMATS)


def _as_jpeg(image: "Image") -> bytes:
    import PIL.Image

    opaque = PIL.Image.new("RGB", image.size, "white")
    opaque.paste(image, mask=image if image.mode == "RGBA" else None)
    while len(data := _saved(opaque, "JPEG")) > _MAX_SENT:
        opaque = opaque.reduce(2)
    return data


def _saved(image: "Image", kind: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=85)
    return buffer.getvalue()
