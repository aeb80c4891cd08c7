"""What clients send: lines, each method's params, an editor's requests, and the command line of `exec`."""

import contextlib
import io
import os
import tempfile

from appserver.cli import exec_arguments, parser
from appserver.config.layers import parse_flags
from appserver.fronts.acp import content
from appserver.fronts.acp import params as acp_params
from appserver.methods.table import METHODS, resolve
from appserver.protocol.errors import RpcError
from appserver.rpc.messages import Invalid, RpcRequest, decode, encode
from appserver.rpc.trace import Trace
from appserver.support.jsons import loads
from appserver.support.lines import LineSplitter
from scripts.fuzz_targets.inputs import damaged, split_anywhere, target

THREAD = "019b7ca9-8c88-7000-8000-000000000001"
PARAMS_TYPES = sorted({resolve(name).params for name in METHODS}, key=lambda kind: kind.__name__)
PARAMS = {
    "threadId": THREAD,
    "input": [{"type": "text", "text": "a", "text_elements": []}, {"type": "localImage", "path": "/a"}],
    "sandboxPolicy": {"type": "workspaceWrite", "writableRoots": ["/a"]},
    "approvalPolicy": {"granular": {"sandbox_approval": True, "rules": True, "mcp_elicitations": True}},
    "collaborationMode": {"mode": "plan", "settings": {"model": "m"}},
    "dynamicTools": [{"name": "t", "description": "d", "inputSchema": {}}],
    "target": {"type": "commit", "sha": "a"},
    "config": {"a.b": 1},
    "command": ["a"],
    "path": "/a",
    "cwd": "/a",
    "limit": 1,
}
EDITOR_PARAMS = {
    "sessionId": THREAD,
    "cwd": "/",
    "additionalDirectories": ["/a/../b"],
    "mcpServers": [
        {"name": "a", "command": "a", "args": ["b"], "env": [{"name": "A", "value": "b"}]},
        {"type": "http", "name": "b", "url": "u", "headers": []},
    ],
    "prompt": [
        {"type": "text", "text": "a"},
        {"type": "image", "data": "aGk=", "mimeType": "image/png"},
        {"type": "resource_link", "uri": "file:///a%20b", "name": "n"},
        {"type": "resource", "resource": {"uri": "file:///a", "text": "t"}},
        {"type": "resource", "resource": {"uri": "file:///a", "blob": "aGk=", "mimeType": "image/png"}},
    ],
}


@target('\ufeff{"id":1,"method":"m","params":{"a":["\\ud83d",1e5]}}\r\n{"id":"x","error":{"code":1}}\n')
def framing(data):
    for message in map(decode, split_anywhere(lambda: LineSplitter(1000), data)):
        if isinstance(message, RpcRequest | Invalid):
            body = message.params if isinstance(message, RpcRequest) else message.error.to_wire()
            assert b"\n" not in encode([message.id, body])


@target('{"method": "m", "params": {"apiKey": "SECRET", "env": {"A": "b"}, "text": ["SECRET", "a://b:c@d"]}}')
def trace(data):
    """Any line can be traced, and a key that has been given once is never repeated."""
    key, line = b"made-up-key", data.replace(b"SECRET", b"made-up-key")
    with tempfile.NamedTemporaryFile() as file:
        traced = Trace(file.name)
        traced.record("c", "in", [b'{"apiKey": "%s"}' % key, line])
        os.close(traced._fd)
        messages = [loads(written)["message"] for written in file]
    assert len(messages) == 2 and not any(key.decode() in text for text in _values(messages))


def _values(value):
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values(inner)
    elif isinstance(value, str):
        yield value


@target()
def params(data):
    """The same members go to every method, which ignores those that are not its own."""
    given = damaged(data, PARAMS)
    for kind in PARAMS_TYPES:
        try:
            kind.parse(given)
        except RpcError as error:
            encode(error.to_wire())


@target()
def acp(data):
    given = damaged(data, EDITOR_PARAMS)
    with contextlib.suppress(RpcError):
        encode(acp_params.Reopening.parse(given).to_thread_params())
    with contextlib.suppress(RpcError):
        inputs = [content.to_input(block) for block in acp_params.PromptBlocks.parse(given).prompt]
        blocks = content.to_blocks(inputs)
        encode([inputs, blocks, [content.title_of(block.get("text", "")) for block in blocks]])


@target(
    '--json\0-m\0a"b\0-c\0a.b=[1]\0resume\0--last\0-i\0a,b\0--\0-x',
    "review\0--commit\0a\0--title\0b\0-s\0read-only\0--enable\0c",
)
def arguments(data):
    """A mistake exits with 2. The model that `-m` names is the one that the config gets."""
    words = os.fsdecode(data).split("\0")
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            args = parser.parse(["exec", *words])
            exec_arguments.settle(args)
        table = parse_flags(args.overrides)
    except SystemExit as stop:
        assert stop.code in (0, 2)
    except RpcError as error:
        encode(error.to_wire())
    else:
        assert not getattr(args, "model", None) or table["model"] == args.model
