"""Content blocks: from a prompt to a turn's input, and back."""

import re
from urllib.parse import unquote

from appserver.fronts.shared_slash_commands import COMMANDS, split_command
from appserver.protocol.errors import INVALID_PARAMS, RpcError
from appserver.support.jsons import Json

MAX_TITLE = 200


def text_block(text: str) -> Json:
    """Text has the same shape in both protocols."""
    return {"type": "text", "text": text}


def to_input(block: Json) -> Json:
    match block:
        case {"type": "text", "text": str(text)}:
            return text_block(text)
        case {"type": "image", "data": str(data), "mimeType": str(mime)}:
            return _image(mime, data)
        case {"type": "resource_link", "uri": str(uri)}:
            return text_block(_link(uri, block.get("name")))
        case {"type": "resource", "resource": {"uri": str(uri), "text": str(text)}}:
            return text_block(f'{_link(uri)}\n<context ref="{uri}">\n{text}\n</context>')
        case {"type": "resource", "resource": {"uri": str(uri), "blob": str(data), **rest}}:
            mime = str(rest.get("mimeType"))
            return _image(mime, data) if mime.startswith("image/") else text_block(_link(uri))
    kind = str(block.get("type"))[:80]
    if kind in ("text", "image", "resource_link", "resource"):
        raise RpcError(f"a `{kind}` block in `prompt` lacks a member, or has one of the wrong type", INVALID_PARAMS)
    raise RpcError(f"a prompt cannot hold a block of type `{kind}`", INVALID_PARAMS)


def typed_at(blocks: list[Json]) -> int:
    """Which block starts with what the user typed. Editors put context ahead of it, as resources or as more text.

    Text that goes on after a mention is a block of its own too, but that one starts with a space.
    """
    texts = [place for place, block in enumerate(blocks) if block["type"] == "text"]
    if texts and (last := blocks[texts[-1]]["text"]).startswith("/"):
        name, _ = split_command(last)
        if name in COMMANDS or name.startswith("$"):
            return texts[-1]
    return texts[0] if texts else 0


def to_blocks(inputs: list[Json]) -> list[Json]:
    """A stored prompt as its author saw it: the text as one block, and then the images."""
    texts = []
    images = []
    for part in inputs:
        if part["type"] == "text":
            texts.append(_without_context(part["text"]))
        elif part["type"] == "localImage":
            texts.append(_link(f"file://{part['path']}"))
        elif inline := re.fullmatch(r"data:([^;,]+);base64,(.*)", part.get("url", ""), re.DOTALL):
            images.append({"type": "image", "mimeType": inline[1], "data": inline[2]})
    return [text_block("\n".join(texts)), *images] if texts else images


def title_of(prompt: str) -> str:
    """The start of a prompt, on one line."""
    return " ".join(_without_context(prompt).split())[:MAX_TITLE]


def _without_context(text: str) -> str:
    """Leave out the text of attached files. A preview may have been cut in the middle of one."""
    return re.sub(r'(?<=\))\n<context ref=".*?(\n</context>|\Z)', "", text, flags=re.DOTALL)


def _image(mime: str, data: str) -> Json:
    return {"type": "image", "url": f"data:{mime};base64,{data}"}


def _link(uri: str, name: object = None) -> str:
    return f"[@{name or unquote(uri.rstrip('/').rpartition('/')[2])}]({uri})"
