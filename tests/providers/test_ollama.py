"""Ollama's own API, and its `/v1` where there is no other."""

import json

import pytest

from appserver.providers.models.descriptions import ollama_window_to_ask_for
from tests.harness.asking import IMAGE, PIXEL, ask, result, tool, user
from tests.harness.vendors import chat, notices

pytestmark = pytest.mark.anyio

SHOWN = {
    "capabilities": ["completion", "tools", "vision"],
    "model_info": {
        "general.parameter_count": 8 * 10**9,
        "llama.context_length": 131_072,
        "llama.block_count": 32,
        "llama.embedding_length": 4096,
        "llama.attention.head_count": 32,
        "llama.attention.head_count_kv": 8,
    },
}


def running(window=None):
    return {"/api/ps": {"models": [{"name": "m:latest", "context_length": window}] if window else []}}


def lines(*messages, reason="stop", taken=100, given=5):
    last = {"done": True, "done_reason": reason, "prompt_eval_count": taken, "eval_count": given}
    events = [*({"message": message, "done": False} for message in messages or [{"content": "ok"}]), last]
    return b"".join(json.dumps(event).encode() + b"\n" for event in events)


@pytest.fixture
def ollama(stand_in):
    def ollama(native, compatible=None, loaded=16_384, provider_id="ollama", **keys):
        def answer(path, headers, body):
            return {"/api/show": lambda _: SHOWN, "/api/chat": native, "/v1/chat/completions": compatible}[path](body)

        return stand_in(answer, pages=running(loaded), provider_id=provider_id, **keys)

    return ollama


@pytest.mark.parametrize("provider_id", ["ollama", "another-name"])
async def test_a_round_of_calls_keeps_the_models_own_settings(ollama, provider_id):
    call = {"function": {"name": "run", "arguments": {"n": 1}}}
    reply = lines({"thinking": "Hm."}, {"content": "On "}, {"content": "it."}, {"tool_calls": [call]})
    provider, server = ollama(lambda body: reply, provider_id=provider_id)
    heard = await ask(provider)
    assert (heard.deltas("reasoning", "text"), heard.calls) == (["Hm.", "On ", "it."], [("run", '{"n":1}')])
    assert (heard.completed.usage.total, notices(heard), provider.abilities("m").small) == (105, [], True)

    call_id = heard.items[-1]["call_id"]
    await ask(provider, user("hi"), *heard.items, result(call_id, [{"type": "input_text", "text": "done"}, IMAGE]))
    body = server.bodies[-1]
    assert (body["options"], body["truncate"], body["shift"]) == ({"num_ctx": 16_384}, False, False)
    said, returned, shown = body["messages"][2:]
    assert said == {"role": "assistant", "content": "On it.", "thinking": "Hm.", "tool_calls": [call | {"id": call_id}]}
    assert (returned["role"], returned["tool_name"], shown["images"]) == ("tool", "run", [PIXEL])
    assert server.paths.count("/api/show") == 1


async def test_the_users_settings_reach_it_within_the_models_limit(ollama):
    values = {"model_context_window": 10**6, "model_temperature": 0.0, "model_max_output_tokens": 50}
    provider, server = ollama(
        lambda body: lines(), values=values, extra_body={"options": {"top_k": 3}, "keep_alive": -1}
    )
    await ask(provider, effort="high", output_schema={"type": "object"})
    body = server.bodies[-1]
    assert body["options"] == {"num_ctx": 131_072, "num_predict": 50, "temperature": 0, "top_k": 3}
    assert (body["keep_alive"], body["think"], body["format"]) == (-1, "high", {"type": "object"})


@pytest.mark.parametrize(
    ("model", "effort", "sent"),
    [
        ("qwen3.8:27b", "low", "low"),
        ("qwen3.8:27b", "xhigh", "max"),
        ("gpt-oss:20b", "max", "high"),
        ("m", "none", False),
    ],
)
async def test_the_level_of_effort_reaches_any_model(ollama, model, effort, sent):
    provider, server = ollama(lambda body: lines())
    await ask(provider, model=model, effort=effort)
    assert server.bodies[-1]["think"] == sent


async def test_an_older_server_is_given_the_level_that_it_takes(ollama):
    refusals = {
        "max": 'invalid think value: "max" (must be "high", "medium", "low", true, or false)',
        "high": 'think value "high" is not supported for this model',
    }
    provider, server = ollama(
        lambda body: lines() if body["think"] is True else (400, {"error": refusals[body["think"]]})
    )
    for _ in range(2):
        assert (await ask(provider, effort="max")).error is None
    assert [body["think"] for body in server.bodies if "think" in body] == ["max", "high", True, True]


@pytest.mark.parametrize(
    ("model", "family", "window"), [("gpt-oss:120b-cloud", "gptoss", 131_072), ("glm-5.2:cloud", "glm5.2", 1_000_000)]
)
async def test_a_cloud_model_has_its_whole_window(stand_in, model, family, window):
    """Ollama passes the cloud's page on, and adds no `remote_host`. One architecture's name has a dot."""
    shown = {"model_info": {f"{family}.vision.context_length": 77, f"{family}.context_length": window}}
    provider, _ = stand_in(lambda *request: shown, pages=running(), provider_id="ollama")
    await provider.learn(model)
    assert provider.abilities(model).window == window


async def test_a_tools_schema_is_written_out_in_the_keywords_that_ollama_keeps(ollama):
    def ref(name):
        return {"$ref": f"#/$defs/{name}"}

    text = {"type": "string"}
    issue = {"type": "object", "properties": {"title": text}, "required": ["title"]}
    tree = {"type": "object", "properties": {"below": {"type": "array", "items": ref("Tree")}}}
    doubling = {f"D{n}": {"type": "object", "properties": dict.fromkeys("ab", ref(f"D{n + 1}"))} for n in range(400)}
    properties = {
        "issue": ref("Issue") | {"description": "To file."},
        "either": {"oneOf": [ref("Issue"), text]},
        "both": {"allOf": [ref("Issue"), {"properties": {"body": text}, "required": ["body"]}]},
        "tree": ref("Tree"),
        "huge": ref("D0"),
    }
    schema = {"type": "object", "$defs": {"Issue": issue, "Tree": tree, **doubling}, "properties": properties}
    provider, server = ollama(lambda body: lines())
    await ask(provider, tools=[tool("file_issue") | {"parameters": schema}])
    sent = server.bodies[-1]["tools"][0]["function"]["parameters"]
    assert "$" not in json.dumps(sent) and sent["properties"].pop("huge")["type"] == "object"
    assert sent["properties"] == {
        "issue": issue | {"description": "To file."},
        "either": {"anyOf": [issue, text]},
        "both": {"type": "object", "properties": {"title": text, "body": text}, "required": ["title", "body"]},
        "tree": {"type": "object", "properties": {"below": {"type": "array", "items": {"type": "object"}}}},
    }


def test_the_window_is_what_the_model_and_the_machine_allow():
    short = {"model_info": {"llama.context_length": 8192}}
    assert [ollama_window_to_ask_for(SHOWN, 4096, gib << 30) for gib in (64, 8, 2)] == [32_768, 16_384, 8192]
    assert ollama_window_to_ask_for(SHOWN, 65_536, 8 << 30) == 65_536
    assert ollama_window_to_ask_for(SHOWN | {"parameters": "stop x\nnum_ctx   50000"}, None, None) == 50_000
    assert ollama_window_to_ask_for(SHOWN | {"remote_host": "cloud"}, None, 1) == 131_072
    assert ollama_window_to_ask_for(short, None, None) == 8192


async def test_the_window_is_halved_until_the_model_loads(ollama):
    refused = 500, {"error": "model requires more system memory (9 GiB) than is available (6 GiB)"}
    provider, server = ollama(lambda body: refused if body["options"]["num_ctx"] > 5000 else lines())
    assert (await ask(provider)).completed and provider.abilities("m").window == 4096
    assert server.paths.count("/api/chat") == 3


async def test_an_unfinished_answer_runs_no_call(ollama):
    calling = {"tool_calls": [{"function": {"name": "run", "arguments": {}}}]}
    replies = [
        lines(calling, reason="length"),
        lines(reason="length", taken=16_379),
        lines(calling).partition(b"\n")[0],
    ]
    replies += [(400, {"error": "the input length exceeds the context length"}), b'{"error": "runner stopped"}\n']
    provider, _ = ollama(lambda body: replies.pop(0))
    heard = [await ask(provider) for _ in range(5)]
    assert [each.error.context_full for each in heard] == [False, True, False, True, False]
    assert [each.error.retryable for each in heard] == [False, False, True, False, True]
    assert not any(each.calls for each in heard)


DROPPED = lines({"content": ""}, given=30)
DICTATED = lines({"content": '{"name": "run", '}, {"content": '"arguments": {"n": 1}}'}, given=30)


async def test_a_call_that_the_server_dropped_is_asked_for_again_with_a_grammar(ollama):
    replies = [DROPPED, DICTATED, lines()]
    provider, server = ollama(lambda body: replies.pop(0))
    first, second, _ = [await ask(provider) for _ in range(3)]
    assert (first.items, first.completed.end_turn, first.completed.usage.output) == ([], False, 30)
    assert (second.calls, second.deltas("text"), second.completed.end_turn) == ([("run", '{"n":1}')], [], True)
    before, insisting, after = (body.get("format") for body in server.bodies[-3:])
    assert (before, insisting["properties"]["name"], after) == (None, {"enum": ["run"]}, None)


@pytest.mark.parametrize(("reply", "said"), [(DROPPED, []), (lines(), ["ok"]), (lines({"content": "[1]"}), ["[1]"])])
async def test_a_call_is_insisted_on_once_and_text_in_its_place_is_an_answer(ollama, reply, said):
    replies = [DROPPED, reply]
    provider, _ = ollama(lambda body: replies.pop(0))
    await ask(provider)
    heard = await ask(provider)
    assert (heard.calls, heard.deltas("text"), heard.completed.end_turn) == ([], said, True)


async def test_no_call_is_insisted_on_after_new_input_or_where_none_can_have_been_dropped(ollama):
    replies = [DROPPED, lines(), DROPPED, DROPPED, lines({"content": ""}, given=1)]
    provider, server = ollama(lambda body: replies.pop(0))
    await ask(provider, user("hi"))
    await ask(provider, user("hi"), user("stop"))
    assert "format" not in server.bodies[-1]
    for fields in {"tools": []}, {"output_schema": {"type": "object"}}, {}:
        assert (await ask(provider, **fields)).completed.end_turn


@pytest.mark.parametrize("keys", [{}, {"capabilities": {"native_api": False}}])
async def test_on_v1_what_would_be_cut_is_refused_and_the_small_window_is_warned_of(ollama, keys):
    provider, server = ollama(lambda body: (404, {}), lambda body: chat(), loaded=4096, **keys)
    heard = await ask(provider)
    assert heard.completed and "only 4,096 tokens" in notices(heard)[0]
    assert server.paths.count("/api/chat") == (0 if keys else 1)
    assert (await ask(provider, user("word " * 4000))).error.context_full
    assert server.paths.count("/v1/chat/completions") == 1


async def test_a_prompt_that_was_cut_before_the_window_was_known_is_noticed(stand_in):
    provider, _ = stand_in(
        lambda path, headers, body: (404, {}) if "/api/" in path else chat(prompt_tokens=4000), provider_id="ollama"
    )
    assert not notices(await ask(provider, user("word " * 3000)))
    assert "dropped" in notices(await ask(provider, user("word " * 9000)))[0]
