"""The official TypeScript SDK. It spawns `exec` for each turn, so there is no protocol traffic to record."""

import json
import shutil

from scripts.real_clients.stage import ENDLESS, FIRST, FIRST_ANSWER, HERE, SECOND, SECOND_ANSWER


def test_codex_sdk(stage):
    script = shutil.copy(HERE / "codex_sdk_turn.mjs", stage.installed)  # Node looks for packages beside the script.

    def turn(*words):
        return json.loads(stage.run("node", script, stage.rig.binary, *words))

    first = turn("run", FIRST)
    thread = first["threadId"]
    assert first["finalResponse"] == FIRST_ANSWER and first["usage"]["output_tokens"] == 2
    assert any("111: 12321" in item.get("aggregated_output", "") for item in first["items"])

    assert turn("abort", ENDLESS, thread)["thrown"] == "AbortError"

    second = turn("stream", SECOND, thread)
    events = [event for event in second["events"] if event.get("item", {}).get("type") != "error"]
    stages = ["thread.started", "turn.started", "item.started", "item.completed", "item.completed", "turn.completed"]
    assert [event["type"] for event in events] == stages and "thrown" not in second
    assert (second["threadId"], events[-2]["item"]["text"]) == (thread, SECOND_ANSWER)
    assert "111: 12321" in stage.rig.model.saw()

    assert json.loads(turn("run", "A title, as JSON")["finalResponse"]) == {"title": "Squares"}
