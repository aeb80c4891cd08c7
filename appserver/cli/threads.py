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

from appserver.cli import figures, lineage
from appserver.cli.costs import Bill, Pricer
from appserver.cli.display import progress, table_lines
from appserver.cli.output import say, say_json
from appserver.cli.screen import Screen, Span
from appserver.cli.startup import config_source
from appserver.cli.stored import EVERYTHING, every_thread, families, find_thread, short_ids, title, with_store
from appserver.rollout.said import caseless, utterances
from appserver.rollout.summary import Summary, summarize
from appserver.store.store import NotStored, Store

HEADINGS = ("ID", "USED", "FOLDER", "MODEL", "TOKENS", "COST", "TITLE")
NARROW = 18  # The most that a terminal gives to a folder or a model.
LEAD_IN = 24  # The characters before a match that a terminal shows, so that the match itself fits.


class FoundTurn(NamedTuple):
    """The first turn of a thread in which a term was said."""

    number: int  # As `export` counts them.
    id: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> int:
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
    turns = lineage.tree(members)
    if args.json:
        say_json({"thread": summaries[0].thread, "turns": turns, "usage": bill.to_json()})
        return
    _print(summaries[:1], {rollout.header.id: rollout.header.id}, [bill], "", {})
    screen = Screen(sys.stdout)
    for line in lineage.draw(turns):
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
        when = figures.age(time.time() - thread["updatedAt"])
        if Path(folder).is_relative_to(home := os.path.expanduser("~")):
            folder = str("~" / Path(folder).relative_to(home))
        folder, model = _tail(folder, NARROW), _tail(model, NARROW)
    return [(when, "dim"), (folder, "blue"), model, figures.rounded(bill.tokens), bill.cost_text, title(summary)]


def _highlighted(snippet: str, term: str, narrow: bool) -> list[Span]:
    if not (match := re.search(re.escape(term), snippet, re.IGNORECASE)):
        return [(snippet, "dim")]
    before = _tail(snippet[: match.start()], LEAD_IN) if narrow else snippet[: match.start()]
    return [(before, "dim"), (match[0], "bold red"), (snippet[match.end() :], "dim")]


def _tail(text: str, width: int) -> str:
    return text if len(text) <= width else "…" + text[1 - width :]
