"""Changing a refused request until the provider takes it."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from appserver.protocol.responses_api import ContextItem
from appserver.providers import error_patterns
from appserver.providers.events import Request
from appserver.providers.failures import Refusal
from appserver.providers.lenient_json import as_objects, as_text
from appserver.providers.model_at_provider import Target
from appserver.providers.quirks import Lesson, lesson_in
from appserver.support.jsons import Json, loads, to_text
from appserver.support.text import fingerprint

_ABOUT_THE_REQUEST = (None, 400, 404, 415, 422, 500)  # Statuses. None is an error inside a stream.
_LEAST_NATIVE_WINDOW = 4096

_ANSWERS = ("message", "function_call", "custom_tool_call")

_MARK = b'"input_image"'
_NOTE = {"type": "input_text", "text": "[An image was here, which this model cannot be given.]"}
_SINGLE_GUESSES = 4
# Such as `messages.2.content.1` or `input[2].content[1]`.
_PLACE = r"\b(?:messages|input)(?:[.\[]\d{1,6}\]?\.(?:content|output))+[.\[]\d{1,6}"


class Mender:
    """The changes tried on one request. They become the target's only once an attempt is accepted."""

    def __init__(self, target: Target, request: Request) -> None:
        self.quirks = target.quirks
        self._target = target
        self._request = request
        self._lessons: list[Lesson] = []
        self._stale_reasoning = set(target.stale_reasoning)
        self._text_only = target.study.facts.vision is False
        self._left_out: set[str] = set()  # The images that this attempt does without, on a guess.
        self._guesses: Iterator[set[str]] | None = None
        self._image_notice = ""

    def fitted(self) -> Request:
        """The request without what has been refused."""
        request, quirks = self._request, self.quirks
        context = request.context
        if self._stale_reasoning:
            context = without_reasoning(context, lambda item: item.data in self._stale_reasoning)
        if not quirks.unsealed_reasoning and self._target.config.wire_api == "responses":
            context = without_reasoning(context, lambda item: not item.decode().get("encrypted_content"))
        if self._text_only or self._left_out or self._target.refused_images:
            context = with_notes(context, self._leaves_out)
        effort = request.effort if quirks.effort else None
        return replace(request, context=context, effort=effort, tools=request.tools if quirks.tools else ())

    def mend(self, refusal: Refusal, sent: Request, body: bytes) -> bool:
        """Whether there is something else to try."""
        # A cause with a name of its own, such as a policy or a spent quota, is not to be got round.
        unexplained = isinstance(refusal.info, dict) or refusal.info in ("other", "internalServerError")
        if refusal.status not in _ABOUT_THE_REQUEST or not unexplained or refusal.unreadable_answer:
            return False
        return (
            self._drop_stale_reasoning(refusal, sent)
            or self._take_lesson(refusal)
            or self._lower_output_limit(refusal)
            or self._ask_for_less_memory(refusal)
            or self._drop_images(refusal, sent, body)
        )

    def accepted(self) -> list[str]:
        """Keep the changes for later requests. Returns what the user should hear of them."""
        target = self._target
        if self._lessons:
            target.learned_quirks = self.quirks
        if self._text_only:
            target.study.note(vision=False)
        target.stale_reasoning |= self._stale_reasoning
        target.refused_images |= self._left_out
        return [notice for notice in (*(lesson.notice for lesson in self._lessons), self._image_notice) if notice]

    def _leaves_out(self, image: str) -> bool:
        if self._text_only:
            self._image_notice = "The model takes no images, so it is given a note in place of each."
        return self._text_only or image in self._left_out or image in self._target.refused_images

    def _drop_stale_reasoning(self, refusal: Refusal, sent: Request) -> bool:
        if refusal.status != 400 or not error_patterns.means_stale_reasoning(refusal.said):
            return False
        reasoning = {item.data for item in sent.context if item.type == "reasoning"}
        self._stale_reasoning |= reasoning
        return bool(reasoning)

    def _take_lesson(self, refusal: Refusal) -> bool:
        if lesson := lesson_in(refusal.said, self.quirks, self._lessons):
            self._lessons.append(lesson)
            self.quirks = self.quirks._replace(**lesson.changes)
        return bool(lesson)

    def _lower_output_limit(self, refusal: Refusal) -> bool:
        """Only a limit that we chose. The user should hear of a wrong `model_max_output_tokens`."""
        if self._target.values.model_max_output_tokens or not error_patterns.means_output_limit(refusal.said):
            return False
        limit, known = error_patterns.limit_named(refusal.said), self._target.study.facts.max_output
        if not limit or (known and known <= limit):
            return False
        self._target.study.note(max_output=limit)
        return True

    def _ask_for_less_memory(self, refusal: Refusal) -> bool:
        target = self._target
        window = target.abilities.window
        ours = target.native and not target.values.model_context_window
        if not ours or window <= _LEAST_NATIVE_WINDOW or not error_patterns.means_too_little_memory(refusal.said):
            return False
        target.study.note(native_window=max(window // 2, _LEAST_NATIVE_WINDOW))
        return True

    def _drop_images(self, refusal: Refusal, sent: Request, body: bytes) -> bool:
        if self._guesses is None:
            if not (images := images_in(sent.context)):
                return False
            if error_patterns.means_text_only(refusal.said):
                self._text_only = True
                return True
            added = images_in(self._target.gauge.added(self._request))
            new = {key: url for key, url in images.items() if key in added}
            if error_patterns.mentions_images(refusal.said):
                self._guesses = guesses(images, new, refusal.said + to_text(refusal.details), body)
            elif refusal.status in (400, 415, 422):  # If the request passes without them, they were the cause.
                self._guesses = iter([set(new)])
            else:
                return False
            self._image_notice = (
                f"The provider refused an image, so the model is given a note instead: {refusal.message}"
            )
        self._left_out = next(self._guesses, set())
        return bool(self._left_out)


def without_reasoning(context: Sequence[ContextItem], unwanted: Callable[[ContextItem], bool]) -> list[ContextItem]:
    """The items that it led to lose their ids, since OpenAI looks for the reasoning that belongs to an id."""
    kept = []
    orphaned = False
    for item in context:
        if item.type == "reasoning":
            orphaned = unwanted(item)
            if orphaned:
                continue
        elif orphaned and item.type in _ANSWERS:
            item = ContextItem.of({key: value for key, value in item.decode().items() if key != "id"})
        else:
            orphaned = False
        kept.append(item)
    return kept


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
