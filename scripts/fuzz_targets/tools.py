"""What a model or an MCP server gives to a tool."""

import contextlib
import json
import re
import shlex

from appserver.providers.apis.anthropic import for_anthropic
from appserver.providers.apis.flat_tools import FlatTools
from appserver.providers.apis.tags_in_text import is_written_call
from appserver.providers.lenient_json import as_objects
from appserver.support.jsons import dumps, loads
from appserver.tools.call import ToolError
from appserver.tools.mcp.content import resource_parts, tool_parts
from appserver.tools.mcp.stateless import routing_headers
from appserver.tools.patch.alignment import shared_runs
from appserver.tools.patch.apply_chunks import patched
from appserver.tools.patch.encoding import BOM, decoded, encoded, numbered, split_lines
from appserver.tools.patch.replacing import replaced
from appserver.tools.patch.syntax import parse_patch
from appserver.tools.schemas import parameters
from appserver.tools.shell import syntax  # noqa: F401  The reader imports it too late to be instrumented.
from appserver.tools.shell.approval_policy import forces_removal
from appserver.tools.shell.command_actions import command_actions
from appserver.tools.shell.output_capture import Redactor
from appserver.tools.shell.rules_evaluator import evaluate
from appserver.tools.shell.script import read_script
from appserver.tools.shell.words import join_words
from appserver.tools.tool import read_arguments
from scripts.fuzz_targets.inputs import damaged, target, texts

SECRET = "sk-01/2sk-0123"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
MCP_RESULT = {
    "content": [
        {"type": "text", "text": '{"a": 1}'},
        {"type": "image", "data": PIXEL, "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "u", "mimeType": "text/plain", "blob": "aGk="}},
    ],
    "structuredContent": {"result": [{"a": 1}, "b"]},
    "contents": [{"uri": "u", "text": "t"}, {"uri": "v", "mimeType": "image/png", "blob": PIXEL}],
    "tool": {"inputSchema": {"properties": {"region": {"x-mcp-header": "Region"}}}},
    "arguments": {"region": "é "},
}
SCHEMA = {
    "$defs": {"node": {"properties": {"next": {"$ref": "#/$defs/node"}, "kind": {"const": "n"}}, "required": ["kind"]}},
    "properties": {"$filter": {"type": ["string", "null"], "maxLength": 3, "format": "uri", "description": "d"}},
    "anyOf": [{"$ref": "#/$defs/node"}, {"properties": {"kind": {"enum": ["a", "b"]}}, "required": ["kind", "x"]}],
    "allOf": [{"properties": {"pair": {"prefixItems": [{"minimum": 0}], "minItems": 2}}, "additionalProperties": {}}],
}


@target(
    "a\nb\r\nc\f*** Update File: f\n*** Move to: g\n@@ a\n b\n-c\n+d\n"
    "*** End of File\n*** Add File: h\n+x\n*** Delete File: i"
)
def patch(data):
    text, body = texts(data, 2)
    with contextlib.suppress(ToolError):
        for section in parse_patch(f"*** Begin Patch\n{body}\n*** End Patch"):
            patched(text, section.chunks, section.path)


@target("\ufeffa\r\n  b \r\nc\fb\nc\n\fd\n", 'x \u201cy\u201d\nz\fx "y"\fw')
def edit(data):
    """A single exact match is replaced and nothing else. The lines that the diff calls shared are so."""
    text, old, new = texts(data, 3)
    try:
        result = replaced(text, old, new, len(data) % 2 == 0, "file")
    except ToolError:
        return
    assert result.startswith(BOM) or not text.startswith(BOM)
    deletes_lines = not new and old.endswith("\n")  # Their indentation goes too.
    if old and text.count(old) == 1 and not deletes_lines and not {"\r", BOM} & set(text + old + new):
        assert result == text.replace(old, new)
    before, after = list(text), list(result)
    x = y = 0
    for run in shared_runs(before, after):
        assert run.old >= x and run.new >= y
        x, y = run.old + run.size, run.new + run.size
        assert before[run.old : x] == after[run.new : y] and x <= len(before)


@target("\ufeffa\r\nb\r\n", "a\rb\r", "a\0b\0")
def file_text(data):
    """A file that is read and written back is the same file, whatever its encoding and line ends."""
    for content in data, b"\xff\xfe" + data, b"\0\0\xfe\xff" + data:
        if (text := decoded(content)) is not None:
            assert encoded(text, content, "file") == content
            dumps(numbered(split_lines(text), 1))


@target(
    "A=1 sudo bash -c 'rm -rf \"$(ls)\"' && sed -n 1,2p a\\ b | rg -n x . > `y`",
    "cat <<-E 2>&1 | env -S 'sh -s'\n\t$(ls {a,b} $'\\x41') ${a:-`b`}\n\tE\nfor x in a; do f() { eval $x; }; done",
    "find . -exec xargs -I{} timeout 1 git -c a=b push \\; <<< x; case a in b) [[ a =~ b ]];; esac",
)
def shell(data):
    """A script that is called plain must have the words that another reader of shell finds in it."""
    text = data.decode(errors="replace")
    script = read_script(text)
    dumps(command_actions(script, "/"))
    forces_removal(script)
    if script.plain and not set(text) & set(";|&\n\r\0"):
        assert [word for words in script.plain for word in words] == shlex.split(text)
    if words := text.replace("\0", "").split():
        assert read_script(join_words(words)).plain in ([], [tuple(words)])


@target(
    'prefix_rule(pattern=["git", ["push", "pull"]], decision="prompt", justification="x", match=["git push"])',
    'def no(h):\n\tnetwork_rule(f"{h}.x", u"https", "deny")\n[no(h) for h in ["a" "b"]]\nhost_executable("a", ["/a"])',
)
def rules(data):
    """It runs in this process, without the evaluator's limits, so whatever could take long is left out."""
    if not any(word in data for word in (b"*", b"range", b"<<")):
        dumps(loads(json.dumps(evaluate(data.decode(errors="replace"))).encode()))


@target(f"\x05a {SECRET} b", "\x09sk-01%2F2sk-0123 sk-01\\/2sk-0123")
def redaction(data):
    """No secret gets out, wherever the output is cut, and output without one is unchanged."""
    size, redactor = data[0] % 20 + 1 if data else 1, Redactor(lambda: [SECRET])
    shown = b"".join(redactor.feed(data[at : at + size]) for at in range(0, len(data), size)) + redactor.close()
    assert SECRET.encode() not in shown
    assert shown == data or re.search(rb"sk-01(/|%2F|\\/)2sk-0123", data)


@target('{"cmd": "a\nb", "n": [1e5, "\\ud83d"]}', '"{\\"a\\": 1}"', '```json\n[{"name": "a", "arguments": {}}]```')
def calls(data):
    """Whatever a model wrote as arguments, what is kept for the next request is a JSON object."""
    text = data.decode(errors="replace")
    is_written_call(text)
    item = {"type": "function_call", "arguments": text}
    with contextlib.suppress(ToolError):
        dumps(read_arguments(item))
    assert isinstance(loads(item["arguments"].encode()), dict)


@target()
def schema(data):
    given = damaged(data, SCHEMA)
    dumps(for_anthropic(given))
    portable = parameters(given)
    assert portable["type"] == "object" and not portable.keys() & {"anyOf", "oneOf", "allOf", "$ref"}
    tools = FlatTools([{"type": "function", "name": "f", "parameters": portable}], plain_properties=True)
    assert all(re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) for name in tools.functions[0]["parameters"]["properties"])


@target()
def mcp(data):
    result = damaged(data, MCP_RESULT)
    dumps(resource_parts(result))
    dumps(tool_parts(result | {"content": as_objects(result.get("content"))}, len(data) % 3))
    if isinstance(tool := result.get("tool"), dict):
        with contextlib.suppress(OSError):
            headers = routing_headers("tools/call", {"name": "t", "arguments": result.get("arguments")}, {"t": tool})
            assert all(text.isascii() and text.isprintable() for header in headers.items() for text in header)
