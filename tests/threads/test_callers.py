"""One core serves callers who each have their own variables and folder."""

import json
import threading

import anyio
import pytest

from appserver.client.client import attached
from appserver.config.caller import Caller
from appserver.config.layers import ConfigSource
from appserver.fronts.in_process_server import InProcess
from appserver.methods.server_lifecycle import running
from tests.harness.rig import say
from tests.harness.steps import outputs, shell

pytestmark = pytest.mark.anyio


async def test_two_callers_run_turns_at_once_and_each_sees_only_its_own(rig):
    rig.configure(tables='env_key = "THE_KEY"')
    (rig.home / "hooks.json").write_text(
        json.dumps({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "whose > hooked"}]}]}})
    )
    both_asked, told = threading.Barrier(2), {}

    def reply(body):
        request = json.loads(body)
        if not (results := outputs(request)):
            both_asked.wait(rig.timeout)
            return shell("whose; pwd; echo $NORTH-$SOUTH", login=False)
        told[request["client_metadata"]["thread_id"]] = results[0]["output"]
        return say("Done.")

    rig.model.default = reply

    async def work(manager, name):
        (programs := rig.root / name / "bin").mkdir(parents=True)
        (programs / "whose").write_text(f"#!/bin/sh\necho program-of-{name}\n")
        (programs / "whose").chmod(0o755)
        own = {"PATH": f"{programs}:/usr/bin:/bin", "THE_KEY": f"made-up-key-of-{name}", name.upper(): "set"}
        caller = Caller({"HOME": str(rig.root), **own}, str(programs.parent))
        source = ConfigSource(rig.home, {"bypass_hook_trust": True}, caller=caller)
        async with attached(InProcess(source, manager=manager)) as client:
            thread = await client.start()
            await thread.run(f"I am {name}.")
        variables = {"north": "set-\n", "south": "-set\n"}[name]
        assert f"program-of-{name}\n{programs.parent}\n{variables}" in told[thread.id]
        assert (programs.parent / "hooked").read_text() == f"program-of-{name}\n"

    async with running(ConfigSource(rig.home)) as manager, anyio.create_task_group() as tasks:
        for name in "north", "south":
            tasks.start_soon(work, manager, name)
    keys = {(key, b"I am north." in body) for key, body in rig.model.keyed}
    assert keys == {("Bearer made-up-key-of-north", True), ("Bearer made-up-key-of-south", False)}
