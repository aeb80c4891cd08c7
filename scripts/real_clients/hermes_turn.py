"""Run by Hermes's own Python: hermes_turn.py MODEL_URL PROMPT. Prints the turn's result as JSON."""

import json
import sys

from run_agent import AIAgent

agent = AIAgent(
    api_mode="codex_app_server", provider="openai", model="scripted", base_url=sys.argv[1], api_key="made-up"
)
print(json.dumps(agent.run_conversation(sys.argv[2]), default=str))
agent.close()
