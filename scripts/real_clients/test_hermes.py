"""Hermes finds the server as `codex` on its PATH. This release starts a new thread in each process."""

import json

from scripts.real_clients.stage import FIRST, FIRST_ANSWER, HERE, SECOND, SECOND_ANSWER

GATE = "from agent.transports.codex_app_server import check_codex_binary as check; print(check())"


def test_hermes(stage):
    python = stage.installed / "bin" / "python"
    path = f"{stage.server.parent}:{stage.env['PATH']}"
    assert stage.run(python, "-c", GATE, PATH=path).strip() == "(True, '0.173.0')"
    for prompt, answer in (FIRST, FIRST_ANSWER), (SECOND, SECOND_ANSWER):
        printed = stage.run(python, HERE / "hermes_turn.py", f"{stage.rig.model.url}/v1", prompt, PATH=path)
        result = json.loads(printed.splitlines()[-1])
        assert (result["completed"], result["final_response"]) == (True, answer)
        [output] = [message["content"] for message in result["messages"] if message["role"] == "tool"]
        assert answer.split()[-1] in output
    assert len(stage.tap.conversations()) == 2
