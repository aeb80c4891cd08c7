"""What every adapter must do, against a service that refuses what the real ones refuse."""

import json
import re
import threading
from typing import get_args

import anyio
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.providers import ProviderConfig
from appserver.protocol.responses_api import message, text_of
from appserver.providers.apis.adapter import OPENING_REASONING
from appserver.providers.events import ItemAdded, ModelError, Usage
from appserver.providers.model_at_provider import ADAPTERS, Target
from appserver.providers.model_probe import Study
from appserver.support.http.messages import HttpError
from tests.harness.apis import APIS, Answer, Refusal
from tests.harness.asking import IMAGE, PIXEL, ask, call, namespace, request, result, tool, user
from tests.harness.service import Plain

pytestmark = pytest.mark.anyio

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@pytest.fixture
def provider(connect, wire_api):
    return connect(wire_api)


def test_every_adapter_can_be_chosen_in_the_config_and_has_a_strict_server():
    choices = get_args(ProviderConfig.model_fields["wire_api"].annotation)
    assert set(ADAPTERS) - {"ollama"} == set(choices) - {"scripted"} == set(APIS)


def adapter_of(wire_api, asked):
    target = Target("test", "test", ProviderConfig(wire_api=wire_api), ConfigValues(), asked.model, Study())
    return target.adapter(asked, target.quirks)


def encode(wire_api, *context, **fields):
    return json.loads(adapter_of(wire_api, request(*context, **fields)).encode())


async def test_reasoning_and_text_stream_and_usage_is_counted(provider, service):
    service.will(Answer(["Hel", "lo ", "é😀"], reasoning="Let me see"))
    heard = await ask(provider)
    assert heard.deltas("text") == ["Hel", "lo ", "é😀"]
    assert heard.deltas("summary", "reasoning") == ["Let m", "e see"]
    reasoning, answer = heard.items
    assert text_of(reasoning["summary"] or reasoning["content"]) == "Let me see"
    assert (answer["role"], text_of(answer["content"])) == ("assistant", "Hello é😀")
    assert [e.item["id"] for e in heard.events if isinstance(e, ItemAdded)] == [reasoning["id"], answer["id"]]
    usage = heard.completed.usage
    assert usage == Usage(input=100, cached=60, cache_write=usage.cache_write, output=20, reasoning=5, total=120)
    assert "Be brief." in service.seen[0].text


async def test_parallel_calls_arrive_whole_and_go_back_with_their_results(provider, service):
    tools = [tool("run"), namespace("mcp__notes", "find"), {"type": "web_search"}]
    service.will(Answer(["On it."], "Two things", [("run", {"cmd": "ls"}), ("mcp__notes.find", {"q": "é"})]))
    items = (await ask(provider, tools=tools)).items
    first, second = items[2:]
    assert (first["name"], first.get("namespace"), json.loads(first["arguments"])) == ("run", None, {"cmd": "ls"})
    assert (second["name"], second["namespace"]) == ("find", "mcp__notes")

    results = result(first["call_id"], "a.txt"), result(second["call_id"], "none")
    assert (await ask(provider, user("hi"), *items, *results, tools=tools)).completed
    assert service.seen[1].calls == [("run", {"cmd": "ls"}, "a.txt"), ("mcp__notes__find", {"q": "é"}, "none")]
    assert "Two things" in service.seen[1].text


@pytest.mark.parametrize("target", APIS)
async def test_what_one_api_gave_another_takes(provider, connect, service, target):
    service.will(Answer(["On it."], "Hmm", [("run", {"n": 1})]))
    _, answer, called = (await ask(provider)).items  # The thread keeps reasoning from another provider back.
    assert (await ask(connect(target), user("hi"), answer, called, result(called["call_id"], "done"))).completed
    assert service.seen[1].calls == [("run", {"n": 1}, "done")]


@pytest.mark.parametrize("source", ["chat", "anthropic"])
async def test_reasoning_stays_with_its_api_when_a_provider_changes_wire_api(provider, connect, service, source):
    service.will(Answer(reasoning="Private", calls=[("run", {})]))
    items = (await ask(connect(source))).items
    assert (await ask(provider, user("hi"), *items, result(items[1]["call_id"], "done"))).completed
    assert ("Private" in service.seen[1].text) == (provider.config.wire_api == source)


async def test_images_from_the_user_and_from_a_tool_reach_the_model(provider, service):
    prompt = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "look"}, IMAGE]}
    assert (await ask(provider, prompt, call("a"), call("b"), result("a", [IMAGE]), result("b", "two"))).completed
    assert service.seen[0].text.count(PIXEL) == 2


async def test_effort_schema_and_output_limit_are_passed_on(connect, service, wire_api):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    await ask(connect(wire_api, {"model_max_output_tokens": 5000}), effort="high", output_schema=schema)
    body = service.seen[0].body
    match wire_api:
        case "responses":
            sent = body["reasoning"]["effort"], body["text"]["format"]["schema"], body["max_output_tokens"]
        case "chat":
            form = body["response_format"]["json_schema"]
            sent = body["reasoning_effort"], form["schema"], body["max_completion_tokens"]
        case "anthropic":
            sent = body["output_config"]["effort"], body["output_config"]["format"]["schema"], body["max_tokens"]
    assert sent == ("high", schema, 5000)


async def test_an_answer_that_is_cut_off_gives_its_text_but_not_its_call_and_fails(provider, service):
    service.will(Answer(["So far"], calls=[("run", '{"cmd": "rm -r /tmp/')], cut_off=True))
    heard = await ask(provider)
    assert [text_of(item["content"]) for item in heard.items] == ["So far"]
    assert "output limit" in heard.error.message and not heard.error.retryable


async def test_a_stream_that_ends_early_or_reports_an_error_can_be_retried(provider, service, api):
    start = list(api.stream(Answer(["a", "b", "c", "d", "e"])))[:4]
    service.will(start, [*start, api.failure("It broke.")])
    ended, failed = await ask(provider), await ask(provider)
    assert ended.error.retryable and ended.deltas("text") and not ended.items
    assert failed.error.retryable and failed.error.message.endswith("It broke.")


async def test_a_full_context_and_an_unknown_model_are_recognised(provider, service, api):
    service.will(Plain(400, api.context_full), Plain(404, api.no_model))
    assert (await ask(provider)).error.context_full
    error = (await ask(provider)).error
    assert (error.info, error.retryable) == ("modelNotFound", False) and "`model`" in error.message


async def test_the_key_is_sent_and_never_shown(connect, service, wire_api, api, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-made/up\n")
    service.will(Plain(401, {"error": {"message": "Bad key sk-made/up"}}), [api.failure("Bad key sk-made/up")])
    provider = connect(wire_api, env_key="TEST_KEY", request_max_retries=3)
    refused, failed = (await ask(provider)).error, (await ask(provider)).error
    assert [seen.headers[api.key_header].removeprefix("Bearer ") for seen in service.seen] == ["sk-made/up"] * 2
    assert "TEST_KEY" in refused.message and not refused.retryable
    for error in refused, failed:
        assert error.message.endswith("Bad key [redacted]") and "sk-made" not in repr(error)


async def test_silence_before_or_after_the_headers_times_out_without_silent_retries(connect, service, wire_api):
    service.will(threading.Event(), Answer(["a", threading.Event()]))
    provider = connect(wire_api, stream_idle_timeout_ms=200, request_max_retries=3)
    for _ in range(2):
        error = (await ask(provider)).error
        assert error.retryable and "stream_idle_timeout_ms" in error.message
    assert len(service.seen) == 2


async def test_a_connection_is_used_again_and_cancelling_closes_it(provider, service):
    service.will(Answer(["one"]), Answer(["a", threading.Event()]))
    await ask(provider)
    with anyio.CancelScope() as scope:

        async def cancel(_):
            scope.cancel()

        await provider.stream(request(), cancel)
    assert await anyio.to_thread.run_sync(service.hung_up.wait, 10)
    assert (await ask(provider)).completed
    first, second, third = (seen.port for seen in service.seen)
    assert first == second != third


@pytest.mark.parametrize("raised", [ValueError("x"), HttpError("x"), ModelError("x"), TimeoutError()])
async def test_what_the_listener_raises_passes_through(provider, raised):
    async def listener(_):
        raise raised

    with pytest.raises(type(raised)) as caught:
        await provider.stream(request(), listener)
    assert caught.value is raised


PATCH = {"type": "custom_tool_call", "call_id": "p", "name": "apply_patch", "input": "*** Begin Patch"}
PASTS = {
    "messages between a call and its output": (
        [user("go"), call("a"), message("developer", "hook"), user("steer"), result("a", "1")],
        [("run", {}, "1")],
    ),
    "an output straight after its call, then more calls": (
        [user("go"), call("a"), result("a", "1"), call("b", n=2), call("c", n=3), result("b", "2"), result("c", "3")],
        [("run", {}, "1"), ("run", {"n": 2}, "2"), ("run", {"n": 3}, "3")],
    ),
    "an id used again in a later turn": (
        [user("go"), call("a", n=1), result("a", "1"), user("again"), call("a", n=2), result("a", "2")],
        [("run", {"n": 1}, "1"), ("run", {"n": 2}, "2")],
    ),
    "ids of another provider": (
        [user("go"), call("f.run:0"), call("x" * 64), result("f.run:0", "1"), result("x" * 64, "2")],
        [("run", {}, "1"), ("run", {}, "2")],
    ),
    "a custom call": (
        [user("go"), PATCH, {"type": "custom_tool_call_output", "call_id": "p", "output": "Done"}],
        [("apply_patch", {"input": "*** Begin Patch"}, "Done")],
    ),
    "an output with no call": ([{"type": "function_call_output", "name": "ci", "output": "build broke"}], []),
    "one role twice": ([user("one"), user("two"), message("assistant", "3"), message("assistant", "4"), user("5")], []),
    "the assistant first and last": ([message("assistant", "Hello"), user("go"), message("assistant", "half")], []),
}


@pytest.mark.parametrize("past", PASTS)
@pytest.mark.parametrize("tools", [[tool("run")], []], ids=["turn", "compaction"])
def test_any_past_is_accepted_and_nothing_is_lost(wire_api, api, past, tools):
    context, calls = PASTS[past]
    body = encode(wire_api, *context, tools=tools)
    assert api.check(body) == (calls if tools or wire_api == "responses" else [])
    for item in context:
        assert text_of(item.get("content") or item.get("output")) in json.dumps(body)


THOUGHT = {"type": "reasoning", "summary": [], "encrypted_content": 'anthropic:{"type":"redacted_thinking"}'}
ids = st.sampled_from(["a", "b", "call", "call_1", "f:0", "x" * 50, ""])
texts = st.sampled_from(["", " \n", "text"])
items = st.one_of(
    st.builds(message, st.sampled_from(["user", "assistant", "developer"]), texts),
    st.just(message("user")),
    st.builds(call, ids, st.sampled_from(["run", "made up", "n" * 80])),
    st.builds(lambda id, arguments: call(id) | {"arguments": arguments}, ids, st.sampled_from(["{", "[]", ""])),
    st.builds(result, ids, texts | st.just([IMAGE]) | st.just([])),
    st.sampled_from([THOUGHT, THOUGHT | {"id": OPENING_REASONING}]),
    st.sampled_from([PATCH, {"type": "web_search_call"}, {"type": "local_shell_call", "call_id": "a", "action": {}}]),
)


@pytest.mark.parametrize("wire_api", ["chat", "anthropic"])
@settings(seeded, max_examples=300)
@given(st.lists(items, min_size=1, max_size=10), st.booleans())
def test_items_in_any_order_make_a_valid_dialogue(wire_api, context, with_tools):
    calls = APIS[wire_api].check(encode(wire_api, *context, tools=[tool("run")] * with_tools))
    made = [item for item in context if item["type"] in ("function_call", "custom_tool_call", "local_shell_call")]
    assert len(calls) == len(made) * with_tools


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("junk", [None, "", "junk", 7, [], [None], {}, {"type": []}])
def test_a_wrong_value_anywhere_in_a_stream_gives_sound_items_or_a_model_error(wire_api, api, junk):
    events = [event for event in api.stream(Answer(["a"], "hm", [("run", {"n": 1})])) if isinstance(event, dict)]
    for holder, key in list(places(events)):
        kept, holder[key] = holder[key], junk
        adapter = adapter_of(wire_api, request())
        try:
            adapter.feed([*(json.dumps(event).encode() for event in events), b"[DONE]"])
            assert adapter.completed
        except ModelError as error:
            assert error.message
        holder[key] = kept
        for item in (event.item for event in adapter.events if hasattr(event, "item")):
            needed = {
                "message": {"role": str, "content": list},
                "reasoning": {"summary": list},
                "function_call": {"name": str, "call_id": str, "arguments": str},
            }
            assert all(isinstance(item[name], kind) for name, kind in needed.get(item["type"], {}).items())


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"tool_call_id": "a"|"tool_use_id": "a"|"call_id": "a", "output"', "z", "without its"),
        ('"name": "run"', "bad name", "bad tool name"),
        (r'"arguments": "\{\}"|"input": \{\}', "{", "arguments are not JSON"),
    ],
)
def test_the_service_is_as_strict_as_these_tests_assume(wire_api, api, old, new, reason):
    body = json.dumps(encode(wire_api, user("go"), call("a"), result("a", "1")))
    broken = re.sub(old, lambda found: re.sub(r'(?<=: )("[^"]*"|\{\})', f'"{new}"', found[0], count=1), body)
    with pytest.raises(Refusal, match=reason):
        api.check(json.loads(broken))


@pytest.mark.parametrize(("edit", "reason"), [("drop", "a call without its result"), ("empty", "empty message")])
def test_the_service_refuses_a_missing_result_and_an_empty_message(wire_api, api, edit, reason):
    body = encode(wire_api, user("go"), call("a"), result("a", "1"))
    messages = body.get("messages") or body["input"]
    if edit == "drop":
        messages[-1] = {"type": "message", "role": "user", "content": [{"type": "text", "text": "next"}]}
    else:
        messages[-3]["content"] = []
    with pytest.raises(Refusal, match=reason):
        api.check(body)
