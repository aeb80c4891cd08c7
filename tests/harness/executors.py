"""Executors for a server to work through, and a relay that can cut or slow the link to one."""

import contextlib
import json
import queue
import socket
import subprocess
import threading
import time

from tests.harness.steps import soon


class Box:
    """An executor that sees another folder at the workspace's path, and has a variable that the server lacks."""

    def __init__(self, rig, program, *flags):
        self.folder, home = rig.root / "box", rig.root / "box-home"
        self.folder.mkdir(exist_ok=True), home.mkdir(exist_ok=True)
        view = ["bwrap", "--die-with-parent", "--dev-bind", "/", "/", "--bind", str(self.folder), str(rig.workspace)]
        self.argv = [*view, "env", "WHERE=the-box", f"CODEX_HOME={home}", program, "exec-server", *flags, "--listen"]
        self.choice = [{"environmentId": "box", "cwd": str(rig.workspace)}]
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"ws://127.0.0.1:{self.port}"
        with open(rig.root / ("stderr.log" if program == rig.binary else "box.log"), "ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen([*self.argv, self.url], env=rig.env, cwd=rig.workspace, **streams)

    def listening(self):
        assert self.process.poll() is None, "the executor did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def thread(self, client, url=None, **params):
        client.ask("environment/add", environmentId="box", execServerUrl=url or self.url)
        return client.thread(environments=self.choice, **params)

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def running(rig, program, *flags):
    made = Box(rig, program, *flags)
    try:
        soon(made.listening, 60)
        yield made
    finally:
        made.kill()


def make_default(rig, **entry):
    """Have `environments.toml` name one executor, `box`, as the default."""
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in entry.items())
    (rig.home / "environments.toml").write_text(f'default = "box"\n[[environments]]\nid = "box"\n{lines}')


class Relay:
    """Passes connections on to a port of loopback. `delay` is added in each direction."""

    def __init__(self, port, delay=0.0, tls=None):
        self.open = True  # While it is false, connections are turned away.
        self._port, self._delay, self._tls = port, delay, tls
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.url = f"{'wss://localhost' if tls else 'ws://127.0.0.1'}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._sockets:
            with contextlib.suppress(OSError), self._sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self.open:
                    near.close()
                    continue
                with contextlib.suppress(OSError):
                    near = self._tls.wrap_socket(near, server_side=True) if self._tls else near
                    self._sockets.append(near)
                    self._sockets.append(far := socket.create_connection(("127.0.0.1", self._port)))
                    for source, sink in ((near, far), (far, near)):
                        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        on_the_way = queue.SimpleQueue()
                        threading.Thread(target=self._take, args=(source, on_the_way), daemon=True).start()
                        threading.Thread(target=self._give, args=(sink, on_the_way), daemon=True).start()

    def _take(self, source, on_the_way):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                on_the_way.put((time.monotonic() + self._delay, data))
        on_the_way.put(None)

    def _give(self, sink, on_the_way):
        with contextlib.suppress(OSError):
            while piece := on_the_way.get():
                time.sleep(max(0, piece[0] - time.monotonic()))
                sink.sendall(piece[1])
            sink.shutdown(socket.SHUT_RDWR)
