"""The `notify` program, which the user has started after each completed turn."""

import subprocess
import threading

from appserver.config.layers import Config
from appserver.support.jsons import to_text
from appserver.support.text import cut_middle, legible

# Linux takes 128 KiB in one argument, and JSON can make a text six times as long.
MAX_TEXT = 8 << 10


def start_notify(
    config: Config, thread_id: str, turn_id: str, cwd: str, client: str | None, prompts: list[str], answer: str | None
) -> str | None:
    """Returns a warning if it cannot start. Nothing waits for it, and it may outlive the server."""
    if not (command := config.values.notify):
        return None
    prompts = prompts[-8:]
    event = {
        "type": "agent-turn-complete",
        "thread-id": thread_id,
        "turn-id": turn_id,
        "cwd": legible(cwd),
        "client": client,
        "input-messages": [cut_middle(prompt, MAX_TEXT // len(prompts)) for prompt in prompts],
        "last-assistant-message": answer and cut_middle(answer, MAX_TEXT),
    }
    quiet = subprocess.DEVNULL
    try:
        program = subprocess.Popen(
            [*command, to_text(event)],
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
            start_new_session=True,
            cwd=config.caller.folder,
            env=config.caller.for_its_programs,
        )
    except (OSError, ValueError) as error:
        return f"The `notify` program could not start: {error}"
    threading.Thread(target=program.wait, daemon=True).start()  # So that it leaves no zombie.
    return None
