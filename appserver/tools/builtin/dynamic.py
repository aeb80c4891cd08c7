"""Tools that the client declares and runs."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from appserver.protocol.errors import RpcError
from appserver.protocol.items import DynamicToolCall
from appserver.support.clock import now_ms
from appserver.support.images import image_part
from appserver.support.jsons import Json, to_text
from appserver.support.tasks import in_worker
from appserver.tools.call import Output, Plan, ToolCall
from appserver.tools.host import Host
from appserver.tools.output_truncation import fitted_and_kept
from appserver.tools.schemas import parameters
from appserver.tools.tool import Offer, function_spec


def checked(tools: list[Any], within: str | None = None) -> list[Any]:
    """The tools as they are stored, each with its `type`."""
    found: dict[str, Json] = {}
    for tool in tools:
        name = tool["name"]
        kind = tool.get("type", "function")
        faults = {
            "must match ^[a-zA-Z0-9_-]+$": not re.fullmatch("[a-zA-Z0-9_-]+", name),
            "is a duplicate": name in found,
            "uses the reserved prefix `mcp__`": name.startswith("mcp__"),
            "can have `deferLoading` only inside a namespace": tool.get("deferLoading") and not within,
            "is a namespace inside a namespace": kind == "namespace" and within,
            "needs an `inputSchema` object": kind == "function" and not isinstance(tool.get("inputSchema"), dict),
        }
        if fault := next((text for text, present in faults.items() if present), None):
            raise RpcError(f"dynamic tool name `{name}` {fault}")
        found[name] = {**tool, "type": kind}
        if kind == "namespace":
            found[name]["tools"] = checked(tool.get("tools", []), name)
    return list(found.values())


def dynamic_offers(tools: list[Any], namespace: tuple[str, str] | None = None) -> Iterator[Offer]:
    """They may come from a rollout, so their shape is not taken on trust."""
    for tool in tools:
        match tool:
            case {"type": "namespace", "name": str(name), "tools": list(members)}:
                yield from dynamic_offers(members, (name, str(tool.get("description", ""))))
            case {"name": str(name)}:
                spec = function_spec(name, str(tool.get("description", "")), parameters(tool.get("inputSchema")))
                own = (tool["namespace"], "") if isinstance(tool.get("namespace"), str) else namespace
                yield Offer(spec, lambda _: AskClient(), own)


class AskClient:
    """The action of every such tool: the client is asked to run it."""

    exclusive = False

    async def make_plan(self, host: Host, call: ToolCall) -> Plan:
        return Plan(partial(self._ask, host, call), only_waits=True)

    async def _ask(self, host: Host, call: ToolCall) -> Output:
        item: DynamicToolCall = {
            "type": "dynamicToolCall",
            "id": call.id,
            "namespace": call.namespace,
            "tool": call.name,
            "arguments": call.arguments,
            "status": "inProgress",
            "contentItems": None,
            "success": None,
            "durationMs": None,
        }
        host.publisher.start(item)
        began, success = now_ms(), False
        content: list[Json] = [{"type": "inputText", "text": "The client gave no valid answer to this call."}]
        for_model = list(map(_to_model, content))
        try:
            asked = {"namespace": call.namespace, "tool": call.name, "arguments": call.arguments}
            asked["supportedResultFormat"] = "structuredContent"
            match _with_content(await host.publisher.ask("item/tool/call", callId=call.id, **asked)):
                case {"success": bool(given), "contentItems": list(answered)}:
                    parts, told = await in_worker(_read_parts, answered, host.provider.without_key)
                    if all(told):
                        success, content, for_model = given, parts, told
        finally:
            item["status"] = "completed" if success else "failed"
            item["success"] = success
            item["contentItems"] = content
            item["durationMs"] = now_ms() - began
            host.publisher.complete(item)
        return await fitted_and_kept(host, host.tool_state.environment_for(host.settings), for_model)


def _with_content(answer: object) -> object:
    """A client may give any JSON, or the words of an error, in place of `contentItems`."""
    match answer:
        case {"success": True, "structuredContent": value}:
            return {"success": True, "contentItems": [{"type": "inputText", "text": to_text(value)}]}
        case {"success": False, "errorMessage": str(text)}:
            return {"success": False, "contentItems": [{"type": "inputText", "text": text}]}
    return answer


def _read_parts(parts: list[Any], without_key: Callable[[str], str]) -> tuple[list[Any], list[Json]]:
    """As they are stored, and as the model gets them. A host's tool has its secrets, and any error may quote one."""

    def redacted(part: Any) -> Any:  # Only text, since an image's signed URL must still work.
        match part:
            case {"text": str(text)}:
                return part | {"text": without_key(text)}
        return part

    parts = list(map(redacted, parts))
    return parts, list(map(_to_model, parts))


def _to_model(part: Any) -> Json:
    match part:
        case {"type": "inputText", "text": str(text)}:
            return {"type": "input_text", "text": text}
        case {"type": "inputImage", "imageUrl": str(url)} if url.startswith(("https://", "http://")):
            return {"type": "input_image", "image_url": url}
        case {"type": "inputImage", "imageUrl": str(url)}:
            return image_part(url)
        case {"type": "inputAudio", "audioUrl": str()}:
            return {"type": "input_text", "text": "(audio, which cannot be passed on)"}
    return {}
