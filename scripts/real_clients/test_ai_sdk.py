"""The AI SDK provider. It drops events that fail its own schemas, so what it reports is checked, not what was sent."""

import json
import shutil

from scripts.real_clients.stage import FIRST, FIRST_ANSWER, HERE, SECOND, SECOND_ANSWER


def test_ai_sdk(stage):
    script = shutil.copy(HERE / "ai_sdk_turn.mjs", stage.installed)  # Node looks for packages beside the script.

    first = json.loads(stage.run("node", script, stage.server, FIRST))
    assert (first["finishReason"], first["text"]) == ("stop", FIRST_ANSWER)
    assert "111: 12321" in json.dumps(first["tools"])

    second = json.loads(stage.run("node", script, stage.server, SECOND, first["threadId"]))
    assert (second["finishReason"], second["text"], second["threadId"]) == ("stop", SECOND_ANSWER, first["threadId"])
    assert first["warnings"] == second["warnings"] == []
    stage.assert_resumed()
