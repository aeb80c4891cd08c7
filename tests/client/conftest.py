import sys
import textwrap

import pytest

from appserver.client import connect

# The start of a stand-in server, for orders of messages and ways of dying that a real one does not show on demand.
PUPPET = """
import json, os, subprocess, sys
def read():
    return json.loads(sys.stdin.readline() or sys.exit())
def send(**message):
    print(json.dumps(message), flush=True)
def reply(request, **result):
    send(id=request["id"], result=result)
def said(text, turn="turn", thread="thread"):
    item = {"type": "agentMessage", "id": text[:20], "text": text}
    send(method="item/completed", params={"threadId": thread, "turnId": turn, "item": item})
def ended(status="completed", turn="turn", thread="thread"):
    send(method="turn/completed", params={"threadId": thread, "turn": {"id": turn, "status": status}})
reply(read())
read()
"""


@pytest.fixture
def connected(rig):
    """`connect`, to the server under test."""
    return lambda **options: connect([rig.binary, "app-server"], rig.env, rig.workspace, **options)


@pytest.fixture
def puppet():
    """`connect`, to a stand-in that shakes hands, runs the script, and then waits for the end of its stdin."""

    def start(script, **options):
        return connect([sys.executable, "-c", PUPPET + textwrap.dedent(script) + "\nsys.stdin.read()"], **options)

    return start


@pytest.fixture(params=["ours", "reference"])
def either(request, rig, reference):
    """`connect`, to the server under test and then to the reference."""
    binary = rig.binary if request.param == "ours" else reference
    return lambda **options: connect([binary, "app-server"], rig.env, rig.workspace, **options)


@pytest.fixture
def on_reference(rig, reference):
    return lambda **options: connect([reference, "app-server"], rig.env, rig.workspace, **options)
