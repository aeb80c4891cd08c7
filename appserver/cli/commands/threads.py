"""`appserver threads`: list and search threads, or draw one's turns as a tree by lineage."""

import argparse
import contextlib
import os
import re
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from appserver.cli.costs import Bill, Pricer
from appserver.cli.find_thread import EVERYTHING, every_thread, families, find_thread, short_ids, title, with_store
from appserver.cli.startup import config_source
from appserver.cli.terminal import formatting
from appserver.cli.terminal.formatting import progress, table_lines
from appserver.cli.terminal.screen import Screen, Span, say, say_json
from appserver.protocol.items import prompt_text
from appserver.rollout.fold.turns import StoredTurn
from appserver.rollout.message_search import caseless, utterances
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import Summary, summarize
from appserver.rollout.wire_turns import shown_turn
from appserver.store.store import NotStored, Store
from appserver.support.jsons import Json

HEADINGS = ("ID", "USED", "FOLDER", "MODEL", "TOKENS", "COST", "TITLE")
NARROW = 18  # The most that a terminal gives to a folder or a model.
LEAD_IN = 24  # The characters before a match that a terminal shows, so that the match itself fits.

MAX_INDENT = 8  # Levels. A host may make each turn the child of the one before.


class FoundTurn(NamedTuple):
    """The first turn of a thread in which a term was said."""

    number: int  # As `export` counts them.
    id: str


def add_threads_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "thread", nargs="?", metavar="THREAD", help="draw this thread: its id, a part of it, or its name"
    )
    parser.add_argument(
        "-s", "--search", default="", metavar="TEXT", help="in names and all that was said, in any case"
    )
    parser.add_argument("--cwd", metavar="DIR", help="only threads that work in this folder")
    parser.add_argument("--archived", action="store_true", help="list archived threads instead")
    parser.add_argument(
        "-n", "--limit", type=int, default=50, metavar="N", help="at most this many; 0 for all (default 50)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def threads_command(args: argparse.Namespace) -> int:
    command = _list if args.thread is None else _draw
    with_store(config_source(args), lambda store: command(store, args))
    return 0


async def _list(store: Store, args: argparse.Namespace) -> None:
    everything = await every_thread(store)  # A short id has to differ from those that are not listed, too.
    found = await _find(store, args)
    shown = found[: args.limit] if args.limit > 0 else found
    short = short_ids(summary.thread["id"] for summary in (*everything, *shown))
    grouped = families(everything)
    pricer = Pricer(args)
    with progress("Pricing the threads"):
        bills = [pricer.bill(grouped.get(summary.thread["id"], [summary])) for summary in shown]
    turns = await _turns_found(store, shown, args.search)
    if args.json:
        listed = []
        for summary, bill in zip(shown, bills, strict=True):
            thread_id = summary.thread["id"]
            match = {"snippet": summary.snippet, "turnId": turns[thread_id].id if thread_id in turns else None}
            listed.append({**summary.thread, "shortId": short[thread_id], "usage": bill.to_json(), **match})
        say_json(listed)
    elif not shown:
        kind = "archived threads" if args.archived else "threads"
        say(f"No {kind}{' match' if args.search or args.cwd else ' are stored'}.")
    else:
        _print(shown, short, bills, args.search, turns)
        if len(found) > len(shown):
            print(f"These are the newest {len(shown)}. `--limit 0` lists them all.", file=sys.stderr)


async def _find(store: Store, args: argparse.Namespace) -> list[Summary]:
    """Sub-agents are left out, unless a search finds something that one of them said."""
    cwds = [os.path.abspath(args.cwd)] if args.cwd else []
    query = replace(EVERYTHING, archived=args.archived, cwds=cwds, unlisted_too=False)
    term = caseless(args.search)
    found = {
        summary.thread["id"]: summary
        for summary in await store.select(query)
        if not summary.thread["parentThreadId"]
        and term in caseless(f"{summary.thread['name'] or ''}\n{summary.thread['preview']}" if term else "")
    }
    if term:
        count = args.limit + 1 if args.limit > 0 else query.count
        with progress("Searching"):
            said = await store.select(replace(query, said=args.search, count=count))
        found |= {summary.thread["id"]: summary for summary in said}
    return sorted(found.values(), key=query.position, reverse=True)


async def _turns_found(store: Store, summaries: list[Summary], term: str) -> dict[str, FoundTurn]:
    """By thread. A store's search gives only the words around a match, so each thread is read as far as that."""
    matched = [summary.thread["id"] for summary in summaries if summary.snippet]
    wanted = caseless(term)
    found = {}
    with progress("Finding the turns", len(matched)) as advance:
        for thread_id in matched:
            with contextlib.suppress(NotStored):  # Another process has just deleted it.
                rollout = await store.view(thread_id)
                if said := next((said for said in utterances(rollout) if wanted in caseless(said.text)), None):
                    ids = [turn.id for turn in rollout.fold.history.turns]
                    found[thread_id] = FoundTurn(ids.index(said.turn_id) + 1, said.turn_id)
            advance()
    return found


async def _draw(store: Store, args: argparse.Namespace) -> None:
    rollout = await find_thread(store, args.thread)
    members = [rollout, *[await store.view(child) for child in sorted(await store.descendants(rollout.header.id))]]
    summaries = list(map(summarize, members))
    bill = Pricer(args).bill(summaries)
    turns = tree(members)
    if args.json:
        say_json({"thread": summaries[0].thread, "turns": turns, "usage": bill.to_json()})
        return
    _print(summaries[:1], {rollout.header.id: rollout.header.id}, [bill], "", {})
    screen = Screen(sys.stdout)
    for line in draw(turns):
        screen.row(line)


def _print(
    summaries: list[Summary], ids: dict[str, str], bills: list[Bill], term: str, turns: dict[str, FoundTurn]
) -> None:
    """Only a terminal gets the headings, so that every line in a pipe is about a thread."""
    screen = Screen(sys.stdout)
    rows = [
        [(ids[summary.thread["id"]], "yellow"), *_cells(summary, bill, screen.interactive)]
        for summary, bill in zip(summaries, bills, strict=True)
    ]
    headings, *lines = table_lines(HEADINGS, rows, right=("TOKENS", "COST"))
    if screen.interactive:
        screen.row(*headings)
    for summary, line in zip(summaries, lines, strict=True):
        screen.row(*line)
        if summary.snippet:
            turn = turns.get(summary.thread["id"])
            where = f"turn {turn.number}: " if turn else ""
            screen.row("    ", (where, "cyan"), *_highlighted(summary.snippet, term, screen.interactive))


def _cells(summary: Summary, bill: Bill, narrow: bool) -> list[Span]:
    thread = summary.thread
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(thread["updatedAt"]))
    folder, model = thread["cwd"], thread["model"] or "-"
    if narrow:
        when = formatting.age(time.time() - thread["updatedAt"])
        if Path(folder).is_relative_to(home := os.path.expanduser("~")):
            folder = str("~" / Path(folder).relative_to(home))
        folder, model = _tail(folder, NARROW), _tail(model, NARROW)
    return [(when, "dim"), (folder, "blue"), model, formatting.rounded(bill.tokens), bill.cost_text, title(summary)]


def _highlighted(snippet: str, term: str, narrow: bool) -> list[Span]:
    if not (match := re.search(re.escape(term), snippet, re.IGNORECASE)):
        return [(snippet, "dim")]
    before = _tail(snippet[: match.start()], LEAD_IN) if narrow else snippet[: match.start()]
    return [(before, "dim"), (match[0], "bold red"), (snippet[match.end() :], "dim")]


def _tail(text: str, width: int) -> str:
    return text if len(text) <= width else "…" + text[1 - width :]


def tree(rollouts: list[Rollout]) -> list[Json]:
    """Their turns in the order drawn, with each one's depth. Give the oldest first, so that parents are met first."""
    children: dict[str | None, list[Json]] = {None: []}
    for rollout in rollouts:
        for turn in rollout.fold.history.turns:
            above = next((key for key in (turn.parent_id, turn.root_id) if key and key in children), None)
            children[above].append(_node(rollout, turn))
            children[turn.id] = []
    ordered = []
    stack = [(node, 0) for node in reversed(children[None])]
    while stack:
        node, depth = stack.pop()
        ordered.append(node | {"depth": depth})
        stack += [(child, depth + 1) for child in reversed(children.pop(node["id"], []))]
    return ordered


def _node(rollout: Rollout, turn: StoredTurn) -> Json:
    shown = shown_turn(rollout, turn, "summary")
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


def draw(nodes: list[Json]) -> list[str]:
    """From the bottom up, as a line goes down from a turn only if a sibling follows it."""
    drawn, followed = [], set[int]()
    for node in reversed(nodes):
        depth = node["depth"]
        indent = "".join("│  " if level in followed else "   " for level in range(max(0, depth - MAX_INDENT), depth))
        branch = "├─" if depth in followed else "└─"
        agent = f"{node['agent']} ({node['threadId'][-8:]}): " if node["agent"] else ""
        drawn.append(f"{indent}{branch} {node['id']}  {node['status']:11}  {agent}{node['prompt'] or '(no prompt)'}")
        followed = {level for level in followed if level < depth} | {depth}
    return drawn[::-1]
