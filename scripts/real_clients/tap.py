"""Copies of the bytes between a client and the server, which pass unchanged. They stay on disk after a run."""

import contextlib
import json
import shlex
import shutil
import socket
import threading
import time

from wsproto.frame_protocol import FrameProtocol, Opcode


class Conversation:
    """One connection. `log` and `methods` are as in the rig's client, so that the same schema check reads them."""

    def __init__(self, asked, said):
        self.methods = {message["id"]: message["method"] for message in asked if message.keys() >= {"id", "method"}}
        self.log = said

    def results(self, method):
        return [m["result"] for m in self.log if "result" in m and self.methods.get(m["id"]) == method]

    def refusals(self):
        errors = [(self.methods.get(m["id"]), m["error"]) for m in self.log if "error" in m]
        return [f"{method} {error['code']} {error['message'][:100]}" for method, error in errors]


class Tap:
    """Each connection leaves TIME.in and TIME.out in the folder."""

    def __init__(self, folder):
        self.folder = folder
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)

    def executable(self, server, path):
        """Write a stand-in that becomes the server, so signals and exit statuses are the real ones."""
        server = shlex.quote(server)
        path.parent.mkdir()
        path.write_text(
            "#!/usr/bin/env bash\n"
            f'[[ " $* " == *" app-server "* ]] || exec {server} "$@"\n'
            f"log={shlex.quote(str(self.folder))}/$(date +%s%N)\n"
            f'exec {server} "$@" < <(exec tee "$log.in") > >(exec tee "$log.out") 2> >(exec tee "$log.err" >&2)\n'
        )
        path.chmod(0o755)
        return path

    def relay(self, front, back):
        """Pass each connection to one unix socket on to another."""
        listener = socket.create_server(str(front), family=socket.AF_UNIX)

        def copy(source, sink, path):
            with open(path, "wb", buffering=0) as log, contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    log.write(data)
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        def accept():
            while True:
                client, server = listener.accept()[0], socket.socket(socket.AF_UNIX)
                server.connect(str(back))
                log = self.folder / str(time.time_ns())
                threading.Thread(target=copy, args=(client, server, log.with_suffix(".in")), daemon=True).start()
                threading.Thread(target=copy, args=(server, client, log.with_suffix(".out")), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()

    def conversations(self):
        paths = sorted(self.folder.glob("*.in"))
        return [Conversation(_messages(path), _messages(path.with_suffix(".out"))) for path in paths]


def _messages(path):
    data = path.read_bytes()
    if not data.startswith((b"GET ", b"HTTP/")):
        return [json.loads(line) for line in data.split(b"\n")[:-1]]
    frames = FrameProtocol(client=data.startswith(b"HTTP/"), extensions=[])
    frames.receive_bytes(data.partition(b"\r\n\r\n")[2])
    texts = [frame for frame in frames.received_frames() if frame.opcode is Opcode.TEXT]
    lines = "".join(frame.payload + "\0" * frame.message_finished for frame in texts)
    return [json.loads(line) for line in lines.split("\0")[:-1]]
