"""Run by Hermes's own Python: hermes_turn.py MODEL_URL PROMPT. Prints the turn's result as JSON."""

import json
import logging
import sys

from run_agent import AIAgent

agent = AIAgent(
    api_mode="codex_app_server", provider="openai", model="scripted", base_url=sys.argv[1], api_key="made-up"
)
logging.getLogger().addHandler(logging.lastResort)  # Warnings go to stderr, as well as to its own log files.
print(json.dumps(agent.run_conversation(sys.argv[2]), default=str))
agent.close()
