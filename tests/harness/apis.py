"""The three model APIs from the server's side: what each refuses, and how each streams an answer."""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from typing import ClassVar

NAME = r"[A-Za-z0-9_-]{1,64}"
_ids = itertools.count(1)


@dataclass
class Answer:
    """What the model does, in no API's terms. It takes 100 tokens, 60 of them cached, and gives 20, 5 of reasoning."""

    text: list = field(default_factory=list)  # Pieces, and perhaps a gate to wait on.
    reasoning: str = ""
    calls: list = field(default_factory=list)  # Each a name, as `namespace.name` if it has one, and its arguments.
    cut_off: bool = False


class Refusal(Exception):
    pass


def require(condition, reason):
    if not condition:
        raise Refusal(reason)


def parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        raise Refusal("arguments are not JSON") from None


def encoded(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def pieces(answer, event):
    return [piece if isinstance(piece, threading.Event) else event(piece) for piece in answer.text]


def whole(answer):
    return "".join(piece for piece in answer.text if isinstance(piece, str))


def text_in(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def require_tools(names):
    require(all(re.fullmatch(NAME, name) for name in names), "bad tool name")
    require(len(set(names)) == len(names), "tool names must be unique")


class Responses:
    """`check` raises Refusal, or returns each call in the request as its name, arguments and result."""

    path = "/v1/responses"
    key_header = "authorization"
    context_full: ClassVar = {"error": {"code": "context_length_exceeded", "message": "Too long."}}
    no_model: ClassVar = {"error": {"code": "model_not_found", "message": "It does not exist."}}

    def check(self, body):
        require_tools([tool["name"] for tool in body.get("tools", []) if "name" in tool])
        waiting, done = {}, []
        for item in body["input"]:
            prefix = {"message": "msg", "reasoning": "rs", "function_call": "fc"}.get(item["type"], "")
            require(re.fullmatch(f"(?={prefix}){NAME}", item.get("id", f"{prefix}_")), "bad item id")
            if item["type"] == "message":
                require(item["content"], "empty message")
            elif item["type"] == "reasoning":
                require(item.get("encrypted_content") == "sealed by responses", "reasoning cannot be decrypted")
            elif item["type"] in ("function_call", "custom_tool_call"):
                require(re.fullmatch(NAME, item["name"]), "bad tool name")
                require(0 < len(item["call_id"]) <= 64, "bad call id")
                arguments = parsed(item["arguments"]) if "arguments" in item else {"input": item["input"]}
                waiting[item["call_id"]] = "__".join(filter(None, (item.get("namespace"), item["name"]))), arguments
            elif item["type"].endswith("_call_output") and "call_id" in item:
                require(item["call_id"] in waiting, "a result without its call")
                done.append((*waiting.pop(item["call_id"]), text_in(item["output"])))
        require(not waiting, "a call without its result")
        return done

    def stream(self, answer):
        yield {"type": "response.created", "response": {"id": "resp"}}
        if answer.reasoning:
            item = {"type": "reasoning", "id": f"rs_{next(_ids)}", "summary": []}
            yield {"type": "response.output_item.added", "item": item}
            yield {"type": "response.reasoning_summary_part.added", "summary_index": 0}
            for piece in halves(answer.reasoning):
                yield {"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": piece}
            summary = [{"type": "summary_text", "text": answer.reasoning}]
            yield self._done(item | {"summary": summary, "encrypted_content": "sealed by responses"})
        if answer.text:
            item = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": []}
            yield {"type": "response.output_item.added", "item": item}
            yield from pieces(answer, lambda piece: {"type": "response.output_text.delta", "delta": piece})
            yield self._done(item | {"content": [{"type": "output_text", "text": whole(answer)}]})
        for name, arguments in answer.calls:
            namespace, _, name = name.rpartition(".")
            item = {"type": "function_call", "id": f"fc_{next(_ids)}", "call_id": f"call_{next(_ids)}", "name": name}
            item |= {"arguments": encoded(arguments), "status": "incomplete" if answer.cut_off else "completed"}
            yield self._done(item | ({"namespace": namespace} if namespace else {}))
        usage = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
        usage |= {"input_tokens_details": {"cached_tokens": 60}, "output_tokens_details": {"reasoning_tokens": 5}}
        if answer.cut_off:
            yield {"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}}
        else:
            yield {"type": "response.completed", "response": {"id": "resp", "usage": usage}}

    def failure(self, message):
        return {"type": "response.failed", "response": {"error": {"code": "server_error", "message": message}}}

    def _done(self, item):
        return {"type": "response.output_item.done", "item": item}


class Chat:
    path = "/v1/chat/completions"
    key_header = "authorization"
    context_full = Responses.context_full
    no_model = Responses.no_model

    def check(self, body):
        require(body.get("tools") != [], "tools must not be empty")
        require("tools" in body or not {"tool_choice", "parallel_tool_calls"} & set(body), "tool options need tools")
        require("max_tokens" not in body, "use max_completion_tokens")
        require(all(tool["type"] == "function" for tool in body.get("tools", [])), "only functions")
        require_tools([tool["function"]["name"] for tool in body.get("tools", [])])
        waiting, done, previous = {}, [], None
        for message in body["messages"]:
            role, content = message["role"], message.get("content")
            require(content or message.get("tool_calls"), "empty message")
            if role == "tool":
                require(message["tool_call_id"] in waiting, "a result without its call")
                require(isinstance(content, str), "a tool message holds only text")
                done.append((*waiting.pop(message["tool_call_id"]), content))
            else:
                # The last two are demands of the chat templates that local servers apply.
                require(not waiting, "a call without its result")
                require(role in ("user", "assistant") or (role == "system" and not previous), "system must come first")
                require(role != previous, "roles must alternate")
            for call in message.get("tool_calls", []):
                require(0 < len(call["id"]) <= 40 and call["id"] not in waiting, "bad call id")
                require(re.fullmatch(NAME, call["function"]["name"]), "bad tool name")
                waiting[call["id"]] = call["function"]["name"], parsed(call["function"]["arguments"])
            previous = role
        require(not waiting, "a call without its result")
        require(previous in ("user", "tool"), "the last message must not be the assistant's")
        return done

    def stream(self, answer):
        yield chunk(role="assistant", content="")
        if answer.reasoning:
            yield from (chunk(reasoning_content=piece) for piece in halves(answer.reasoning))
        yield from pieces(answer, lambda piece: chunk(content=piece))
        for index, (name, _) in enumerate(answer.calls):
            function = {"name": name.replace(".", "__"), "arguments": ""}
            yield chunk(tool_calls=[{"index": index, "id": f"call_{index}", "type": "function", "function": function}])
        for half in 0, 1:  # The calls' fragments interleave, and their ids repeat in every answer.
            for index, (_, arguments) in enumerate(answer.calls):
                yield chunk(tool_calls=[{"index": index, "function": {"arguments": halves(encoded(arguments))[half]}}])
        yield chunk("length" if answer.cut_off else "tool_calls" if answer.calls else "stop")
        usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
        usage |= {"prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens_details": {"reasoning_tokens": 5}}
        yield chunk() | {"choices": [], "usage": usage}
        yield b"data: [DONE]\n\n"

    def failure(self, message):
        return {"error": {"type": "server_error", "message": message}}


def chunk(finish_reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "chat", "object": "chat.completion.chunk", "created": 0, "model": "m", "choices": [choice]}


class Anthropic:
    path = "/v1/messages"
    key_header = "x-api-key"
    context_full: ClassVar = {"error": {"type": "invalid_request_error", "message": "prompt is too long: 9 > 8"}}
    no_model: ClassVar = {"error": {"type": "not_found_error", "message": "model: m"}}

    def check(self, body):
        require(body.get("max_tokens"), "max_tokens is required")
        require(body.get("tools") != [], "tools must not be empty")
        require_tools([tool["name"] for tool in body.get("tools", [])])
        require(all(tool["input_schema"]["type"] == "object" for tool in body.get("tools", [])), "bad input_schema")
        require(json.dumps(body).count('"cache_control"') <= 4, "too many cache marks")
        require(1024 <= body.get("thinking", {}).get("budget_tokens", 1024) < max(body["max_tokens"], 1025), "budget")
        roles = [message["role"] for message in body["messages"]]
        require(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "the user speaks first, last, in turn")
        for block in body.get("system", []):
            self._check_block(block)
        waiting, done, ids = {}, [], set()
        for message in body["messages"]:
            blocks = message["content"]
            require(blocks, "empty message")
            require("thinking" not in blocks[-1]["type"], "a message cannot end in thinking")
            results, rest = blocks[: len(waiting)], blocks[len(waiting) :]
            require({block.get("tool_use_id") for block in results} == set(waiting), "a call without its result")
            for result in results:
                done.append((*waiting.pop(result["tool_use_id"]), text_in(result["content"])))
                for block in result["content"]:
                    self._check_block(block)
            for block in rest:
                self._check_block(block)
                if block["type"] == "tool_use":
                    require("tools" in body, "tool_use needs tools")
                    require(re.fullmatch(NAME, block["id"]) and block["id"] not in ids, "bad call id")
                    ids.add(block["id"])
                    waiting[block["id"]] = block["name"], block["input"]
        return done

    def _check_block(self, block):
        require(block["type"] != "tool_result", "a result without its call")
        if block["type"] == "text":
            require(block["text"].strip(), "empty message")
        elif block["type"] == "thinking":
            require(block == signed(block["thinking"]), "bad signature")
        elif block["type"] == "tool_use":
            require(re.fullmatch(NAME, block["name"]), "bad tool name")
            require(isinstance(block["input"], dict), "arguments are not JSON")

    def stream(self, answer):
        usage = {"input_tokens": 30, "cache_creation_input_tokens": 10, "cache_read_input_tokens": 60}
        message = {"id": "msg", "type": "message", "role": "assistant", "model": "m", "content": []}
        yield {"type": "message_start", "message": message | {"usage": usage | {"output_tokens": 1}}}
        yield {"type": "ping"}
        blocks = []
        if answer.reasoning:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in halves(answer.reasoning)]
            deltas.append({"type": "signature_delta", "signature": signed(answer.reasoning)["signature"]})
            blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        if answer.text:
            deltas = pieces(answer, lambda piece: {"type": "text_delta", "text": piece})
            blocks.append(({"type": "text", "text": ""}, deltas))
        for name, arguments in answer.calls:
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in halves(encoded(arguments))]
            start = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name.replace(".", "__"), "input": {}}
            blocks.append((start, deltas))
        for index, (start, deltas) in enumerate(blocks):
            yield from content_block(index, start, *deltas)
        reason = "max_tokens" if answer.cut_off else "tool_use" if answer.calls else "end_turn"
        usage = {"input_tokens": None, "output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5}}
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
        yield {"type": "message_stop"}

    def failure(self, message):
        return {"type": "error", "error": {"type": "api_error", "message": message}}


def signed(thinking):
    return {"type": "thinking", "thinking": thinking, "signature": f"signed:{thinking[::-1]}"}


def content_block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    for delta in deltas:
        yield {"type": "content_block_delta", "index": index, "delta": delta} if isinstance(delta, dict) else delta
    yield {"type": "content_block_stop", "index": index}


APIS = {"responses": Responses(), "chat": Chat(), "anthropic": Anthropic()}
