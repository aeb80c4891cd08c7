"""Runs the same work on appserver and on the reference, in turn, and prints the ratio. Lower is better."""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from codex_cli_bin import bundled_codex_path

from scripts.benchmark import large, store, workloads
from scripts.benchmark.chart import chart
from scripts.benchmark.growth import growth
from scripts.benchmark.soak import soak
from tests.harness.rig import Rig

EVERYDAY = (
    "startup resident paused one_shot turns stream shell sandboxed remote parallel history listing search editing"
)
WORKLOADS = {name: getattr(workloads, name) for name in EVERYDAY.split()}
WORKLOADS |= {work.__name__: work for work in (large.many, large.search_many, large.long, large.neighbour, store.store)}

MOST_GROWTH = 20  # For ten times the work. Its square would be 100.
# The highest ratio to the reference that each figure may have.
TARGETS = {
    "spawn to initialize, ms": 1.25,
    "spawn to first answer, ms": 2.0,
    "first answer through the daemon, ms": 0.4,
    "exec through the daemon, ms": 0.4,
    "ten windows against one of the reference's, MB": 1.0,
    "idle memory, MB": 0.3,
    "first turn after a pause, ms": 0.3,
    "turn/start to first delta, ms": 0.1,
    "empty turn, ms": 0.1,
    "burst of deltas, ms": 0.12,
    "paced delta delay p95, ms": 1.25,
    "shell call, ms": 0.2,
    "shell call on an executor, ms": 0.4,
    "parallel threads, ms": 0.12,
    "memory with those threads, MB": 0.25,
    "turn late in a long thread, ms": 0.12,
    "cold resume and turn, ms": 0.25,
    "read whole history, ms": 0.2,
    "list every thread, ms": 0.2,
    "rollout bytes per short thread, KB": 0.15,
    "search every thread, ms": 0.3,
    "edit in a large repository, ms": 0.5,
    "empty turn on PostgreSQL, ms": 0.3,
    "exec from spawn to exit, ms": 1.5,
    "sandboxed shell call, ms": 1.0,
    "search 10,000 threads, ms": 0.1,
    "longest delay beside 200 MB, ms": 1.0,
    "first page of 10,000 threads, ms": 1.0,
    "list 10,000 threads, ms": 1.0,
    "resume 100 MB and turn, ms": 1.0,
    "memory with that thread, MB": 1.0,
}


def measure(name: str, sides: list[str], rounds: int, scale: float) -> Iterator[tuple[str, list[list[float]]]]:
    """Each figure of the workload, with every side's value in every round."""
    runs: dict[str, list[list[float]]] = defaultdict(lambda: [[] for _ in sides])
    for _ in range(rounds):
        for side, binary in enumerate(sides):
            with Rig(binary, timeout=900) as rig:
                rig.model.keep_requests = False
                for figure, value in WORKLOADS[name](rig, scale).items():
                    runs[figure][side].append(value)
    yield from runs.items()


def main() -> int:
    parser = argparse.ArgumentParser("scripts/bench", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--server", default=str(Path(sys.executable).with_name("appserver")), help="the executable")
    parser.add_argument("--against", help="another executable in the reference's place, such as our last release")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies deltas, threads, turns and bytes")
    parser.add_argument("--alone", action="store_true", help="leave the reference out")
    parser.add_argument("--soak", action="store_true", help="instead, see that memory, files and tasks stay flat")
    parser.add_argument(
        "--fleet", action="store_true", help="instead, several servers and 100,000 threads on PostgreSQL"
    )
    parser.add_argument("--distant", action="store_true", help="instead, tools on an executor that is 50 ms away")
    parser.add_argument("--growth", action="store_true", help="instead, four kinds of work at two sizes each")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the ratios, as SVG")
    parser.add_argument("--check", action="store_true", help="exit 1 if a figure is over its target")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    if args.alone and (args.check or args.chart):
        parser.error("--alone gives no ratios to check or draw")
    if args.soak:
        grew = soak(args.server)
        print("grew: " + "; ".join(grew) if grew else "flat")
        return 1 if grew and args.check else 0
    if args.growth:
        rounds = [growth(args.server, args.scale) for _ in range(args.rounds)]
        medians = {figure: statistics.median(one[figure] for one in rounds) for figure in rounds[0]}
        for figure, value in medians.items():
            print(f"{figure:37}{value:11.1f}")
        times = list(medians.values())
        steep = any(large > MOST_GROWTH * usual for usual, large in zip(times[::2], times[1::2], strict=True))
        return 1 if steep and args.check else 0
    if args.distant:
        for figure, value in workloads.distant(args.server).items():
            print(f"{figure:37}{value:11.1f}")
        return 0
    if args.fleet:
        for work in store.fleet, store.takeover, store.crowd:
            for figure, value in work(args.server, args.scale).items():
                print(f"{figure:37}{value:11.1f}", flush=True)
        return 0

    sides, rows = [args.server] if args.alone else [args.server, args.against or str(bundled_codex_path())], []
    other, targets = ("other", dict.fromkeys(TARGETS, 1.0)) if args.against else ("reference", TARGETS)
    print(f"{'':38}{'appserver':>10}" + ("" if args.alone else f"{other:>11}{'ratio':>7}{'target':>8}"))
    for name in args.workloads or WORKLOADS:
        for figure, values in measure(name, sides, args.rounds, args.scale):
            line = f"{figure:37}" + "".join(f"{statistics.median(side):11.1f}" for side in values)
            if not args.alone:
                rows.append((figure, statistics.median(a / b for a, b in zip(*values, strict=True)), targets[figure]))
                line += f"{rows[-1][1]:7.2f}{targets[figure]:8.2f}"
            print(line, flush=True)
    if args.chart:
        args.chart.write_text(chart(rows))
    missed = [f"{figure.rpartition(',')[0]} {ratio:.2f}" for figure, ratio, target in rows if ratio > target]
    if rows:
        print("over target: " + "; ".join(missed) if missed else "all within target")
    return 1 if missed and args.check else 0


sys.exit(main())
