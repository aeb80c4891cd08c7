"""A server that listens on a socket, and the rig's client on a WebSocket."""

import contextlib
import json
import queue
import socket
import subprocess
import threading
from urllib.parse import urlsplit

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.harness.rig import Client


class Listening:
    """The rig checks what its clients were sent against the schemas, and its stderr for tracebacks."""

    def __init__(self, rig, address, *flags, prefix=()):
        self.rig = rig
        command = [*prefix, rig.binary, "app-server", "--listen", address, *flags]
        self.process = subprocess.Popen(
            command, env=rig.env, cwd=rig.workspace, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        self.first_line = self.process.stderr.readline()
        self.url = self.first_line.strip().removeprefix("listening on: ")
        self._logging = threading.Thread(target=self._log, daemon=True)
        self._logging.start()

    def _log(self):
        with self.process.stderr, open(self.rig.root / "stderr.log", "a", buffering=1) as log:
            for line in self.process.stderr:
                log.write(line)

    def dial(self):
        """A bare connection."""
        if self.url.startswith("ws://"):
            url = urlsplit(self.url)
            return socket.create_connection((url.hostname, url.port))
        bare = socket.socket(socket.AF_UNIX)
        bare.connect(self.url.removeprefix("unix://"))
        return bare

    def open(self, **headers):
        self.rig.clients.append(SocketClient(self, headers))
        return self.rig.clients[-1]

    def connect(self, **headers):
        client = self.open(**headers)
        client.initialize()
        return client

    def stop(self):
        self.process.terminate()
        status = self.process.wait(self.rig.timeout)
        self._logging.join()
        return status


class SocketClient(Client):
    def __init__(self, server, headers):
        self.timeout, self.process = server.rig.timeout, server.process
        self.log, self.methods, self._unread, self._inbox = [], {}, [], queue.SimpleQueue()
        self.websocket = connect(
            "ws://localhost/rpc",
            sock=server.dial(),
            additional_headers=headers,
            max_size=None,
            max_queue=1,
            ping_interval=None,
        ).__enter__()
        self.reading = threading.Event()
        self.reading.set()
        threading.Thread(target=self._pump, daemon=True).start()

    def _pump(self):
        with contextlib.suppress(ConnectionClosed):
            for message in self.websocket:
                self._inbox.put(message)
                self.reading.wait()
        self._inbox.put(b"")

    def write(self, data):
        self.websocket.send(data if isinstance(data, bytes) else json.dumps(data), text=True)

    def close(self):
        self.reading.set()
        self.websocket.close()

    def kill(self):
        """Vanish, as a client does that crashes or loses its network."""
        self.websocket.socket.shutdown(socket.SHUT_RDWR)
