"""Reading a provider's JSON."""

from appserver.providers.events import Usage
from appserver.providers.lenient_json import openai_usage


def test_a_count_too_large_to_add_up_and_store_is_no_count():
    reported = {"prompt_tokens": (1 << 64) - 1, "completion_tokens": 7, "cost": 1e308}
    assert openai_usage(reported, "prompt_tokens", "completion_tokens") == Usage(output=7, total=7)
