"""A caller's side of the home's daemon: asking to be served, and being served on pipes."""

import contextlib
import os
import pickle
import signal
import socket
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Self

from appserver.config.layers import SERVER_ONLY, ConfigSource
from appserver.rpc import daemon_socket
from appserver.rpc.early_stdio import Handover
from appserver.rpc.stdio import Stdio
from appserver.support import pipes
from appserver.support.server_resources import ServerResources

# These hold for a whole process, so a caller that differs from the daemon in one of them serves itself.
_SERVER_WIDE = ("HOME", "TMPDIR", "APPSERVER_STORE", "APPSERVER_LOG")


class Guest(NamedTuple):
    """What a caller wants of the daemon."""

    protocol: str  # "app-server" or "acp".
    source: ConfigSource


def server_wide(variables: Mapping[str, str]) -> object:
    """What a caller must have in common with the daemon, beside its confinement."""
    os.umask(umask := os.umask(0o077))
    named = {name: value for name, value in variables.items() if name in _SERVER_WIDE or name.startswith("OTEL_")}
    return daemon_socket.installation(), umask, {name: value for name, value in named.items() if value}


def knock(guest: Guest, files: list[int]) -> socket.socket | None:
    """`files` are the guest's input and output, and then the socket on which it is answered, if not this one."""
    source = guest.source
    # The daemon's store is that of the user's own config.
    if source.flags.keys() & SERVER_ONLY or source.ignore_user_config or source.profile is not None:
        return None
    if source.caller.variable("APPSERVER_TRACE"):  # A trace is redacted by the secrets of its own process.
        return None
    request = server_wide(source.caller.variables), guest._replace(source=replace(source, resources=ServerResources()))
    return daemon_socket.send(str(source.home / daemon_socket.CORE), pickle.dumps(request), files)


class DaemonLink(Stdio):
    """A front's connection to the core in the daemon."""

    def __init__(self, door: socket.socket, reading: int, writing: int) -> None:
        super().__init__(Handover(reading, writing, b"", None))
        self._door = door
        self._open = {reading, writing}
        for file in reading, writing, door.fileno():
            os.set_blocking(file, False)

    @classmethod
    def open(cls, source: ConfigSource) -> Self | None:
        """None if there is no daemon, or it will not serve this caller. It blocks, briefly."""
        if not (source.home / daemon_socket.CORE).exists():
            return None
        (their_input, writing), (reading, their_output) = os.pipe(), os.pipe()
        door = knock(Guest("app-server", source), [their_input, their_output])
        os.close(their_input)
        os.close(their_output)
        if door and daemon_socket.is_taken(door):
            return cls(door, reading, writing)
        os.close(reading)
        os.close(writing)
        return None

    def hurry(self) -> None:
        with contextlib.suppress(OSError):
            self._door.send(bytes([signal.SIGINT]))

    async def ended(self) -> int:
        """The status that a server of its own would have exited with."""
        status = await pipes.read(self._door.fileno())
        return status[0] if status else -signal.SIGKILL

    def stop_sending(self) -> None:
        self._close(self._output)

    def close(self) -> None:
        self._close(self._output)
        self._close(self._input)
        self._door.close()

    def _close(self, file: int) -> None:
        if file in self._open:
            self._open.remove(file)
            os.close(file)
