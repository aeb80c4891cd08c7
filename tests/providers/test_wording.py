"""Telling what an error means from its words."""

import pytest

from appserver.providers import error_patterns
from appserver.providers.failures import http_failure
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
