"""What each way of failing means: whether to retry it, what to call it, and what to tell the user."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping
from typing import Any

from appserver.providers import error_patterns
from appserver.providers.events import ModelError, Usage
from appserver.providers.lenient_json import as_count, as_object, as_objects, as_text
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
    "api_key_spend_limit_exceeded": ("apiKeySpendLimitExceeded", False),
    "project_spend_limit_exceeded": ("projectSpendLimitExceeded", False),
    "organization_spend_limit_exceeded": ("organizationSpendLimitExceeded", False),
    "model_not_found": ("modelNotFound", False),
    "server_is_overloaded": ("serverOverloaded", False),
    "overloaded_error": ("serverOverloaded", True),
    "cyber_policy": ("cyberPolicy", False),
    "bio_policy": ("bioPolicy", False),
    "misalignment_policy_violation": ("misalignmentPolicyViolation", False),
    "inference_hook_denied": ("inferenceHookDenied", False),
    "rate_limit_exceeded": ("rateLimitExceeded", True),
    "rate_limit_error": ("rateLimitExceeded", True),
    "invalid_prompt": ("other", False),
    "invalid_request_error": ("other", False),
    "authentication_error": ("other", False),
    "permission_error": ("other", False),
}
_SPEND_LIMITS = ("spend_limit_reached", "spend_limit_exceeded")  # After a prefix such as "project_".
_UNREADABLE_CODES = ("tool_use_failed", "output_parse_failed")
# Members of an error that hold the request or the model's output.
_QUOTING = ("input", "body", "request", "messages", "prompt", "content", "arguments", "failed_generation")
_LEADS = {
    "apiKeySpendLimitExceeded": "The API key has reached its spending limit",
    "projectSpendLimitExceeded": "The API project has reached its spending limit",
    "organizationSpendLimitExceeded": "The API organization has reached its spending limit",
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

    said = ""  # The server's own words, without what it quotes.
    details: Json
    unreadable_answer = False  # The fault is in what the model wrote, and not in the request.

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
    """An error that came inside a stream, after a 200. Some gateways give the status that it would have had."""
    details = _details(error)
    shown, said = _shown(details) or to_text(details), _said(details)
    unreadable = _is_unreadable(details, said)
    if not unreadable and (known := _meaning(details, said, as_count(details.get("code")) or 200)):
        info, retryable = known
        refusal = Refusal(_explained(info, shown), info, retryable=retryable)
    else:
        refusal = Refusal(disconnected(shown).message, retryable=True)
    refusal.retry_after = _wait_in(details, said)
    refusal.said, refusal.details, refusal.unreadable_answer = said, details, unreadable
    return refusal


def http_failure(status: int, headers: Mapping[str, str], body: str, url: str, key_advice: str) -> Refusal:
    details = _details_in(body)
    shown, said = _shown(details) or body, _said(details)
    unreadable = status in (400, 422, 500) and _is_unreadable(details, said, status)
    named, retryable = ("other", True) if unreadable else _meaning(details, said, status) or ("other", False)
    info: str | Json = {"httpConnectionFailed": {"httpStatusCode": status}}
    message = f"unexpected status {status} {status_phrase(status)} from {url}: {shown}"

    if named not in ("other", "rateLimitExceeded"):
        info, message = named, _explained(named, shown)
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
        info, retryable = "internalServerError", unreadable or not error_patterns.means_lasting_fault(said)
    elif status in (408, 409) or status > 500:
        retryable = True

    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        retryable = advice == "true"
    wait = _retry_after(headers)
    refusal = Refusal(
        message, info, retryable=retryable, retry_after=_wait_in(details, said) if wait is None else wait, status=status
    )
    refusal.said, refusal.details, refusal.unreadable_answer = said, details, unreadable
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


def _shown(details: Json) -> str:
    return ": ".join(
        filter(None, (as_text(details.get("message")) or as_text(details.get("detail")), _relayed(details)))
    )


def _relayed(details: Json) -> str:
    """OpenRouter says only that its provider failed, and gives that provider's answer in `metadata.raw`."""
    return as_text(as_object(details.get("metadata")).get("raw"))


def _said(details: Json) -> str:
    """The server's own words: its message, or if it has none, whatever text the error holds."""
    message = details.get("message") or details.get("detail") or details
    return " ".join(_words([message, _relayed(details)]))[:_SAID_CHARS]


def _words(value: Any, depth: int = 8) -> Iterator[str]:
    if isinstance(value, str):
        if value.lstrip().startswith(("{", "[")):  # One error inside another.
            with contextlib.suppress(ValueError):
                value = loads(value.encode())
        if isinstance(value, str):
            yield from filter(None, [error_patterns.own_words(value[:_SAID_CHARS])])
    if isinstance(value, dict):
        value = [member for name, member in value.items() if name not in _QUOTING]
    if isinstance(value, list) and depth:
        for member in value:
            yield from _words(member, depth - 1)


def _is_unreadable(details: Json, said: str, status: int = 500) -> bool:
    """Under a status that blames the request, such words may be about a call in its history."""
    if as_text(details.get("code")) in _UNREADABLE_CODES or "failed_generation" in details:
        return True
    return status == 500 and not _coded(details) and error_patterns.means_unreadable_answer(said)


def _codes(details: Json) -> list[str]:
    """The most exact comes first."""
    exact = as_object(details.get("details")).get("error_code"), as_object(details.get("metadata")).get("error_type")
    return list(map(as_text, (*exact, details.get("code"), details.get("type"))))


def _coded(details: Json) -> tuple[str, bool] | None:
    return next((_CODES[code] for code in _codes(details) if code in _CODES), None)


def _meaning(details: Json, said: str, status: int) -> tuple[str, bool] | None:
    """By the status and the codes. Words decide only where those are vague."""
    codes, known = _codes(details), _coded(details)
    if known and known[0] not in ("other", "rateLimitExceeded"):
        return known
    quotas = (entry for detail in as_objects(details.get("details")) for entry in as_objects(detail.get("violations")))
    daily = any("PerDay" in as_text(quota.get("quotaId")) for quota in quotas)  # Gemini names a short wait even so.
    if status == 402 or daily or any(code.endswith(_SPEND_LIMITS) for code in codes):
        return "usageLimitExceeded", False
    if status == 413:
        return "contextWindowExceeded", False
    if error_patterns.means_spent_money(said):
        return "usageLimitExceeded", False
    if known and known[0] != "other":
        return known
    phrases = said, *(code.replace("_", " ") for code in codes)
    if status not in (401, 403, 429) and any(map(error_patterns.means_full_context, phrases)):
        return "contextWindowExceeded", False
    if error_patterns.means_no_such_model(status, said):
        return "modelNotFound", False
    return known


def _explained(info: str, shown: str) -> str:
    return f"{_LEADS[info]}: {shown}" if info in _LEADS else shown


def _wait_in(details: Json, said: str) -> float | None:
    """Gemini gives it twice: in words, and cut to whole seconds in a `RetryInfo`. So the longer one counts."""
    delays = (as_text(detail.get("retryDelay")) for detail in as_objects(details.get("details")))
    waits = map(error_patterns.wait_named, (said, *(f"retry in {delay}" for delay in delays)))
    return max((wait for wait in waits if wait is not None), default=None)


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
