"""Steps and look-ups that many tests share."""

import json
import re
import shlex
import shutil
import threading
import time
import uuid
from pathlib import Path

import psutil
import pytest

from tests.harness.rig import RpcError, call, items, output, response, say

DATA = Path(__file__).parent.parent / "data"
SAMPLES = DATA / "rollouts"
both_modes = pytest.mark.parametrize("mode", ["paginated", "legacy"])


PATCHING_MODEL = "gpt-5.5"  # a slug that is offered apply_patch as a tool of its own


def refusal(client, method, **params):
    """The code and message of a request that has to fail."""
    with pytest.raises(RpcError) as caught:
        client.ask(method, **params)
    return caught.value.code, caught.value.message


def hold(rig, client, thread_id, prompt="slow", **params):
    """Start a turn and stall the model mid-message. Returns the turn id and the gate that frees it."""
    gate = threading.Event()
    rig.model.will(say("half", gate, " done"))
    turn_id = client.begin(thread_id, prompt, **params)["id"]
    client.until(lambda m: m.get("method") == "item/agentMessage/delta" and m["params"]["turnId"] == turn_id)
    return turn_id, gate


def prompts(turns):
    return [item["content"][0]["text"] for item in items(turns, "userMessage")]


def talk(client, *said, **params):
    """A new thread with one finished turn per prompt. Returns its id and the turn ids."""
    thread = client.thread(**params)
    return thread, [client.turn(thread, prompt)["id"] for prompt in said]


def restart(rig, client):
    client.close()
    return rig.start()


def listed(client, **filters):
    return [thread["id"] for thread in client.ask("thread/list", **filters)["data"]]


def fork(client, thread_id, **params):
    return client.ask("thread/fork", threadId=thread_id, **params)["thread"]["id"]


def compact(client, thread):
    client.forget()
    client.ask("thread/compact/start", threadId=thread)
    return client.expect("turn/completed")["params"]["turn"]


def install(rig, name):
    """Copy one set of sample rollouts into the home. Returns what its threads hold."""
    shutil.copytree(SAMPLES / name, rig.home, dirs_exist_ok=True)
    return json.loads((SAMPLES / "expected.json").read_text())[name]


def answers(turns):
    return [item["text"] for item in items(turns, "agentMessage")]


def resumed(rig, thread):
    """A new server with the thread loaded."""
    client = rig.start()
    client.ask("thread/resume", threadId=thread)
    return client


def with_one_turn(client):
    """The id and rollout of a new thread that holds one finished turn."""
    thread = client.ask("thread/start")["thread"]
    client.turn(thread["id"], "first prompt")
    return thread["id"], Path(thread["path"])


def start_behind(rig, prefix):
    """Start the server as the tail of a shell command."""
    script = rig.root / "launch"
    script.write_text(f'#!/bin/sh\n{prefix} {shlex.quote(rig.binary)} "$@"\n')
    script.chmod(0o755)
    return rig.start(binary=str(script))


def soon(condition, seconds=5):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def peak_megabytes(client):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{client.process.pid}/status").read_text())[1]) / 1024


def function(name, arguments, **fields):
    """One function call as a stream event. Arguments given as a string are sent as they are."""
    encoded = arguments if isinstance(arguments, str) else json.dumps(arguments)
    item = {"type": "function_call", "call_id": f"call_{uuid.uuid4().hex}", "name": name, "arguments": encoded}
    return output({**item, **fields})


def shell(cmd, **arguments):
    return call("exec_command", cmd=cmd, **arguments)


def patch(*lines):
    body = "\n".join(["*** Begin Patch", *lines, "*** End Patch"])
    item = {"type": "custom_tool_call", "call_id": f"call_{uuid.uuid4().hex}", "name": "apply_patch", "input": body}
    return response(output(item))


def outputs(request):
    return [item for item in request["input"] if item.get("type", "").endswith("_call_output")]


def told(rig):
    """The text of the newest tool output that the model was given."""
    value = outputs(rig.model.requests[-1])[-1]["output"]
    return value if isinstance(value, str) else "\n".join(part.get("text", "") for part in value)


def offered(request):
    return {tool["name"]: tool for tool in request["tools"] if "name" in tool}


def finished(client, kind):
    return [e["item"] for e in client.events("item/completed") if e["item"]["type"] == kind]


def item_event(client, method, kind):
    found = client.until(lambda m: m.get("method") == method and m["params"]["item"]["type"] == kind, method)
    return found["params"]["item"]


def answer(client, method, **result):
    """Waits for the server's next request of this method, answers it and returns it."""
    request = client.expect(method)
    client.write({"id": request["id"], "result": result})
    return request


def cpu_seconds(client):
    """What the server has used so far. Unlike the time that has passed, other programs do not add to it."""
    return sum(psutil.Process(client.process.pid).cpu_times()[:2])
