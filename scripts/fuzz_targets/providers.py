"""What a model's server sends: streams, refusals and descriptions of its models."""

import contextlib

from appserver.providers import error_patterns, failures
from appserver.providers import sse as splitters
from appserver.providers.apis.adapter import Terms
from appserver.providers.apis.anthropic import Anthropic
from appserver.providers.apis.chat import Chat
from appserver.providers.apis.guided import ACTIONS
from appserver.providers.apis.ollama import Ollama
from appserver.providers.apis.responses import Responses
from appserver.providers.events import ItemDone, ModelError, Request
from appserver.providers.models import descriptions
from appserver.providers.quirks import lesson_in, quirks_of
from appserver.support.jsons import dumps
from scripts.fuzz_targets.inputs import damaged, split_anywhere, target

QUIRKS = quirks_of("vendor", "model")
TERMS = Terms("vendor", QUIRKS, 8192, None, None, None, None, {})
TOOLS = [{"type": "function", "name": "f", "parameters": {"type": "object", "properties": {"$a": {}}}}]
AGENT_TOOLS = [*TOOLS, *(TOOLS[0] | {"name": action.tool} for action in ACTIONS.values())]
MESSAGE = {"type": "message", "role": "assistant", "id": "m", "content": [{"type": "output_text", "text": "a"}]}
REASONING = {"type": "reasoning", "id": "r", "summary": [{"type": "summary_text", "text": "t"}]}
CALL = {"index": 0, "id": "c", "function": {"name": "f", "arguments": '{"_a":1}'}, "extra_content": {"a": "b"}}
ERROR = {"code": "x", "type": "t", "message": "too long", "n_ctx": 4096, "metadata": {"raw": "r", "error_type": "e"}}
STREAMS = {
    Ollama: [
        {"message": {"thinking": "t", "content": "a"}, "error": None},
        {"message": {"tool_calls": [{"id": "c", "function": {"name": "f", "arguments": {"$a": 1}}}]}},
        {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 1},
    ],
    Chat: [
        {"choices": [{"delta": {"reasoning": "t", "reasoning_details": [{"type": "t", "index": 0, "text": "t"}]}}]},
        {"choices": [{"delta": {"content": [{"thinking": [{"text": "t"}]}, {"text": "a"}]}}], "error": None},
        {"choices": [{"delta": {"content": "a", "tool_calls": [CALL, CALL | {"id": "d"}]}, "finish_reason": "stop"}]},
        {"usage": {"prompt_tokens": 9, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 2}}},
    ],
    Anthropic: [
        {"type": "message_start", "message": {"usage": {"input_tokens": 9, "cache_read_input_tokens": 2}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": "t"}},
        {"type": "content_block_delta", "index": 0, "delta": {"signature": "s"}},
        {"type": "content_block_start", "index": 1, "content_block": {"type": "tool_use", "id": "c", "name": "f"}},
        {"type": "content_block_delta", "index": 1, "delta": {"partial_json": '{"_a":1}'}},
        {"type": "content_block_stop", "index": 1},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 1}},
    ],
    Responses: [
        {"type": "response.output_item.added", "item": REASONING},
        {"type": "response.reasoning_summary_text.delta", "delta": "t", "summary_index": 0},
        {"type": "response.output_item.done", "item": MESSAGE},
        {"type": "response.output_item.done", "item": {"type": "function_call", "call_id": "c"} | CALL["function"]},
        {"type": "response.completed", "response": {"output": [REASONING], "usage": {"input_tokens": 9}}},
    ],
}
PAGES = {
    "error": {"error": ERROR},
    "entry": {"meta": {"n_ctx": 9, "n_params": 9}, "type": "vlm", "architecture": {"input_modalities": ["image"]}},
    "props": {"default_generation_settings": {"n_ctx": 4096}, "modalities": {"vision": True}},
    "running": {"models": [{"name": "m:latest", "context_length": 4096}]},
    "shown": {
        "capabilities": ["tools"],
        "parameters": "num_ctx 4096",
        "details": {"parameter_size": "8x7.2B"},
        "model_info": {"a.context_length": 99999, "a.attention.head_count": 8, "a.embedding_length": 64},
    },
}


@target("\ufeff: comment\r\nevent: e\ndata: {}\ndata\r\rdata:x\n\n")
def sse(data):
    split_anywhere(splitters.EventSplitter, data)


@target("\0", "\0\0", "\0\0\0", "\0\0\0\0")
def stream(data):
    """A damaged stream of each API completes or fails, and what it made can be stored."""
    kind = list(STREAMS)[len(data) % len(STREAMS)]
    adapter = kind(Request("model", "", [], TOOLS), TERMS)
    with contextlib.suppress(ModelError):
        adapter.feed(list(map(dumps, damaged(data, STREAMS[kind]))))
        if not adapter.completed:
            adapter.end()
        assert adapter.completed
    dumps([adapter.usage(), adapter.events])
    for event in adapter.events:
        if isinstance(event, ItemDone) and event.item["type"] == "function_call":
            assert all(isinstance(event.item[key], str) for key in ("name", "call_id", "arguments"))


@target(
    '\x03<think>a</think> b <tool_call>{"name": "read_file", "arguments": {"path": "a"}}</tool_call>',
    "\x05<function=exec_command><parameter=cmd>\nls\n</parameter></function> `[TOOL_CALLS]f[ARGS]{}`",
    '\x09[{"name": "f", "parameters": "{}"}]',
)
def written_calls(data):
    """Wherever a reply is cut, only a tool that was offered is called."""
    assert {call["name"] for call in _calls_read(data, TERMS)} <= {tool["name"] for tool in AGENT_TOOLS}


@target(
    '\x04{"thought": "t\\u00e9", "action": "edit", "path": "./a", "old": "b", "new": "c"}',
    '\x02{"thought": "t", "action": "run", "command": "vim a"}',
    '\x07{"action": "wait", "session": 1, "answer": "a", "arguments": {}}',
)
def guided_step(data):
    assert len(_calls_read(data, TERMS._replace(guided=True))) <= 1


def _calls_read(data, terms):
    size, text = data[0] % 20 + 1 if data else 1, data[1:].decode(errors="replace")
    adapter = Chat(Request("model", "", [], AGENT_TOOLS), terms)
    adapter.prompt()
    deltas = [{"delta": {"content": text[at : at + size]}} for at in range(0, len(text), size)]
    with contextlib.suppress(ModelError):
        adapter.feed([dumps({"choices": [choice]}) for choice in (*deltas, {"finish_reason": "stop"})])
        adapter.end()
    dumps(adapter.events)
    items = [event.item for event in adapter.events if isinstance(event, ItemDone)]
    return [item for item in items if item["type"] == "function_call"]


@target(
    "0This model's maximum context length is 8,192 tokens. However, you requested 9k tokens; try again in 1.5s",
    '1[{"error": {"message": "max_tokens: 9000 > 4096, unknown field `store`", "code": "invalid_prompt"}}]',
    "2Wed, 21 Oct 2026 07:28:00 GMT",
)
def refusal(data):
    """The words of an error, its `Retry-After`, and the pages that tell a model's window."""
    text = data[1:].decode(errors="replace")
    status = (400, 404, 429, 500)[data[0] % 4] if data else 400
    pages = damaged(data, PAGES)
    for found in (
        failures.http_failure(status, {"retry-after": text}, text, "url", "advice"),
        failures.stream_failure(pages.get("error")),
    ):
        dumps([found.message, found.info, found.window, found.retry_after])
    error_patterns.means_text_only(text)
    lesson_in(text, QUIRKS, [])
    loaded = descriptions.ollama_loaded_window(pages.get("running"), "m")
    assert descriptions.ollama_window_to_ask_for(pages.get("shown"), loaded, 1 << 30) > 0
    dumps(descriptions.in_ollama_show(pages.get("shown"))._asdict())
    dumps(descriptions.in_llamacpp_props(pages.get("props"))._asdict())
    if isinstance(entry := pages.get("entry"), dict):
        dumps(descriptions.in_listing(entry)._asdict())
