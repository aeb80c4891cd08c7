"""A client on the official ACP SDK. It drops what fails its own schemas, so what it passes on is checked."""

import json
import shutil

from scripts.real_clients.stage import FIRST, FIRST_ANSWER, HERE, SECOND, SECOND_ANSWER
from tests.harness.tools import escalated


def said(updates, kind="agent_message_chunk"):
    return "".join(update["content"]["text"] for update in updates if update["sessionUpdate"] == kind)


def test_acp(stage):
    script = shutil.copy(HERE / "acp_turn.mjs", stage.installed)  # Node looks for packages beside the script.
    command = 'touch made && echo "square of 111: $((111 * 111))"'
    stage.rig.model.will(escalated(command))

    first = json.loads(stage.run("node", script, stage.server, FIRST))
    assert (first["stopReason"], said(first["updates"]), first["status"]) == ("end_turn", FIRST_ANSWER, 0)
    assert [call["title"] for call in first["asked"]] == [command] and (stage.rig.workspace / "made").exists()

    stage.rig.model.will(escalated(command.replace("111", "222")))
    second = json.loads(stage.run("node", script, stage.server, SECOND, first["sessionId"]))
    replayed = second["replayed"]
    assert (said(replayed, "user_message_chunk"), said(replayed), second["mode"]) == (FIRST, FIRST_ANSWER, "read-only")
    [call] = [update for update in replayed if update["sessionUpdate"] == "tool_call"]
    assert call["toolCallId"] == first["asked"][0]["toolCallId"] and "111: 12321" in json.dumps(call["content"])
    assert (second["stopReason"], said(second["updates"]), len(second["asked"])) == ("end_turn", SECOND_ANSWER, 1)
    assert "111: 12321" in stage.rig.model.saw()
    assert not (stage.tap.folder / "client.stderr").read_text()  # Where the SDK complains of a message.
