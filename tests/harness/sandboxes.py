"""Steps for tests of the sandbox."""

from tests.harness.rig import Client
from tests.harness.steps import shell
from tests.harness.tools import perform, write


def succeeding(rig, client, thread, commands, **params):
    """Which of these commands succeed."""
    script = "".join(f"({command}) >/dev/null 2>&1 && echo {n}\n" for n, command in enumerate(commands))
    said = perform(rig, client, thread, shell(script + "echo end"), **params).partition("Output:\n")[2].split()
    assert said.pop() == "end", said
    return [commands[int(number)] for number in said]


def stand_in(folder, name, script):
    write(folder, {name: f"#!/bin/sh\n{script}\n"})
    (folder / name).chmod(0o755)
    return folder / name


def start_with_bwrap(rig, script):
    """A server that finds this shell script as its `bwrap`."""
    folder = stand_in(rig.root / "tools", "bwrap", script).parent
    argv = [rig.binary, "app-server", "-c", 'sandbox_mode="workspace-write"']
    client = Client(argv, rig.env | {"PATH": f"{folder}:{rig.env['PATH']}"}, rig.workspace, rig.timeout)
    rig.clients.append(client)
    client.initialize()
    return client
