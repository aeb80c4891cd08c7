"""Vendors' quirks, known by name or learned from a refusal."""

import base64
import json

import pytest

from appserver.protocol.responses_api import message
from tests.harness.asking import ask, call, result, tool, user
from tests.harness.rig import say
from tests.harness.vendors import chat, chat_call, claude, images, notices, png, refusal, side, stream

pytestmark = pytest.mark.anyio

HISTORY = user("hi"), message("assistant", "Hello."), user("go"), call("toolu_1"), result("toolu_1", "done"), user("on")


def roles(body):
    return " ".join(each["role"] for each in body["messages"])


def first_call(body):
    return next(each["tool_calls"][0] for each in body["messages"] if "tool_calls" in each)


# What a vendor says, when it says so, and a model whose name spares the first refusal.
RULES = {
    "Unexpected role 'user' after role 'tool'": (lambda body: "tool user" in roles(body), "devstral-2"),
    "Tool call id was toolu_1 but must be a-z, A-Z, 0-9, with a length of 9.": (
        lambda body: len(first_call(body)["id"]) != 9,
        "devstral-2",
    ),
    "max_completion_tokens: Extra inputs are not permitted": (lambda body: "max_tokens" not in body, "mistral-large"),
    "Function call is missing a thought_signature": (lambda body: "extra_content" not in first_call(body), "gemini-3"),
    "The `reasoning_content` in the thinking mode must be passed back to the API.": (
        lambda body: "reasoning_content" not in body["messages"][2],
        "deepseek-v4",
    ),
    "Unknown field: stream_options": (lambda body: "stream_options" in body, None),
    "Unsupported parameter: 'temperature' is not supported with this model.": (
        lambda body: "temperature" in body,
        None,
    ),
    "m does not support tools": (lambda body: "tools" in body, None),
}


@pytest.mark.parametrize("said", RULES)
async def test_a_rule_costs_one_refusal_at_most(stand_in, said):
    breaks, known_model = RULES[said]
    values = {"model_max_output_tokens": 99, "model_temperature": 0.5}
    provider, server = stand_in(lambda path, headers, body: refusal(said) if breaks(body) else chat(), values=values)
    first, second = await ask(provider, *HISTORY), await ask(provider, *HISTORY)
    assert first.completed and second.completed and len(server.bodies) == 3
    assert (len(notices(first)), notices(second)) == ("temperature" in said or "support tools" in said, [])
    if known_model:
        assert (await ask(provider, *HISTORY, model=known_model)).completed and len(server.bodies) == 4


async def test_a_change_that_does_not_help_is_not_kept(stand_in):
    provider, server = stand_in(lambda *request: refusal("Unknown field: stream_options"))
    for _ in range(2):
        assert "stream_options" in (await ask(provider)).error.message
    assert ["stream_options" in body for body in server.bodies] == [True, False] * 2


async def test_reasoning_and_signatures_go_back_only_to_their_own_provider(stand_in):
    reply = chat({"reasoning_content": "Hm."}, chat_call("run", {"extra_content": {"google": "signed"}}))
    own, at_own = stand_in(lambda *request: reply)
    other, at_other = stand_in(lambda *request: reply, provider_id="groq")
    items = (await ask(own)).items
    for provider in own, other:
        await ask(provider, user("hi"), *items, result(items[-1]["call_id"], "done"))
    back = at_own.bodies[-1]["messages"][2]
    assert (back["reasoning_content"], back["tool_calls"][0]["extra_content"]) == ("Hm.", {"google": "signed"})
    assert not any(word in json.dumps(at_other.bodies) for word in ("reasoning_content", "signed"))


async def test_reasoning_in_older_rollouts_still_goes_back(stand_in):
    provider, server = stand_in(lambda *request: chat())
    thought = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}
    old = [thought | {"encrypted_content": sealed} for sealed in ("chat:reasoning", 'chat:details:[{"a":1}]')]
    await ask(provider, user("hi"), *old, call("a"), result("a", "done"))
    back = server.bodies[-1]["messages"][2]
    assert (back["reasoning"], back["reasoning_details"]) == ("Hm.", [{"a": 1}])


async def test_reasoning_that_was_never_sealed_is_left_out_with_the_ids_that_depend_on_it(stand_in):
    lost = refusal("Item with id 'rs_1' not found. Items are not persisted when `store` is set to false.", 404)
    provider, server = stand_in(
        lambda p, h, body: lost if "rs_1" in json.dumps(body) else stream(say("ok")), "responses"
    )
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}
    assert (await ask(provider, user("hi"), thought, call("a") | {"id": "fc_1"}, result("a", "done"))).completed
    assert server.bodies[-1]["input"][2:] == [call("a"), result("a", "done")]


def picture(*sides):
    urls = [f"data:image/png;base64,{base64.b64encode(png(each, 1)).decode()}" for each in sides]
    return user("Look.") | {"content": [{"type": "input_image", "image_url": url} for url in urls]}


@pytest.mark.parametrize(
    ("refused", "sides", "kept"),
    [
        (refusal("Could not process image"), (1, 9, 2), [1, 2]),
        (
            refusal("An image is too wide", details={"paths": ["messages.0.content.5"]}),
            (1, 2, 3, 4, 5, 9),
            [1, 2, 3, 4, 5],
        ),
        (refusal("Could not process image"), (9, 1, 9, 8), []),
        (refusal("Bad base64"), (9,), []),
    ],
)
async def test_only_the_refused_image_is_lost_if_it_can_be_found(stand_in, refused, sides, kept):
    def answer(path, headers, body):
        return refused if any(side(image) > 7 for image in images(body)) else claude()

    provider, server = stand_in(answer, "anthropic")
    heard = await ask(provider, picture(*sides))
    assert list(map(side, images(server.bodies[-1]))) == kept and "refused an image" in notices(heard)[0]
    asked = len(server.bodies)
    assert (await ask(provider, picture(*sides), message("assistant", "ok"), picture(6))).completed
    assert list(map(side, images(server.bodies[-1]))) == [*kept, 6] and len(server.bodies) == asked + 1


async def test_a_text_only_model_is_not_asked_twice_with_images(stand_in):
    refused = refusal("image input is not supported", 500, type="server_error")
    provider, server = stand_in(lambda path, headers, body: refused if images(body) else chat(), request_max_retries=4)
    first, second = await ask(provider, picture(1)), await ask(provider, picture(1, 2))
    assert "takes no images" in notices(first)[0] and second.completed and not notices(second)
    assert len(server.bodies) == 3 and not provider.abilities("m").vision


async def test_property_names_that_claude_refuses_are_mapped_both_ways(stand_in):
    inner = {"type": "object", "properties": {"a b": {}}}
    schema = {"type": "object", "properties": {"$top": inner, "_top": {}}, "required": ["$top"]}
    given = {"_top_3": {"a_b": 1}, "_top": 2}
    provider, server = stand_in(lambda *request: chat(chat_call("run", **given)))
    fields = {"model": "anthropic/claude-opus", "tools": [tool("run") | {"parameters": schema}]}
    heard = await ask(provider, **fields)
    offered = server.bodies[-1]["tools"][0]["function"]["parameters"]
    assert (list(offered["properties"]), offered["required"]) == (list(given), ["_top_3"])
    assert heard.calls == [("run", '{"$top":{"a b":1},"_top":2}')]
    await ask(provider, user("hi"), *heard.items, **fields)
    assert json.loads(first_call(server.bodies[-1])["function"]["arguments"]) == given
