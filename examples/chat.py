"""A bridge between a chat and the agent. Each line of stdin is a message, and the replies stream to stdout.

python examples/chat.py FOLDER

The chat's own history is FOLDER/transcript.jsonl, and each turn is mirrored into it. If the server no longer has the
thread, as on a new machine, a fresh one is seeded from that history.
"""

import asyncio
import json
import sys
from pathlib import Path
from typing import Any

from appserver.client import Event, TurnFailed, connect, mirror_transcript


def earlier_messages(transcript: Path) -> list[dict[str, Any]]:
    lines = transcript.read_bytes().splitlines() if transcript.exists() else []
    entries = [json.loads(line) for line in lines if line.strip()]
    return [entry["message"] for entry in entries if entry["type"] == "message"]


def show(event: Event) -> None:
    if event.method == "item/agentMessage/delta":
        print(event.params["delta"], end="", flush=True)


async def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    transcript, saved = folder / "transcript.jsonl", folder / "thread"
    thread = None
    async with connect() as client:
        while line := await asyncio.to_thread(sys.stdin.readline):
            if not (text := line.strip()):
                continue
            if thread is None:
                thread = await client.resume_or_start(
                    saved.read_text() if saved.exists() else None,
                    instructions="You are in a chat. Be brief.",
                    history=[*earlier_messages(transcript), {"role": "user", "content": text}],
                    sandbox="read-only",
                )
                saved.write_text(thread.id)
            try:
                result = await thread.run(text, on_event=show)
                print()
            except TurnFailed as failure:
                result = failure.result
                print(f"That did not work: {failure}")
            await asyncio.to_thread(mirror_transcript, transcript, result.messages, scope=thread.id)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
