"""Telling what an error means from its words."""

import pytest

from appserver.providers import error_patterns
from appserver.providers.failures import http_failure, stream_failure
from appserver.support.jsons import to_text

# Each with the window that it names.
FULL = {
    "This model's maximum context length is 8192 tokens. You requested 9000 tokens (8500 in the messages)": 8192,
    "prompt is too long: 210000 tokens > 200000 maximum": 200_000,
    "input length and `max_tokens` exceed context limit: 188240 + 32000 > 200000": 200_000,
    "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).": 1_048_576,
    "request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it": 4096,
    "Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)": 7424,
    "Trying to keep the first 9000 tokens when context the overflows. However, the model is loaded with context "
    "length of only 8192 tokens, which is not enough.": 8192,
    "Invalid request: Your request exceeded model token limit: 262144": 262_144,
    "Range of input length should be [1, 129024]": 129_024,
    "Prompt contains 40000 tokens, too large for model with 32768 maximum context length": 32_768,
    "`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 5000 `inputs` tokens": 4096,
    "Input length 131500 exceeds the maximum allowed input length of 131,072 tokens": 131_072,
    "The conversation has grown past the 128k token limit": 128_000,
    "prompt token count of 70000 exceeds the limit of 64000": 64_000,
    "prompt too long; exceeded max context length by 812 tokens": None,
    "the input length exceeds the context length": None,
    "Prompt exceeds max length": None,
    "Please reduce the length of the messages or completion.": None,
    "Your messages do not fit in the model's window": None,
    "Too many input tokens": None,
    "The context is full": None,
    "Request too large for this model": None,
    "KV cache ran out of room": None,
    "输入内容过长": None,
}
NOT_FULL = [
    "context deadline exceeded",
    "Rate limit reached for gpt on tokens per min (TPM): Limit 30000, Requested 31000",
    "Too many tokens, please wait before trying again.",
    "Too many requests",
    "max_tokens: 64000 > 32000, which is the maximum allowed number of output tokens for claude",
    "max_tokens is too large: 32000. This model supports at most 16384 completion tokens.",
    "Invalid 'input[3].call_id': string too long. Expected a string with maximum length 64.",
    "Invalid 'tools[0].function.description': string too long.",
    "messages.0.content.1.image.source.base64: image exceeds 10 MB maximum",
    "At least one of the image dimensions exceed max allowed size: 2000 pixels",
    "Request header is too large",
    "Your token has expired",
    "Invalid token",
    "messages: roles must alternate",
    "This request requires more credits, or fewer max_tokens. You can only afford 400.",
    "<html><body>The request could not be satisfied</body></html>",
]


def failure(error, status=400):
    return http_failure(status, {}, to_text(error), "http://host", "")


def test_a_full_context_is_known_in_any_words_and_so_is_the_window_that_they_name():
    found = {said: failure({"error": {"message": said}}) for said in FULL}
    assert [said for said, refusal in found.items() if not refusal.context_full] == []
    assert {said: refusal.window for said, refusal in found.items()} == FULL


def test_other_limits_are_no_full_context():
    assert [said for said in NOT_FULL if failure({"error": {"message": said}}).context_full] == []


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"code": "token_limit_exceeded", "message": "No."}},
        {"error": {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}},
        [{"error": {"message": "The prompt is too long"}}],
        {"detail": "The prompt is too long"},
        {"error": "The prompt is too long"},
    ],
)
def test_the_cause_is_found_wherever_the_body_has_it(body):
    assert failure(body).context_full and failure(body, 500).context_full and not failure(body, 429).context_full


def test_a_model_without_vision_is_told_from_one_bad_image():
    text_only = [
        "No endpoints found that support image input",
        "image input is not supported - hint: you may need to provide the mmproj",
        "messages[1]: unknown variant `image_url`, expected `text`",
        "llama3 is not a multimodal model",
    ]
    this_one = ["The image data does not represent a valid image.", "Unsupported image format", "Could not read image"]
    assert list(filter(error_patterns.means_text_only, text_only + this_one)) == text_only


def test_a_run_of_quotes_after_a_limit_does_not_hang_the_reading():
    quotes = "'" * 3000
    assert error_patterns.limit_named(f"max context {quotes}") is None
    assert error_patterns.limit_named(f"the limit of the model's {quotes} window is 4096") == 4096


# Code that has the words of every kind of error, and quotes of its own.
CODE = (
    'if len(token) > 4096: raise ValueError("prompt is too long")  # don\'t: insufficient funds\n'
    "useContext(Theme); className='w-full'; docker image ls; log({'message': 'context length exceeded'}); retry in 99s"
)
QUOTING = [
    f"error parsing tool call: raw='{CODE}', err=invalid character ']' after object key:value pair",
    f"Failed to parse input at pos 12: {CODE}",
    f"Failed to parse tool call arguments as JSON: syntax error while parsing value; last read: '{CODE}'",
    f"the model produced malformed output: {CODE}",
    f'Unexpected value "{CODE}" in the template',
    f"The template failed on '{CODE * 100}",
    f"The template failed on:\n```\n{CODE}\n```",
    "no handler for 'context_overflow'",
    to_text({"error": {"message": f"error parsing tool call: raw='{CODE}'"}}),
]


@pytest.mark.parametrize("said", QUOTING, ids=range(len(QUOTING)))
def test_what_an_error_quotes_decides_nothing(said):
    relayed = {"message": "Provider returned error", "metadata": {"raw": said}}
    for refusal in failure({"error": said}, 500), failure({"error": relayed}, 500), stream_failure(said):
        assert refusal.info in ("internalServerError", "other") and refusal.retryable
        assert (refusal.window, refusal.retry_after) == (None, None)
    assert failure({"error": said}).info == "other"


def test_members_that_hold_the_request_or_the_answer_are_not_read():
    invalid = failure({"detail": [{"loc": ["body", "stream_options"], "msg": "Not permitted", "input": CODE}]}, 422)
    assert (invalid.info, invalid.said) == ("other", "body stream_options Not permitted")
    groq = failure(
        {"error": {"message": "Please adjust your prompt.", "code": "tool_use_failed", "failed_generation": CODE}}
    )
    assert (groq.info, groq.retryable) == ("other", True)


@pytest.mark.parametrize(
    "said",
    [
        """litellm.BadRequestError: AnthropicException - b'{"type":"error","error":{"message":"%s"}}'""",
        """Error code: 400 - {'error': {'message': "%s", 'code': None}}""",
        """BedrockException - {"message":"%s"}""",
        """{"error": {"message": "%s"}}""",
        """400 {"type":"error","error":{"type":"invalid_request_error","message":"%s"}}""",
    ],
)
def test_an_error_that_a_gateway_passes_on_is_read(said):
    refusal = failure({"error": {"message": said % "the model's prompt is too long: 210000 tokens > 200000 maximum"}})
    assert refusal.context_full and refusal.window == 200_000


def test_a_code_comes_before_any_words():
    error = {"code": "inference_hook_denied", "message": "insufficient funds; prompt is too long"}
    assert failure({"error": error}).info == stream_failure(error).info == "inferenceHookDenied"
    assert stream_failure({"code": 429, "message": "Too many tokens"}).retryable


def test_a_wait_is_found_in_any_form():
    waits = {
        "Please retry in 38.2s.": 38.2,
        "try again in 1m30s": 90,
        "Retry after 2 seconds": 2,
        "try again in 20ms": 0.02,
    }
    assert {said: failure({"error": said}, 429).retry_after for said in waits} == waits
    error = {"message": "Quota exceeded.", "details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "38s"}]}
    assert failure([{"error": error}], 429).retry_after == stream_failure(error).retry_after == 38
    error["details"].append({"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel-FreeTier"}]})
    assert failure([{"error": error}], 429).info == "usageLimitExceeded"
