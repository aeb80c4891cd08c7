"""`appserver export`: a thread as Markdown, as JSON, or as what a memory system may read."""

import argparse
import re
from collections.abc import Iterator

from appserver.cli.output import say, say_json
from appserver.cli.stored import describe, find_thread, open_store
from appserver.protocol.items import ThreadItem, UserInput
from appserver.protocol.threads import Thread
from appserver.rollout.opening import StoredRollout
from appserver.rollout.policy import is_memory
from appserver.support.jsons import to_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("thread", metavar="THREAD", help="its id, a part of it, or its name")
    parser.add_argument("--format", choices=["markdown", "json", "memories"], default="markdown")
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="the same as --format json")


def run(args: argparse.Namespace) -> int:
    store = open_store()
    rollout = find_thread(store, args.thread)
    thread = describe(store, rollout)
    if args.format == "memories":
        for item in filter(is_memory, rollout.fold.context.everything(rollout.payload_at)):
            say_json(item, indent=None)
    elif args.format == "json":
        say_json(thread | {"turns": [rollout.turn(turn, "full") for turn in rollout.fold.history.turns]})
    else:
        for block in _markdown(thread, rollout):
            say(block + "\n")
    return 0


def _markdown(thread: Thread, rollout: StoredRollout) -> Iterator[str]:
    yield "# " + (thread["name"] or thread["preview"] or "Untitled").partition("\n")[0][:100]
    yield f"Thread `{thread['id']}`, in `{thread['cwd']}`."
    for number, stored in enumerate(rollout.fold.history.turns, 1):
        turn = rollout.turn(stored, "full")
        yield f"## Turn {number}" + ("" if turn["status"] == "completed" else f" ({turn['status']})")
        yield from filter(None, map(_block, turn["items"]))
        if turn["error"]:
            yield f"**Error:** {turn['error']['message']}"


def _block(item: ThreadItem) -> str:
    match item["type"]:
        case "userMessage":
            return "**User**\n\n" + "\n\n".join(map(_input, item["content"]))
        case "agentMessage":
            return f"**Assistant**\n\n{item['text']}"
        case "plan":
            return f"**Plan**\n\n{item['text']}"
        case "reasoning":
            return "\n".join(f"> {line}" for line in "\n\n".join(item["summary"] or item["content"]).splitlines())
        case "commandExecution":
            ending = item["status"] if item["exitCode"] is None else f"exit code {item['exitCode']}"
            return f"**Command** ({ending})\n\n" + _fenced(
                f"$ {item['command']}\n{item['aggregatedOutput'] or ''}", "console"
            )
        case "fileChange":
            diffs = (f"{c['kind']['type']} `{c['path']}`\n\n{_fenced(c['diff'], 'diff')}" for c in item["changes"])
            return f"**Patch** ({item['status']})\n\n" + "\n\n".join(diffs)
        case "contextCompaction":
            return "*The context was compacted here.*"
    details = {
        key: value for key, value in item.items() if value and key not in ("type", "id", "startedAtMs", "completedAtMs")
    }
    return f"**{item['type']}**\n\n{_fenced(to_text(details), 'json')}"


def _input(part: UserInput) -> str:
    if part["type"] == "text":
        return part["text"]
    return f"*({part['type']}{': ' + str(part.get('path')) if 'path' in part else ''})*"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
