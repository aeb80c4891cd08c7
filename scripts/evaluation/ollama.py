"""An Ollama of our own on loopback, serving SmolLM3-3B. Its files stay in `.cache/`."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from scripts.real_model import CACHE, model_file, program

MODEL = "smol"
START_SECONDS = 60


@contextlib.contextmanager
def serving():
    """Gives the server's port."""
    ollama, weights = program("ollama", "ollama", "ollama"), model_file("SmolLM3-3B")
    home = CACHE / "ollama-home"
    home.mkdir(exist_ok=True)
    (home / "Modelfile").write_text(f'FROM "{weights}"\n{Path(__file__).with_name("Modelfile").read_text()}')
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {"PATH": os.environ["PATH"], "HOME": home, "OLLAMA_NO_CLOUD": "1", "OLLAMA_HOST": f"127.0.0.1:{port}"}

    with open(home / "log", "w") as log:
        quietly = {"env": env, "cwd": home, "stdout": log, "stderr": log}
        with subprocess.Popen([ollama, "serve"], **quietly) as server:
            try:
                if not listens(server, port) or subprocess.run([ollama, "create", MODEL], **quietly).returncode:
                    sys.exit(f"Ollama did not start with the model. See {log.name}.")
                yield port
            finally:
                server.terminate()


def listens(server, port):
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        time.sleep(0.1)
    return False
