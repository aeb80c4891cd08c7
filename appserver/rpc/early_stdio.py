"""The first moments on stdio, before the event loop and the libraries have been imported."""

import os
import select
from pathlib import Path
from typing import NamedTuple

from appserver.protocol.errors import RpcError
from appserver.rpc.initialize import Peer, greeting
from appserver.rpc.messages import RpcRequest, decode, encode
from appserver.rpc.trace import trace_path

WAIT = 0.05  # For a client that is slower than this, the time is better spent on imports.


class Handover(NamedTuple):
    """What those moments leave for the server."""

    input: int
    output: int
    unread: bytes
    peer: Peer | None


def take_stdio() -> Handover:
    """Take over stdio, and read what is already waiting."""
    source, sink = os.dup(0), os.dup(1)
    os.dup2(2, 1)  # A stray print must not reach the wire.
    waiting = not trace_path() and select.select([source], [], [], WAIT)[0]  # A trace must have the handshake too.
    data = os.read(source, 1 << 16) if waiting else b""
    return Handover(source, sink, data, None)


def open_stdio(home: Path) -> Handover:
    """Take over stdio, and answer `initialize` if it is already waiting. Anything else is left for the server."""
    source, sink, data, _ = take_stdio()
    line, newline, rest = data.partition(b"\n")
    request = decode(line)
    if not (newline and isinstance(request, RpcRequest) and request.method == "initialize"):
        return Handover(source, sink, data, None)
    try:
        peer = Peer.parse(request.params)
    except RpcError:
        return Handover(source, sink, data, None)
    with open(sink, "wb", closefd=False) as wire:
        wire.write(encode({"id": request.id, "result": greeting(home)}) + b"\n")
    return Handover(source, sink, rest, peer)
