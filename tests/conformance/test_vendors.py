"""Rules of the real providers, each enforced by a stand-in on loopback."""

import json
import time

import pytest

from tests.harness.asking import PIXEL
from tests.harness.rig import items, output, say
from tests.harness.vendors import chat, chat_call, claude, launch, ok, on, refusal, stream


@pytest.mark.beyond
def test_ollama_dropping_old_messages_is_noticed(rig, serve):
    """Its default window is 4,096 tokens. It keeps the system and the last message, and reports what it kept."""
    lost = []

    def answer(path, headers, body):
        if not path.endswith("/chat/completions"):
            return 404, {}
        system, *rest = body["messages"]

        def size():
            return len(json.dumps([system, rest, body.get("tools")])) // 4

        while size() > 4096 and len(rest) > 1:
            lost.append(rest.pop(0))
        deltas = [chat_call("exec_command", cmd="seq 1000 1400")] if len(server.bodies) < 5 and "tools" in body else []
        return chat(*deltas, finish="tool_calls" if deltas else "stop", prompt_tokens=min(size(), 4096))

    server = serve(answer, pages={"/api/ps": {"models": [{"name": "m", "model": "m", "context_length": 4096}]}})
    client = launch(rig, CODEX_OSS_BASE_URL=f"{server.url}/v1")
    turn = client.turn(client.thread(modelProvider="ollama", model="m"), "THE TASK")
    warned = turn["error"] or any("context" in json.dumps(event) for event in client.events("warning"))
    assert warned or "THE TASK" not in json.dumps(lost), "the model lost its task, and nobody was told"


@pytest.mark.beyond
def test_the_output_limit_reaches_ollama(rig, serve):
    """It has no field `max_completion_tokens`."""
    server = serve(lambda path, headers, body: (404, {}) if "/api/" in path else chat())
    rig.configure(top="model_max_output_tokens = 500")
    client = launch(rig, CODEX_OSS_BASE_URL=f"{server.url}/v1")
    ok(client.turn(client.thread(modelProvider="ollama", model="m"), "Hi."))
    assert server.bodies[-1].get("max_tokens") == 500


@pytest.mark.beyond
def test_claude_through_openrouter_is_cached(rig, serve):
    server = serve(lambda *request: chat())
    client, thread = on(rig, server, "chat", "anthropic/claude-sonnet-5.6", name="openrouter")
    ok(client.turn(thread, "Hi."))
    assert "cache_control" in json.dumps(server.bodies[-1])


@pytest.mark.beyond
def test_deepseek_gets_reasoning_back_with_every_answer(rig, serve):
    def answer(path, headers, body):
        if "tools" in body and any(m["role"] == "assistant" and "reasoning_content" not in m for m in body["messages"]):
            return refusal("The `reasoning_content` in the thinking mode must be passed back to the API.")
        return chat({"reasoning_content": "Hm."}, {"content": "ok"})

    client, thread = on(rig, serve(answer), "chat", "deepseek-v4-pro")
    ok(client.turn(thread, "One."))
    ok(client.turn(thread, "Two."))


@pytest.mark.beyond
def test_gemini_gets_its_thought_signature_back(rig, serve):
    signed = {"google": {"thought_signature": "c2lnbmVk"}}

    def answer(path, headers, body):
        calls = [m["tool_calls"][0] for m in body["messages"] if m.get("tool_calls")]
        if any(each.get("extra_content") != signed for each in calls):
            return 400, [
                {
                    "error": {
                        "code": 400,
                        "message": "Function call is missing a thought_signature in functionCall parts.",
                    }
                }
            ]
        return chat() if calls else chat(chat_call("exec_command", {"extra_content": signed}, cmd="true"))

    client, thread = on(rig, serve(answer), "chat", "gemini-3.6-flash")
    ok(client.turn(thread, "Run it."))


@pytest.mark.beyond
def test_mistral_content_in_chunks_is_read(rig, serve):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    deltas = {"content": [thinking]}, {"content": [{"type": "text", "text": "Do not"}]}, {"content": " delete it."}
    client, thread = on(rig, serve(lambda *request: chat(*deltas)), "chat")
    ok(client.turn(thread, "Shall I?"))
    assert [item["text"] for item in items(client.turns(thread), "agentMessage")] == ["Do not delete it."]


OVERFLOWS = {
    "ollama": "the prompt is longer than the context length currently available to the model; shorten the prompt",
    "ollama-cloud": "prompt too long; exceeded max context length by 812 tokens",
    "lmstudio": "Cannot truncate prompt with n_keep (15028) >= n_ctx (7424)",
    "lmstudio-older": "Trying to keep the first 9000 tokens when context the overflows. However, the model is "
    "loaded with context length of only 8192 tokens, which is not enough.",
    "kimi": "Invalid request: Your request exceeded model token limit: 262144",
    "dashscope": "Range of input length should be [1, 129024]",
    "zai": "Prompt exceeds max length",
}


@pytest.mark.beyond
@pytest.mark.parametrize("vendor", [*OVERFLOWS, "openrouter-typed"])
def test_a_full_context_is_compacted(rig, serve, vendor):
    typed = (
        400,
        {
            "error": {
                "code": 400,
                "message": "Provider returned error",
                "metadata": {"error_type": "context_length_exceeded"},
            }
        },
    )
    replies = iter([chat(), refusal(OVERFLOWS[vendor]) if vendor in OVERFLOWS else typed])
    client, thread = on(rig, serve(lambda *request: next(replies, chat())), "chat")
    ok(client.turn(thread, "One."))
    ok(client.turn(thread, "Two."))


@pytest.mark.beyond
@pytest.mark.parametrize(
    "finish", ["model_context_window_exceeded", "network_error", "insufficient_system_resource", "aborted"]
)
def test_an_answer_that_the_server_broke_off_is_not_complete(rig, serve, finish):
    client, thread = on(rig, serve(lambda *request: chat({"content": "First, I"}, finish=finish)), "chat")
    assert client.turn(thread, "Hi.")["status"] == "failed"


@pytest.mark.beyond
def test_claude_has_room_to_think_at_the_highest_efforts(rig, serve):
    server = serve(lambda path, headers, body: claude("end_turn" if body["max_tokens"] >= 64_000 else "max_tokens"))
    client, thread = on(rig, server, "anthropic", "claude-opus-5-6")
    ok(client.turn(thread, "Think hard.", effort="xhigh"))


@pytest.mark.beyond
@pytest.mark.parametrize("refused", [
    refusal("Your credit balance is too low to access the Anthropic API."),
    refusal("Limit.", 429, type="rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}),
], ids=["no-credit", "spend-cap"])  # fmt: skip
def test_spent_money_is_a_usage_limit_and_is_not_retried(rig, serve, refused):
    server = serve(lambda *request: refused)
    client, thread = on(rig, server, "anthropic", retries=2)
    assert (client.turn(thread, "Hi.")["error"]["codexErrorInfo"], len(server.bodies)) == ("usageLimitExceeded", 1)


@pytest.mark.beyond
def test_a_summary_that_nobody_asked_for_does_not_fail_the_turn(rig, serve):
    message = "Your organization must be verified to generate reasoning summaries."
    refused = refusal(message, param="reasoning.summary", code="unsupported_value")
    server = serve(
        lambda path, headers, body: refused if body.get("reasoning", {}).get("summary") else stream(say("ok"))
    )
    client, thread = on(rig, server, "responses", "gpt-5.4-mini")
    ok(client.turn(thread, "Hi."))


@pytest.mark.parametrize("code", ["bio_policy", "misalignment_policy_violation", "organization_spend_limit_exceeded",
                                  "project_spend_limit_exceeded", "credit_balance_exhausted"])  # fmt: skip
def test_a_final_refusal_in_a_stream_is_not_retried(rig, code):
    rig.configure(retries=2)
    rig.model.default = lambda body: [
        {"type": "response.failed", "response": {"error": {"code": code, "message": "No."}}}
    ]
    client = rig.start()
    turn = client.turn(client.thread(), "Hi.")
    assert (turn["status"], len(rig.model.requests)) == ("failed", 1), turn["error"]


@pytest.mark.beyond
def test_azure_may_seal_reasoning_only_at_the_end(rig, serve):
    thought = {"type": "reasoning", "id": "rs_1", "summary": []}

    def answer(path, headers, body):
        if any(item.get("type") == "reasoning" and not item.get("encrypted_content") for item in body["input"]):
            return refusal("Item with id 'rs_1' not found. Items are not persisted when `store` is set to false.", 404)
        events = say("ok")
        events.insert(1, output(thought))
        events[-1]["response"]["output"] = [thought | {"encrypted_content": "sealed"}, events[-2]["item"]]
        return stream(events)

    client, thread = on(rig, serve(answer), "responses", "gpt-5.5", name="azure")
    ok(client.turn(thread, "One."))
    ok(client.turn(thread, "Two."))


@pytest.mark.beyond
def test_an_empty_answer_is_not_a_silent_success(rig, serve):
    """LM Studio answers so when the prompt is over the loaded window."""
    client, thread = on(rig, serve(lambda *request: chat({"role": "assistant"})), "chat")
    assert client.turn(thread, "Hi.")["status"] == "failed" or client.events("warning")


@pytest.mark.beyond
@pytest.mark.parametrize(
    "api, field, window", [("anthropic", "max_input_tokens", 1_000_000), ("chat", "context_length", 131_072)]
)
def test_the_window_is_the_one_that_the_provider_lists(rig, serve, api, field, window):
    listed = {"/v1/models": {"data": [{"id": "claude-sonnet-5-6", field: window}]}}
    server = serve(lambda *request: chat() if api == "chat" else claude(), pages=listed)
    client, thread = on(rig, server, api, "claude-sonnet-5-6")
    client.ask("model/list")
    ok(client.turn(thread, "Hi."))
    assert window * 0.8 < client.events("thread/tokenUsage/updated")[-1]["tokenUsage"]["modelContextWindow"] <= window


@pytest.mark.beyond
def test_a_call_that_ollama_cannot_parse_is_not_taken_for_a_full_context(rig, serve):
    """The error quotes the model's code, which here has the words "token", "too long" and "> 4096"."""
    raw = r'{"cmd":"cat >> auth.py <<E\nif len(token) > 4096:\n    raise ValueError(\"token too long\")\nE"]}'
    unparsed = f"error parsing tool call: raw='{raw}', err=invalid character ']' after object key:value pair"
    said = json.dumps({"message": {"content": "ok"}, "done": True, "prompt_eval_count": 3000, "eval_count": 5}).encode()
    replies = iter([said, (500, {"error": unparsed})])
    shown = {"model_info": {"general.parameter_count": 20 * 10**9, "gptoss.context_length": 131_072}}
    server = serve(
        lambda path, headers, body: next(replies, said) if path == "/api/chat" else shown,
        pages={"/api/ps": {"models": []}},
    )
    client = launch(rig, CODEX_OSS_BASE_URL=f"{server.url}/v1")
    thread = client.thread(modelProvider="ollama", model="gpt-oss:20b")
    ok(client.turn(thread, "One."))
    turn = client.turn(thread, "Two.")
    assert len({body["options"]["num_ctx"] for body in server.bodies if "options" in body}) == 1
    assert not list(items(client.turns(thread), "contextCompaction"))
    ok(turn)


@pytest.mark.beyond
@pytest.mark.parametrize(
    ("model", "given"),
    [
        ("moonshotai/Kimi-K2.5", ["functions.exec_command:0", "functions.exec_command:1"]),
        ("moonshotai/Kimi-K2.5", ["call_of_another_model", "functions.exec_command:0"]),
        ("an-alias", ["functions.exec_command:0", "functions.exec_command:0"]),
    ],
)
def test_kimi_gets_call_ids_of_its_own_form_back(rig, serve, model, given):
    """The id is the only place where its template names the function that was called."""
    calls = (chat_call("exec_command", {"id": call_id}, cmd=f"echo {n}") for n, call_id in enumerate(given))
    replies = (chat(call, finish="tool_calls") for call in calls)
    server = serve(lambda *request: next(replies, chat()))
    client, thread = on(rig, server, "chat", model)
    ok(client.turn(thread, "Go."))
    sent = server.bodies[-1]["messages"]
    called = [call["id"] for message in sent for call in message.get("tool_calls", ())]
    answered = [message["tool_call_id"] for message in sent if message["role"] == "tool"]
    assert called == answered == ["functions.exec_command:0", "functions.exec_command:1"]


@pytest.mark.beyond
def test_the_wait_that_gemini_names_is_kept(rig, serve):
    """The wait is in the body."""
    began = []

    def answer(path, headers, body):
        began[:] = began or [time.monotonic()]
        if (left := began[0] + 3 - time.monotonic()) <= 0:
            return chat()
        wait = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{int(left) + 1}s"}
        message = f"You exceeded your current quota.\nPlease retry in {left + 0.05:.6f}s."
        return 429, [{"error": {"code": 429, "message": message, "status": "RESOURCE_EXHAUSTED", "details": [wait]}}]

    client, thread = on(rig, serve(answer), "chat", "gemini-3-pro", retries=2)
    ok(client.turn(thread, "Hi."))


@pytest.mark.beyond
def test_a_request_that_the_workspace_denied_is_not_sent_again(rig):
    rig.configure(retries=2)
    denial = {"type": "response.failed", "response": {"error": {"code": "inference_hook_denied", "message": "no"}}}
    rig.model.default = lambda body: [denial]
    client = rig.start()
    image = {"type": "image", "url": f"data:image/png;base64,{PIXEL}"}  # It is not tried again without this either.
    thread = client.thread()
    turn = client.finish(client.ask("turn/start", threadId=thread, input=[image])["turn"]["id"])
    assert len(rig.model.requests) == 1
    assert (
        turn["error"]["codexErrorInfo"] == client.turns(thread)[0]["error"]["codexErrorInfo"] == "inferenceHookDenied"
    )
