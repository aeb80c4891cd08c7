"""What each way of failing means: whether to retry it, what to call it, and what to tell the user."""

import math
import re
import time
from collections.abc import Mapping
from typing import Any

from appserver.providers import error_patterns
from appserver.providers.events import ModelError, Usage
from appserver.providers.fields import as_count, as_object, as_text
from appserver.support.jsons import Json, loads, to_text

MAX_RESPONSE = 32 << 20  # Far past any real answer. A stream that never ends must not fill memory and disk.

_SAID_CHARS = 4000  # How much of an error is read for its meaning.
# By an error's code or type: its `codexErrorInfo`, and whether to ask again.
_CODES = {
    "context_length_exceeded": ("contextWindowExceeded", False),
    "exceed_context_size_error": ("contextWindowExceeded", False),
    "insufficient_quota": ("usageLimitExceeded", False),
    "usage_limit_reached": ("usageLimitExceeded", False),
    "usage_not_included": ("usageLimitExceeded", False),
    "billing_error": ("usageLimitExceeded", False),
    "credit_balance_exhausted": ("usageLimitExceeded", False),
    "model_not_found": ("modelNotFound", False),
    "server_is_overloaded": ("serverOverloaded", False),
    "overloaded_error": ("serverOverloaded", True),
    "cyber_policy": ("cyberPolicy", False),
    "bio_policy": ("other", False),
    "misalignment_policy_violation": ("other", False),
    "rate_limit_exceeded": ("rateLimitExceeded", True),
    "rate_limit_error": ("rateLimitExceeded", True),
    "invalid_prompt": ("other", False),
    "invalid_request_error": ("other", False),
    "authentication_error": ("other", False),
    "permission_error": ("other", False),
}
_SPEND_LIMITS = ("spend_limit_reached", "spend_limit_exceeded")  # After a prefix such as "project_".
_LEADS = {
    "contextWindowExceeded": "The conversation does not fit the model's context window",
    "usageLimitExceeded": "The provider's quota is spent; check the account's plan and billing",
    "modelNotFound": "The provider has no such model; check `model`",
    "serverOverloaded": "The provider is overloaded; try again later or choose another model",
    "rateLimitExceeded": "rate limit exceeded",
}


class CutOff(ModelError):
    """An answer that ran out of tokens. Its usage tells whether the output limit or the window stopped it."""

    def __init__(self) -> None:
        super().__init__(
            "The answer was cut off at the model's output limit; `model_max_output_tokens` sets that limit."
        )


class Endless(ModelError):
    """A reply that was stopped because it went round in a circle."""

    def __init__(self) -> None:
        super().__init__("The model kept repeating the same words, so its reply was stopped.")


class Refusal(ModelError):
    """An error that the provider sent. `said` and `details` are not redacted, so they are never to be shown."""

    said = ""
    details: Json

    @property
    def window(self) -> int | None:
        """The window that a refusal for a full context names."""
        return as_count(self.details.get("n_ctx")) or error_patterns.limit_named(self.said)


def disconnected(cause: str) -> ModelError:
    return ModelError(f"stream disconnected before completion: {cause}", retryable=True)


def filtered() -> ModelError:
    return disconnected("the provider's content filter stopped the answer")


def window_filled(usage: Usage | None = None) -> ModelError:
    return ModelError("The model's context window filled up during its answer.", "contextWindowExceeded", usage=usage)


def too_large() -> ModelError:
    return ModelError(f"The model's response is over {MAX_RESPONSE >> 20} Mi characters, and was cut off.")


def stream_failure(error: Any) -> Refusal:
    """An error that came inside a stream, after a 200."""
    details = _details(error)
    said = _said(details) or to_text(details)
    if known := _meaning(details, said):
        info, retryable = known
        refusal = Refusal(_explained(info, said), info, retryable=retryable, retry_after=_wait_in(said))
    else:
        refusal = Refusal(disconnected(said).message, retryable=True)
    refusal.said, refusal.details = said[:_SAID_CHARS], details
    return refusal


def http_failure(status: int, headers: Mapping[str, str], body: str, url: str, key_advice: str) -> Refusal:
    details = _details_in(body)
    said = _said(details) or body
    named, retryable = _meaning(details, said, status) or ("other", False)
    info: str | Json = {"httpConnectionFailed": {"httpStatusCode": status}}
    message = f"unexpected status {status} {status_phrase(status)} from {url}: {said}"

    if named not in ("other", "rateLimitExceeded"):
        info, message = named, _explained(named, said)
    elif status in (400, 422):
        info, message = "other", body or message
    elif status in (401, 403):
        message = f"The provider refused the request; {key_advice}. {message}"
    elif status in (404, 405) or 300 <= status < 400:
        message = f"Check the provider's `base_url` and `wire_api`, and `model`. {message}"
    elif status == 429:
        info = {"responseTooManyFailedAttempts": {"httpStatusCode": status}}
        retryable = True
    elif status == 500:
        # Local servers answer so to a request that they can never serve.
        info, retryable = "internalServerError", not error_patterns.means_lasting_fault(said[:_SAID_CHARS])
    elif status in (408, 409) or status > 500:
        retryable = True

    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        retryable = advice == "true"
    wait = _retry_after(headers)
    refusal = Refusal(
        message, info, retryable=retryable, retry_after=_wait_in(said) if wait is None else wait, status=status
    )
    refusal.said, refusal.details = said[:_SAID_CHARS], details
    return refusal


def status_phrase(status: int) -> str:
    from http import HTTPStatus

    return next((known.phrase for known in HTTPStatus if known == status), "")


def _details_in(body: str) -> Json:
    try:
        answer = loads(body.encode())
    except ValueError:
        answer = body
    if isinstance(answer, list) and answer:  # As Gemini wraps its errors.
        answer = answer[0]
    return _details(as_object(answer).get("error") or answer)


def _details(error: Any) -> Json:
    return {"message": error} if isinstance(error, str) else as_object(error)


def _said(details: Json) -> str:
    """OpenRouter says only that its provider failed, and quotes that provider in `metadata.raw`."""
    quoted = as_text(as_object(details.get("metadata")).get("raw"))
    return ": ".join(filter(None, (as_text(details.get("message")) or as_text(details.get("detail")), quoted)))


def _meaning(details: Json, said: str, status: int = 200) -> tuple[str, bool] | None:
    """The most exact of the error's codes decides, and its words do if that code is a vague one."""
    said = said[:_SAID_CHARS]
    given = (
        as_object(details.get("details")).get("error_code"),
        as_object(details.get("metadata")).get("error_type"),
        details.get("code"),
        details.get("type"),
    )
    codes = list(map(as_text, given))
    known = next((_CODES[code] for code in codes if code in _CODES), None)
    if status == 402 or any(code.endswith(_SPEND_LIMITS) for code in codes) or error_patterns.means_spent_money(said):
        return "usageLimitExceeded", False
    if status == 413:
        return "contextWindowExceeded", False
    if known and known[0] != "other":
        return known
    phrases = said, *(code.replace("_", " ") for code in codes)
    if status not in (401, 403, 429) and any(map(error_patterns.means_full_context, phrases)):
        return "contextWindowExceeded", False
    if error_patterns.means_no_such_model(status, said):
        return "modelNotFound", False
    return known


def _explained(info: str, said: str) -> str:
    return f"{_LEADS[info]}: {said}" if info in _LEADS else said


def _wait_in(said: str) -> float | None:
    found = re.search(r"(?i)try again in (\d{1,6}(?:\.\d+)?) ?(ms|s)", said)
    if not found:
        return None
    return float(found[1]) / 1000 if found[2].lower() == "ms" else float(found[1])


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    for name, per_second in ("retry-after-ms", 1000), ("retry-after", 1):
        value = headers.get(name, "")
        try:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value) / per_second
        except (ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None
