"""What each way of failing means: whether to retry it, what to call it, and what to tell the user."""

import math
import re
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from appserver.providers.events import ModelError
from appserver.providers.fields import as_object, as_text
from appserver.support.jsons import Json, loads, to_text

# By an error's `code` or `type`: its `codexErrorInfo`, and whether to ask again.
_CODES = {
    "context_length_exceeded": ("contextWindowExceeded", False),
    "exceed_context_size_error": ("contextWindowExceeded", False),
    "insufficient_quota": ("usageLimitExceeded", False),
    "usage_limit_reached": ("usageLimitExceeded", False),
    "usage_not_included": ("usageLimitExceeded", False),
    "billing_error": ("usageLimitExceeded", False),
    "model_not_found": ("modelNotFound", False),
    "server_is_overloaded": ("serverOverloaded", False),
    "overloaded_error": ("serverOverloaded", True),
    "cyber_policy": ("cyberPolicy", False),
    "rate_limit_exceeded": ("rateLimitExceeded", True),
    "rate_limit_error": ("rateLimitExceeded", True),
    "invalid_prompt": ("other", False),
    "invalid_request_error": ("other", False),
    "authentication_error": ("other", False),
    "permission_error": ("other", False),
}
_LEADS = {
    "contextWindowExceeded": "The conversation does not fit the model's context window",
    "usageLimitExceeded": "The provider's quota is spent; check the account's plan and billing",
    "modelNotFound": "The provider has no such model; check `model`",
    "serverOverloaded": "The provider is overloaded; try again later or choose another model",
    "rateLimitExceeded": "rate limit exceeded",
}
# Most servers have no code for a full context, only words.
_CONTEXT_FULL = (
    r"(?i)(prompt|input) is too long|maximum (context|prompt) length|input token count \S+ exceeds"
    r"|context (length|window|size|limit) (is |was |has been )?exceeded"
    r"|(exceeds?|greater than) (the )?(\S+ )?context (length|window|size|limit)"
)
_CANNOT_REASON = r"does not support thinking|(Unsupported parameter|argument supplied): '?reasoning[._]effort"
_STALE_REASONING = r"(?i)`(redacted_)?thinking` block|encrypted[ _]content"
_NO_SUCH_MODEL = r"(?i)not a valid model|(invalid|unknown) model\b"


def refuses_any_effort(error: ModelError) -> bool:
    """The model does not reason at all. A level that it lacks is another matter, which the user should hear of."""
    return error.status == 400 and bool(re.search(_CANNOT_REASON, error.message))


def refuses_past_reasoning(error: ModelError) -> bool:
    """Sealed reasoning is bound to an account, and at Anthropic to the very instructions and messages before it."""
    return error.status == 400 and bool(re.search(_STALE_REASONING, error.message))


def disconnected(cause: str) -> ModelError:
    return ModelError(f"stream disconnected before completion: {cause}", retryable=True)


def cut_off() -> ModelError:
    return ModelError("The answer was cut off at the model's output limit; `model_max_output_tokens` sets that limit.")


def filtered() -> ModelError:
    return disconnected("the provider's content filter stopped the answer")


def stream_failure(error: Any) -> ModelError:
    """An error that came inside a stream, after a 200."""
    error = _details(error)
    said = as_text(error.get("message")) or to_text(error)
    if not (known := _meaning(error, said)):
        return disconnected(said)
    info, retryable = known
    return ModelError(_explained(info, said), info, retryable=retryable, retry_after=_wait_in(said))


def http_failure(status: int, headers: Mapping[str, str], body: str, url: str, key_advice: str) -> ModelError:
    try:
        answer = loads(body.encode())
    except ValueError:
        answer = body
    error = _details(as_object(answer).get("error") or answer)
    said = as_text(error.get("message")) or body
    named, retryable = _meaning(error, said) or ("other", False)
    info: str | Json = {"httpConnectionFailed": {"httpStatusCode": status}}
    phrase = next((known.phrase for known in HTTPStatus if known == status), "")
    message = f"unexpected status {status} {phrase} from {url}: {said}"

    if status == 402:
        named = "usageLimitExceeded"
    elif status == 413:
        named = "contextWindowExceeded"
    elif _names_no_model(status, said):
        named = "modelNotFound"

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
        info, retryable = "internalServerError", True
    elif status in (408, 409) or status > 500:
        retryable = True

    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        retryable = advice == "true"
    wait = _retry_after(headers)
    return ModelError(
        message, info, retryable=retryable, retry_after=_wait_in(said) if wait is None else wait, status=status
    )


def _names_no_model(status: int, said: str) -> bool:
    if status == 404 and re.match(r"(?i)(the )?model\b", said):
        return True
    return status in (400, 404) and bool(re.search(_NO_SUCH_MODEL, said))


def _details(error: Any) -> Json:
    return {"message": error} if isinstance(error, str) else as_object(error)


def _meaning(error: Json, said: str) -> tuple[str, bool] | None:
    known = _CODES.get(as_text(error.get("code"))) or _CODES.get(as_text(error.get("type")))
    if (not known or known[0] == "other") and re.search(_CONTEXT_FULL, said):
        return "contextWindowExceeded", False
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
