"""`appserver usage`: tokens, cache hits and cost, by day, model or thread."""

import argparse
import sys
import time
from collections import defaultdict

from appserver.cli.costs import Bill, Pricer
from appserver.cli.find_thread import every_thread, families, short_ids, title, with_store
from appserver.cli.startup import config_source
from appserver.cli.terminal import formatting
from appserver.cli.terminal.formatting import bar, print_table, progress
from appserver.cli.terminal.screen import Span, say, say_json
from appserver.rollout.fold.spending import PERIOD, Spent
from appserver.rollout.summary import Summary

FIGURES = ("REQUESTS", "INPUT", "CACHED", "OUTPUT", "COST")
BAR = 16


def add_usage_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", choices=["day", "model", "thread"], default="day", help="what a row is (default: day)")
    parser.add_argument(
        "--since", type=formatting.duration, metavar="AGE", help="only this far back, as 12h, 30d or 8w"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def usage_command(args: argparse.Namespace) -> int:
    grouped = families(summaries := with_store(config_source(args), every_thread))
    bills, total = _add_up(args, grouped)
    keys = sorted(bills) if args.by == "day" else sorted(bills, key=lambda key: -bills[key].tokens)
    if args.json:
        say_json({"rows": [{args.by: key, **bills[key].to_json()} for key in keys], "total": total.to_json()})
        return 0
    if not keys:
        say("No tokens have been used" + (" in that time." if args.since is not None else "."))
        return 0
    by_thread = args.by == "thread"
    labels = short_ids(summary.thread["id"] for summary in summaries) if by_thread else {}
    most = max(bill.tokens for bill in bills.values()) or 1
    rows: list[list[Span]] = []
    for key in keys:
        row: list[Span] = [labels.get(key, key), *_figures(bills[key]), (bar(bills[key].tokens / most, BAR), "cyan")]
        rows.append([*row, title(grouped[key][0]) if by_thread else ""])
    rows.append([*((text, "bold") for text in ("total", *_figures(total))), "", ""])
    print_table([args.by.upper(), *FIGURES, "TOKENS", "TITLE" if by_thread else ""], rows, right=FIGURES)
    if unpriced := total.requests - total.priced_requests:
        print(f"No price is known for {formatting.counted(unpriced, 'request')}, marked ? or +.", file=sys.stderr)
    if total.estimated_requests:
        some = formatting.counted(total.estimated_requests, "request")
        print(f"The tokens of {some} were not reported, and are estimated. Their costs are marked ~.", file=sys.stderr)
    return 0


def _add_up(args: argparse.Namespace, grouped: dict[str, list[Summary]]) -> tuple[dict[str, Bill], Bill]:
    """What sub-agents spent counts towards the thread that spawned them."""
    start = 0 if args.since is None else time.time() - args.since
    pricer = Pricer(args)
    bills: dict[str, Bill] = defaultdict(Bill)
    total = Bill()
    with progress("Pricing the threads", len(grouped)) as advance:
        for thread_id, family in grouped.items():
            for spent in (spent for member in family for spent in member.spending if spent.since + PERIOD > start):
                cost = pricer.cost(spent)
                bills[_key(args.by, thread_id, spent)].add(spent, cost)
                total.add(spent, cost)
            advance()
    return bills, total


def _key(by: str, thread_id: str, spent: Spent) -> str:
    if by == "day":
        return time.strftime("%Y-%m-%d", time.localtime(spent.since))
    return thread_id if by == "thread" else spent.model or "(unknown)"


def _figures(bill: Bill) -> list[str]:
    inputs, outputs = formatting.rounded(bill.input_tokens), formatting.rounded(bill.output_tokens)
    return [f"{bill.requests:,}", inputs, bill.cached_text, outputs, bill.cost_text]
