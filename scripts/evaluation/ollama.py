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


def install():
    return program("ollama", "ollama", "ollama"), model_file("SmolLM3-3B")


@contextlib.contextmanager
def serving(threads):
    """Gives the server's port. If `threads` is 0, Ollama takes one for each core."""
    ollama, weights = install()
    home = CACHE / "ollama-home"
    home.mkdir(exist_ok=True)
    recipe = f'FROM "{weights.resolve()}"\nPARAMETER num_thread {threads}\n'
    recipe += Path(__file__).with_name("Modelfile").read_text()
    (home / "Modelfile").write_text(recipe)
    created = home / "created"  # Creating the model copies its weights, so that is done only when the recipe changes.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {"PATH": os.environ["PATH"], "HOME": home, "OLLAMA_NO_CLOUD": "1", "OLLAMA_HOST": f"127.0.0.1:{port}"}

    with open(home / "log", "w") as log:
        quietly = {"env": env, "cwd": home, "stdout": log, "stderr": log}
        with subprocess.Popen([ollama, "serve"], **quietly) as server:
            try:
                if not listens(server, port):
                    sys.exit(f"Ollama did not start. See {log.name}.")
                if not (created.exists() and created.read_text() == recipe):
                    if subprocess.run([ollama, "create", MODEL], **quietly).returncode:
                        sys.exit(f"Ollama could not create the model. See {log.name}.")
                    created.write_text(recipe)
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
