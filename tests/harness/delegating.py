"""Scripts for a model that starts sub-agents."""

import json

from tests.harness.rig import response, say
from tests.harness.steps import function, outputs


def play(rig, **scripts):
    """Threads run side by side, so each request is answered from the script named by its newest prompt.

    The step is chosen by the tool outputs since that prompt; a callable step is given the request.
    """

    def reply(body):
        request = json.loads(body)
        steps, done = [], 0
        for item in request["input"]:
            done += item.get("type") == "function_call_output"
            if item.get("role") == "user" and item["content"][0].get("text") in scripts:
                steps, done = scripts[item["content"][0]["text"]], 0
        step = steps[done] if done < len(steps) else say("ok")
        return step(request) if callable(step) else step

    rig.model.default = reply


def agent(tool, **arguments):
    return response(function(tool, arguments, namespace="multi_agent_v1"))


def spawn(prompt):
    return agent("spawn_agent", message=prompt)


def first_child(request):
    return json.loads(outputs(request)[0]["output"])["agent_id"]


def wait(request):
    return agent("wait_agent", targets=[first_child(request)])


def wait_for_newest(request):
    return agent("wait_agent", targets=[json.loads(outputs(request)[-1]["output"])["agent_id"]])
