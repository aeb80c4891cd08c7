"""`appserver threads`: list and search threads, or draw one's turns as a tree by lineage."""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from itertools import islice

from appserver.cli.output import say, say_json, say_line
from appserver.cli.stored import describe, find_thread, open_store
from appserver.protocol.items import prompt_text
from appserver.protocol.threads import WireThread
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.summary import Summary
from appserver.store.files.names import give_name
from appserver.store.files.store import Store
from appserver.store.files.stored_rollout import StoredRollout
from appserver.store.files.tables import Scan
from appserver.support.jsons import Json

MAX_INDENT = 8  # Levels. A host may make each turn the child of the one before.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "thread", nargs="?", metavar="THREAD", help="draw this thread: its id, a part of it, or its name"
    )
    parser.add_argument("-s", "--search", default="", metavar="TEXT", help="in the name or first prompt, in any case")
    parser.add_argument("--cwd", metavar="DIR", help="only threads that work in this folder")
    parser.add_argument("--archived", action="store_true", help="list archived threads instead")
    parser.add_argument(
        "-n", "--limit", type=int, default=50, metavar="N", help="at most this many; 0 for all (default 50)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    store = open_store()
    if args.thread is not None:
        rollout = find_thread(store, args.thread)
        thread = describe(store, rollout)
        turns = _tree(store, rollout)
        if args.json:
            say_json({"thread": thread, "turns": turns})
        else:
            for line in (_row(thread), *_draw(turns)):
                say_line(line)
        return 0
    limit = args.limit if args.limit > 0 else sys.maxsize - 1
    found = _search(store, args, limit + 1) if store.home.is_dir() else []
    if args.json:
        say_json(found[:limit])
        return 0
    for thread in found[:limit]:
        say_line(_row(thread))
    if not found:
        kind = "archived threads" if args.archived else "threads"
        say(f"No {kind}{' match' if args.search or args.cwd else ''} in {store.home}.")
    elif len(found) > limit:
        print(f"These are the newest {limit}. `--limit 0` lists them all.", file=sys.stderr)
    return 0


def _search(store: Store, args: argparse.Namespace, count: int) -> list[WireThread]:
    names = store.names.all()
    term = args.search.casefold()

    def matching(summaries: Iterator[Summary]) -> Iterator[WireThread]:
        for thread in (s.thread for s in summaries if s.listed and not s.thread["parentThreadId"]):
            give_name(thread, names)
            here = not args.cwd or thread["cwd"] == os.path.abspath(args.cwd)
            if here and term in f"{thread['name'] or ''}\n{thread['preview']}".casefold():
                yield thread

    return store.index.scan(Scan(args.archived, "updated_at"), (), lambda rest: [*islice(matching(rest), count)])


def _row(thread: WireThread) -> str:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(thread["updatedAt"]))
    mark = "(fork) " if thread["forkedFromId"] else ""
    return f"{thread['id']}  {when}  {mark}{thread['name'] or thread['preview']}"


def _tree(store: Store, root: StoredRollout) -> list[Json]:
    """The turns of the thread and of its sub-agents, each after the turn that started it and one deeper."""
    files = filter(None, map(store.find, sorted(store.index.descendants(root.header.id))))
    children: dict[str | None, list[Json]] = {None: []}
    for rollout in (root, *map(store.read, files)):  # Oldest first, so a turn's parent is known when it is met.
        for turn in rollout.fold.history.turns:
            above = next((key for key in (turn.parent_id, turn.root_id) if key and key in children), None)
            children[above].append(_node(rollout, turn))
            children[turn.id] = []
    tree = []
    stack = [(node, 0) for node in reversed(children[None])]
    while stack:
        node, depth = stack.pop()
        tree.append(node | {"depth": depth})
        stack += [(child, depth + 1) for child in reversed(children.pop(node["id"], []))]
    return tree


def _node(rollout: StoredRollout, turn: StoredTurn) -> Json:
    shown = rollout.turn(turn, "summary")
    prompts = (prompt_text(item["content"]) for item in shown["items"] if item["type"] == "userMessage")
    return {
        "id": turn.id,
        "threadId": rollout.header.id,
        "agent": rollout.header.spawn.get("agent_nickname"),
        "parentTurnId": turn.parent_id,
        "rootTurnId": turn.root_id,
        "status": shown["status"],
        "prompt": next(prompts, None),
    }


def _draw(tree: list[Json]) -> list[str]:
    """From the bottom up, as a line goes down from a turn only if a sibling follows it."""
    drawn, followed = [], set[int]()
    for node in reversed(tree):
        depth = node["depth"]
        indent = "".join("│  " if level in followed else "   " for level in range(max(0, depth - MAX_INDENT), depth))
        branch = "├─" if depth in followed else "└─"
        agent = f"{node['agent']} ({node['threadId'][-8:]}): " if node["agent"] else ""
        drawn.append(f"{indent}{branch} {node['id']}  {node['status']:11}  {agent}{node['prompt'] or '(no prompt)'}")
        followed = {level for level in followed if level < depth} | {depth}
    return drawn[::-1]
