"""Steps for tests of the sandbox."""

import os
import re

from tests.harness.rig import Client
from tests.harness.steps import shell
from tests.harness.tools import perform, with_env, write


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


def with_account_shell(rig, shell):
    """For servers that are started from now on. Only they see the changed /etc/passwd."""
    write(rig.root, {"passwd": f"user:x:{os.getuid()}:{os.getgid()}::{rig.root}:{shell}\n"})
    view = f"bwrap --die-with-parent --dev-bind / / --ro-bind {rig.root}/passwd /etc/passwd"
    rig.program = str(stand_in(rig.root, "server", f'exec {view} {rig.binary} "$@"'))


def with_python(rig, monkeypatch, source):
    """Servers that are started from now on run this first."""
    write(rig.root, {"site/sitecustomize.py": source})
    with_env(rig, monkeypatch, PYTHONPATH=str(rig.root / "site"), PYTHONDONTWRITEBYTECODE="1")


def as_shipped(rig, **parts):
    """The rig's config, less the lines that turn the sandbox, approvals and the shell's snapshot off."""
    rig.configure(**parts)
    config = rig.home / "config.toml"
    config.write_text(re.sub(r"(?m)^(approval_policy|sandbox_mode|shell_snapshot) = .*\n", "", config.read_text()))
