"""`appserver store`: copy threads between the home and a PostgreSQL store."""

import argparse
import sys
from collections import Counter
from typing import TYPE_CHECKING

from appserver.cli.config_flags import add_overrides
from appserver.cli.startup import config_source
from appserver.cli.terminal.formatting import progress
from appserver.cli.terminal.screen import say, say_json
from appserver.protocol.errors import RpcError
from appserver.support.text import printable

if TYPE_CHECKING:
    from appserver.store.postgres.import_export import Transfer

ACTIONS = {
    "import": "copy the home's threads into the store",
    "export": "write the store's threads to the home, as rollouts",
}
NO_STORE = "no store is set: put a postgresql:// URL in APPSERVER_STORE, or in the config key `store`"
DIVERGED = "its copies in the home and in the store have diverged, and neither was changed. Fork one to keep both"


def add_store_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, summary in ACTIONS.items():
        action = actions.add_parser(name, help=summary, description=f"{summary}. It adds only what is missing.")
        add_overrides(action, "innermost")
        action.add_argument("--json", action="store_true", help="print the outcome as JSON")


def store_command(args: argparse.Namespace) -> int:
    import anyio

    counts, problems = anyio.run(_transfer, args)
    if args.json:
        say_json({"counts": counts, "problems": problems})
    else:
        for thread_id, problem in problems.items():
            print(f"appserver: thread {thread_id}: {printable(problem)}", file=sys.stderr)
        outcomes = "".join(f", {count:,} {outcome}" for outcome, count in sorted(counts.items()))
        say(f"{counts.total():,} {'thread' if counts.total() == 1 else 'threads'}{outcomes}.")
    return int(bool(problems))


async def _transfer(args: argparse.Namespace) -> tuple[Counter[str], dict[str, str]]:
    from appserver.store.choice import choose, need_driver

    source = config_source(args)
    if not (shared := choose(source)):
        raise RpcError(NO_STORE)
    need_driver()
    from appserver.store.postgres.import_export import Transfer
    from appserver.store.postgres.store import open_postgres

    async with open_postgres(*shared) as store:
        await store.check()
        return await _copy_all(Transfer(source.home, store), args.action == "import")


async def _copy_all(transfer: "Transfer", importing: bool) -> tuple[Counter[str], dict[str, str]]:
    """How many threads had each outcome, and what went wrong with any."""
    from appserver.store.postgres.connections import StoreFailed
    from appserver.store.postgres.import_export import Outcome

    ids = sorted(transfer.files) if importing else await transfer.stored_ids()
    copy = transfer.to_store if importing else transfer.to_home
    counts: Counter[str] = Counter()
    problems = {}
    with progress("Importing threads" if importing else "Exporting threads", len(ids)) as advance:
        for thread_id in ids:
            try:
                outcome = await copy(thread_id)
            except StoreFailed:
                raise  # The rest would fail too, slowly. Running it again goes on from here.
            except (OSError, RpcError) as error:
                counts["failed"] += 1
                problems[thread_id] = str(error)
            else:
                counts[outcome.value] += 1
                if outcome is Outcome.DIVERGED:
                    problems[thread_id] = DIVERGED
            advance()
    return counts, problems
