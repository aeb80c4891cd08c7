"""OpenClaw with its Codex plugin. It asks for the built-in `openai` provider, so that leads to the scripted model."""

import json
import shutil

from scripts.real_clients.stage import FIRST, FIRST_ANSWER, SECOND, SECOND_ANSWER
from tests.harness.rig import call

MODEL = "openai/gpt-5.5"


def test_openclaw(stage):
    rig = stage.rig
    rig.configure(top=f'openai_base_url = "{rig.model.url}/v1"')
    config = rig.home / "config.toml"
    config.write_text(config.read_text().replace('model_provider = "scripted"', 'model_provider = "openai"'))
    login = rig.start()
    login.ask("account/login/start", type="apiKey", apiKey="sk-made-up")
    login.close()

    # The state holds the record of the plugin's installation. Its packages are too large to copy.
    state = rig.root / ".openclaw"
    shutil.copytree(stage.installed / "state", state, ignore=shutil.ignore_patterns("npm"))
    (state / "npm").symlink_to(stage.installed / "state" / "npm")
    settings = json.loads((state / "openclaw.json").read_text())
    settings["plugins"]["entries"]["codex"]["config"]["appServer"] = {"command": str(stage.server), "homeScope": "user"}
    defaults = {"model": MODEL, "models": {MODEL: {"agentRuntime": {"id": "codex"}}}, "workspace": str(rig.workspace)}
    (state / "openclaw.json").write_text(json.dumps(settings | {"agents": {"defaults": defaults}}))

    agent = [stage.installed / "node_modules" / ".bin" / "openclaw", "agent", "--local", "--session-id", "squares"]
    assert FIRST_ANSWER in stage.run(*agent, "-m", FIRST)
    rig.model.will(call("agents_list"))  # One of OpenClaw's own tools, which it does not send again on a resume.
    assert SECOND_ANSWER in stage.run(*agent, "-m", SECOND)
    stage.assert_resumed()
    events = [message.get("params", {}) for message in stage.tap.conversations()[-1].log]
    assert any(event["item"].get("tool") and event["item"].get("success") for event in events if "item" in event)
