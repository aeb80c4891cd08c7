"""Changing a refused request until the provider takes it."""

from collections.abc import Iterator
from dataclasses import replace

from appserver.providers import refused_images, wording
from appserver.providers.events import Request
from appserver.providers.failures import Refusal
from appserver.providers.past_reasoning import without_reasoning
from appserver.providers.target import Target
from appserver.providers.vendors import Lesson, lesson_in
from appserver.support.jsons import to_text

_ABOUT_THE_REQUEST = (None, 400, 404, 415, 422, 500)  # Statuses. None is an error inside a stream.
_LEAST_NATIVE_WINDOW = 4096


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
            context = refused_images.with_notes(context, self._leaves_out)
        effort = request.effort if quirks.effort else None
        return replace(request, context=context, effort=effort, tools=request.tools if quirks.tools else ())

    def mend(self, refusal: Refusal, sent: Request, body: bytes) -> bool:
        """Whether there is something else to try."""
        if refusal.status not in _ABOUT_THE_REQUEST or refusal.info in ("modelNotFound", "usageLimitExceeded"):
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
        if refusal.status != 400 or not wording.means_stale_reasoning(refusal.said):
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
        if self._target.values.model_max_output_tokens or not wording.means_output_limit(refusal.said):
            return False
        limit, known = wording.limit_named(refusal.said), self._target.study.facts.max_output
        if not limit or (known and known <= limit):
            return False
        self._target.study.note(max_output=limit)
        return True

    def _ask_for_less_memory(self, refusal: Refusal) -> bool:
        target = self._target
        window = target.abilities.window
        ours = target.native and not target.values.model_context_window
        if not ours or window <= _LEAST_NATIVE_WINDOW or not wording.means_too_little_memory(refusal.said):
            return False
        target.study.note(native_window=max(window // 2, _LEAST_NATIVE_WINDOW))
        return True

    def _drop_images(self, refusal: Refusal, sent: Request, body: bytes) -> bool:
        if self._guesses is None:
            if not (images := refused_images.images_in(sent.context)):
                return False
            if wording.means_text_only(refusal.said):
                self._text_only = True
                return True
            added = refused_images.images_in(self._target.gauge.added(self._request))
            new = {key: url for key, url in images.items() if key in added}
            if wording.mentions_images(refusal.said):
                self._guesses = refused_images.guesses(images, new, refusal.said + to_text(refusal.details), body)
            elif refusal.status in (400, 415, 422):  # If the request passes without them, they were the cause.
                self._guesses = iter([set(new)])
            else:
                return False
            self._image_notice = (
                f"The provider refused an image, so the model is given a note instead: {refusal.message}"
            )
        self._left_out = next(self._guesses, set())
        return bool(self._left_out)
