"""What is particular to each API, and to the servers that imitate it."""

import json
import re

import pytest

from appserver.protocol.responses_api import message, text_of
from appserver.providers.apis.flat_tools import FlatTools
from appserver.providers.events import ModelError
from tests.harness.apis import NAME, Answer, chunk, content_block, signed
from tests.harness.asking import ask, call, namespace, request, result, tool, user
from tests.harness.rig import output, response
from tests.harness.service import Plain

pytestmark = pytest.mark.anyio

DONE = b"data: [DONE]\n\n"


def test_flat_names_fit_are_unique_and_map_back():
    long = "t" * 70
    toolbox = FlatTools([tool("a__b"), namespace("a", "b", "c.d", "c_d", long + "1", long + "2")])
    flat = [function["name"] for function in toolbox.functions]
    assert len(set(flat)) == 6 and all(re.fullmatch(NAME, name) for name in flat)
    members = [{"namespace": "a", "name": name} for name in ("b", "c.d", "c_d", long + "1", long + "2")]
    assert list(map(toolbox.original_name, flat)) == [{"name": "a__b"}, *members]
    assert toolbox.original_name("functions.made up") == {"name": "functions_made_up"}


async def test_a_responses_request_carries_the_context_unchanged_and_the_thread_ids(connect, service):
    metadata = {"thread_id": "t", "session_id": "s", "turn_id": "u"}
    item = user("hi") | {"unknown": [1]}
    await ask(connect(), item, metadata=metadata, originator="édit", service_tier="flex")
    await ask(connect(), model="gpt-5.5")
    unknown, known = service.seen
    assert unknown.body["input"] == [message("developer", "Be brief."), item]
    assert (unknown.body["client_metadata"], unknown.body["prompt_cache_key"]) == (metadata, "s")
    assert (unknown.headers["thread-id"], unknown.headers["originator"].encode("latin-1").decode()) == ("t", "édit")
    assert (unknown.body["reasoning"], unknown.body["service_tier"]) == ({"summary": "auto"}, "flex")
    assert (known.body["reasoning"], known.body["text"]) == ({"effort": "medium"}, {"verbosity": "low"})


async def test_responses_items_are_mended_or_dropped(connect, service):
    items = [
        {"type": "message", "id": None, "content": "bare"},
        {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
        {"type": "function_call", "name": "run", "arguments": {"n": 1}},
        {"type": "function_call", "arguments": "{}"},
        {"type": "compaction_summary", "encrypted_content": "x"},
    ]
    service.will(response(b"data: {broken\n\n", *map(output, items)))
    bare, refusal, called, compaction = (await ask(connect())).items
    assert (bare, refusal) == (message("assistant", "bare"), message("assistant", "No."))
    assert called["call_id"] and called["arguments"] == '{"n":1}'
    assert compaction == {"type": "compaction", "encrypted_content": "x"}


@pytest.mark.parametrize(
    "last",
    [
        {"type": "response.completed", "response": {"end_turn": False}},
        {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "interrupted"}}},
    ],
)
async def test_a_response_can_ask_for_another_request(connect, service, last):
    service.will([last])
    assert (await ask(connect())).completed.end_turn is False


async def test_the_compact_endpoint_returns_the_new_history(connect, service):
    history = [user("kept"), {"type": "compaction", "encrypted_content": "x"}]
    service.will(Plain(200, {"output": history}), Plain(200, {"output": []}))
    assert (await connect().compacted(request()))[0] == history
    assert (service.seen[0].path, set(service.seen[0].body)) == ("/v1/responses/compact", {"model", "input"})
    with pytest.raises(ModelError, match="no `output`"):
        await connect().compacted(request())


def piece(name=None, arguments=None, **fields):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


TWO_CALLS = {
    "no index": [piece("a", '{"n"', id="1"), piece(None, ":1}"), piece("b", "{}", id="2")],
    "no index, interleaved": [piece("a", '{"n"', id="1"), piece("b", "{}", id="2"), piece(None, ":1}", id="1")],
    "no id": [piece("a", '{"n"', index=0), piece("b", "", index=1), piece(None, ":1}", index=0)],
    "neither": [piece("a", '{"n"'), piece(None, ":1}"), piece("b", "")],
    "every index 0": [piece("a", '{"n":1}', id="1", index=0), piece("b", "{}", id="2", index=0)],
    "name repeated": [piece("a", '{"n"', id="1", index=0), piece("a", ":1}", id="1", index=0), piece("b", index=1)],
    "an index only at first": [piece("a", '{"n"', id="1", index=0), piece(None, ":1}"), piece("b", "{}", index=1)],
    "an index only later": [piece("a", '{"n"', id="1"), piece(None, ":1}", index=0), piece("b", "{}", index=1)],
    "a new id each time": [piece("a", '{"n"', id="1"), piece(None, ":1}", id="2"), piece("b", "{}", id="3")],
    "the name last": [piece("a", '{"n":1}', index=0), piece(None, "{}", index=1), piece("b", index=1)],
    "one id for all": [piece("a", '{"n":1}', id="1", index=0), piece("b", "{}", id="1", index=0)],
    "arguments as an object": [piece("a", {"n": 1}, index=0), piece("b", {}, index=1)],
}


@pytest.mark.parametrize("style", TWO_CALLS)
async def test_chat_calls_are_taken_as_they_come(connect, service, style):
    service.will([chunk(content="\n\n"), *TWO_CALLS[style], chunk("stop"), DONE])
    heard = await ask(connect("chat"))
    assert heard.calls == [("a", '{"n":1}'), ("b", "{}")]
    assert len({item["call_id"] for item in heard.items}) == (1 if style == "one id for all" else 2)


@pytest.mark.parametrize(("names", "called"), [(["a", "b"], ["a", "b"]), (["ru", "n"], ["run"]), (["a", "a"], ["a"])])
async def test_bare_names_are_two_calls_only_if_they_are_two_tools(connect, service, names, called):
    service.will([*map(piece, names), DONE])
    heard = await ask(connect("chat"), tools=[tool("a"), tool("b"), tool("run")])
    assert heard.calls == [(name, "{}") for name in called]


@pytest.mark.parametrize("ending", [[chunk("stop")], [DONE], [b"data: " + json.dumps(chunk("stop")).encode()]])
async def test_a_chat_stream_needs_only_one_sign_of_its_end(connect, service, ending):
    service.will([b": keep-alive\n\n", {"choices": []}, chunk(content="\n"), chunk(content="hi"), *ending])
    heard = await ask(connect("chat"))
    assert ([text_of(item["content"]) for item in heard.items], heard.completed.usage.estimated) == (["\nhi"], True)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_chat_reasoning_goes_back_under_the_name_it_came_with(connect, service, field):
    service.will([chunk(**{field: "Hmm"}), piece("run", "{}", id="a"), DONE])
    items = (await ask(connect("chat"))).items
    await ask(connect("chat"), user("hi"), *items, result("a", "done"))
    sent = service.seen[1].body["messages"][2]
    assert {key: sent[key] for key in sent if key.startswith("reasoning")} == {field: "Hmm"}


@pytest.mark.parametrize("between", [[], [chunk(content="Looking.")]])
async def test_openrouters_signed_reasoning_goes_back_whole_with_its_calls(connect, service, between):
    text = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    sealed = [{"type": "reasoning.encrypted", "index": 1, "data": data} for data in "xy"]
    thinking = [chunk(reasoning=word, reasoning_details=[text | {"text": word, "signature": None}]) for word in "ab"]
    signature = chunk(reasoning_details=[text | {"signature": "signed"}])
    service.will([*thinking, signature, *between, piece("run", "{}", id="a"), chunk(reasoning_details=sealed), DONE])
    heard = await ask(connect("chat"))
    await ask(connect("chat"), user("hi"), *heard.items, result("a", "done"))
    sent = service.seen[1].body["messages"][2]
    assert sent["reasoning_details"] == [text | {"text": "ab", "signature": "signed"}, *sealed]
    assert heard.deltas("reasoning") == ["a", "b"] and len(sent["tool_calls"]) == 1


async def test_instructions_open_a_chat_and_later_ones_are_marked(connect, service):
    await ask(connect("chat"), message("developer", "Rules"), user("hi"), message("developer", "More"))
    assert service.seen[0].body["messages"] == [
        {"role": "system", "content": "Be brief.\n\nRules"},
        {"role": "user", "content": "hi\n\n<system>\nMore\n</system>"},
    ]


def stopping(reason):
    return {"type": "message_delta", "delta": {"stop_reason": reason}}


async def test_thinking_goes_back_intact_and_in_place(connect, service):
    blocks = [
        signed(""),
        {"type": "text", "text": "First"},
        {"type": "tool_use", "id": "a", "name": "run", "input": {"n": 1}},
        {"type": "redacted_thinking", "data": "opaque"},
        signed("Then é"),
        {"type": "tool_use", "id": "b", "name": "run", "input": {}},
    ]
    service.will(
        [*(event for at, block in enumerate(blocks) for event in content_block(at, block)), stopping("tool_use")]
    )
    items = (await ask(connect("anthropic"))).items
    await ask(connect("anthropic"), user("hi"), *items, result("a", "1"), result("b", "2"))
    assert service.seen[1].body["messages"][1] == {"role": "assistant", "content": blocks}


def use(name, **fields):
    return {"type": "content_block_start", "content_block": {"type": "tool_use", "name": name, "input": {}}, **fields}


def fragment(text, **fields):
    return {"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": text}, **fields}


def stop(**fields):
    return {"type": "content_block_stop", **fields}


TWO_USES = {
    "no index": [use("a"), fragment('{"n"'), fragment(":1}"), stop(), use("b"), fragment(""), stop()],
    "no stop": [use("a", index=0), fragment('{"n":1}', index=0), use("b", index=1)],
    "every index 0": [use("a", index=0), fragment('{"n":1}', index=0), use("b", index=0), fragment("{}", index=0)],
    "interleaved": [use("a", index=0), fragment('{"n"', index=0), use("b", index=1), fragment(":1}", index=0)],
    "a late stop": [*content_block(0, signed("hm")), use("a", index=1), stop(index=0), fragment('{"n":1}'), use("b")],
}


@pytest.mark.parametrize("style", TWO_USES)
async def test_anthropic_calls_are_taken_as_they_come(connect, service, style):
    service.will([*TWO_USES[style], stopping("tool_use")])
    heard = await ask(connect("anthropic"))
    assert heard.calls == [("a", '{"n":1}'), ("b", "{}")]
    assert len({item["call_id"] for item in heard.items if "call_id" in item}) == 2


async def test_schema_keywords_that_anthropic_does_not_enforce_move_into_descriptions(connect, service):
    def schema(title, tags):
        fields = {"title": title, "maxLength": tags, "day": {"type": "string", "format": "date"}}
        return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}

    title = {"type": "string", "description": "Short."}
    tags = {"type": "array", "minItems": 1}
    given = schema(title | {"maxLength": 36}, tags | {"items": {"oneOf": [{"type": "integer", "minimum": 0}]}})
    await ask(connect("anthropic"), output_schema=given)
    assert service.seen[0].body["output_config"]["format"]["schema"] == schema(
        title | {"description": 'Short.\n\nIt must also meet {"maxLength":36}'},
        tags | {"items": {"anyOf": [{"type": "integer", "description": 'It must also meet {"minimum":0}'}]}},
    )


async def test_an_error_event_without_its_wrapper_is_understood(connect, service):
    service.will([b'event: error\ndata: {"type": "exceed_context_size_error", "message": "Too long."}\n\n'])
    assert (await ask(connect("anthropic"))).error.context_full


async def test_a_refusal_carries_its_explanation(connect, service):
    delta = {"stop_reason": "refusal", "stop_details": {"type": "refusal", "explanation": "It is unsafe."}}
    service.will([{"type": "message_delta", "delta": delta}])
    assert (await ask(connect("anthropic"))).error.message == "The model refused to answer. It is unsafe."


@pytest.mark.parametrize("wire_api", ["responses", "chat"])
async def test_the_default_service_tier_is_left_unsaid(connect, service, wire_api):
    for tier in None, "default", "fast", "flex":
        await ask(connect(wire_api), service_tier=tier)
    assert [seen.body.get("service_tier") for seen in service.seen] == [None, None, "priority", "flex"]


async def test_the_cache_is_marked_after_the_system_and_where_the_last_two_requests_end(connect, service):
    service.will(Answer(["ok"]))
    heard = await ask(
        connect("anthropic"), user("1"), message("assistant", "2"), user("3"), call("a"), result("a", "5")
    )
    seen = service.seen[0]
    marked = ["cache_control" in each["content"][-1] for each in seen.body["messages"]]
    assert marked == [False, False, True, False, True] and "cache_control" in seen.body["system"][-1]
    assert (seen.headers["anthropic-version"], heard.completed.usage.cache_write) == ("2026-10-21", 10)


@pytest.mark.parametrize(
    ("model", "effort", "thinking", "sent"),
    [
        ("claude-sonnet-5-6", None, None, None),
        ("claude-sonnet-5-6", "none", None, None),
        ("claude-opus-4-6", "minimal", {"type": "adaptive", "display": "summarized"}, {"effort": "low"}),
        ("claude-opus-5", "ultra", {"type": "adaptive", "display": "summarized"}, {"effort": "max"}),
        ("claude-haiku-4-5-20251001", "high", {"type": "enabled", "budget_tokens": 16_000}, None),
    ],
)
async def test_effort_becomes_the_thinking_that_the_model_takes(connect, service, model, effort, thinking, sent):
    await ask(connect("anthropic"), model=model, effort=effort)
    body = service.seen[0].body
    assert (body.get("thinking"), body.get("output_config")) == (thinking, sent)


async def test_anthropic_stop_reasons_that_are_no_whole_answer(connect, service):
    reasons = "refusal", "schema_enforcement_failed", "model_context_window_exceeded", "pause_turn"
    service.will(*([stopping(reason)] for reason in reasons))
    refused, unfit, full, paused = [await ask(connect("anthropic")) for _ in reasons]
    assert "refused" in refused.error.message and "outputSchema" in unfit.error.message
    assert full.error.context_full and paused.completed.end_turn is False
