"""Finding the images that a provider refuses, and putting notes in their place. The stored context keeps them."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from appserver.protocol.responses import ContextItem
from appserver.providers.fields import as_objects, as_text
from appserver.support.jsons import Json, loads, to_text
from appserver.support.text import fingerprint

_MARK = b'"input_image"'
_NOTE = {"type": "input_text", "text": "[An image was here, which this model cannot be given.]"}
_SINGLE_GUESSES = 4
# Such as `messages.2.content.1` or `input[2].content[1]`.
_PLACE = r"\b(?:messages|input)(?:[.\[]\d{1,6}\]?\.(?:content|output))+[.\[]\d{1,6}"


def images_in(context: Sequence[ContextItem]) -> dict[str, str]:
    """Each image's URL by its fingerprint, oldest first."""
    urls = [_url(part) for item in context if _MARK in item.data for part in _parts(item.decode())]
    return {fingerprint(url): url for url in urls if url}


def with_notes(context: Sequence[ContextItem], refused: Callable[[str], bool]) -> list[ContextItem]:
    """`refused` is asked about each image's fingerprint."""
    return [_noted(item, refused) if _MARK in item.data else item for item in context]


def guesses(images: dict[str, str], new: dict[str, str], refusal: str, body: bytes) -> Iterator[set[str]]:
    """The sets of images to try leaving out, the smallest loss first. `new` have not been accepted before."""
    blocks = [to_text(_at(loads(body), place)) for place in dict.fromkeys(re.findall(_PLACE, refusal))]
    named = {key for key, url in images.items() if any(url.rpartition(",")[2] in block for block in blocks)}
    singles = [{key} for key in reversed(new)] if len(new) <= _SINGLE_GUESSES else []
    tried: list[set[str]] = [set()]
    for guess in named, *singles, set(new), set(images):
        if guess not in tried:
            tried.append(guess)
            yield guess


def _noted(item: ContextItem, refused: Callable[[str], bool]) -> ContextItem:
    decoded = item.decode()
    for part in _parts(decoded):
        if (url := _url(part)) and refused(fingerprint(url)):
            part.clear()
            part.update(_NOTE)
    return ContextItem.of(decoded)


def _parts(item: Json) -> list[Json]:
    return as_objects(item.get("content") or item.get("output"))


def _url(part: Json) -> str:
    return as_text(part.get("image_url") or part.get("file_id")) if part.get("type") == "input_image" else ""


def _at(value: Any, place: str) -> Any:
    try:
        for step in re.findall(r"\w+", place):
            value = value[int(step) if step.isdigit() else step]
    except (LookupError, TypeError):
        return None
    return value
