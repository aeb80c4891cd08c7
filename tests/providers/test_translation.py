"""A thread's translation is kept between its requests, and is always what a fresh one would be."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appserver.protocol.responses_api import ContextItem, message
from appserver.providers.apis.adapter import Terms
from appserver.providers.model_at_provider import adapter_for
from appserver.providers.quirks import Quirks
from tests.harness.asking import IMAGE, call, request, result, tool, user

TRANSLATED = pytest.mark.parametrize("translated", ["chat", "anthropic", "ollama"])
THOUGHT = {"type": "reasoning", "summary": [], "content": [{"text": "hm"}], "encrypted_content": "chat:reasoning"}
IDS = st.sampled_from(["a", "b", "functions.run:0"])
ITEMS = st.one_of(
    st.sampled_from(
        [user("u"), message("developer", "d"), message("assistant", "x"), message("assistant", " "), THOUGHT]
    ),
    st.builds(call, IDS),
    st.builds(result, IDS, st.sampled_from(["out", [IMAGE]])),
)
# Items to drop from the end, items to add, and the tools on offer.
STEPS = st.tuples(
    st.sampled_from([0, 0, 0, 0, 1, 5]), st.lists(ITEMS, max_size=6), st.sampled_from([[tool("run")]] * 5 + [[]])
)


def encoded(api, asked, memo):
    return adapter_for(api)(asked, Terms("vendor", Quirks(), 100_000, None, None, None, None, {}, memo=memo)).encode()


@TRANSLATED
@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(STEPS, min_size=4, max_size=12))
def test_it_is_the_same_however_the_context_came_about(translated, steps):
    context, memo = [], {}
    for dropped, added, tools in steps:
        context = context[: max(0, len(context) - dropped)] + added
        asked = request(*context, tools=tools)
        assert encoded(translated, asked, memo) == encoded(translated, asked, None)


@TRANSLATED
def test_only_what_was_added_is_read(translated, monkeypatch):
    history, memo, read = (
        [item for n in range(50) for item in (user("u"), call(f"c{n}"), result(f"c{n}", "out"))],
        {},
        [],
    )
    encoded(translated, request(*history), memo)
    decode = ContextItem.decode
    monkeypatch.setattr(ContextItem, "decode", lambda item: read.append(item) or decode(item))
    encoded(translated, request(*history, user("more")), memo)
    assert read == [ContextItem.of(user("more"))]
