"""Reading a call's arguments, with the slips that have only one meaning."""

import json

from appserver.rpc.messages import too_deep
from appserver.support.jsons import Json, loads, to_text
from appserver.tools.call import ToolError


def read_arguments(item: Json) -> Json:
    """Arguments that are no JSON object are replaced in the item, since providers refuse to be sent them again."""
    if item["type"] == "custom_tool_call":
        return {"input": item["input"]}
    if item["type"] != "function_call":
        raise ToolError(f"A {item['type']} is not supported. Use the tools that you were offered.")
    given = item["arguments"]
    try:
        arguments, repaired = _parse(given)
        if isinstance(arguments, str):  # It was encoded twice.
            arguments, repaired = _parse(arguments)[0], True
        if not isinstance(arguments, dict) or too_deep(arguments):
            raise ValueError("expected one object")
    except (ValueError, RecursionError) as error:
        item["arguments"] = "{}"
        raise ToolError(f"The arguments are not a valid JSON object ({error}). They began: {given[:200]}") from None
    if repaired:
        item["arguments"] = to_text(arguments)
    return arguments


def _parse(text: str) -> tuple[object, bool]:
    """Raw newlines and tabs in strings are taken. Text that was cut off is not: half a command can be another one."""
    try:
        return loads(text.encode()), False
    except ValueError:
        return loads(json.dumps(json.loads(text, strict=False)).encode()), True
