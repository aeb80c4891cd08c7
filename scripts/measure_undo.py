"""Measures what snapshots cost in a large folder.

    python -m scripts.measure_undo [FILES ...]

The folder holds files of 700 bytes, 20 to a folder, in a packed git repository. The model answers at once, so the first
turn waits for all of the first snapshot.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

from codex_cli_bin import bundled_codex_path

from appserver.snapshots.repository import SnapshotStore
from appserver.snapshots.retention import size_of
from tests.harness.rig import Client, Rig
from tests.harness.steps import peak_megabytes
from tests.harness.tools import git
from tests.harness.undoing import does, restore


def timed(action, *arguments) -> float:
    began = time.perf_counter()
    action(*arguments)
    return (time.perf_counter() - began) * 1000


def turns(rig: Rig, client: Client, thread: str) -> list[float]:
    return [timed(does, rig, client, thread, f"echo {number} >> p0/m0.py") for number in range(12)]


def measure(files: int) -> dict[str, float]:
    with Rig(str(Path(sys.executable).with_name("appserver")), timeout=120) as rig:
        for number in range(files):
            (folder := rig.workspace / f"p{number // 20}").mkdir(exist_ok=True)
            (folder / f"m{number}.py").write_text(f"value = {number}\n" * 50)
        for arguments in ["init"], ["add", "."], ["-c", "gc.auto=0", "commit", "-m", "Start"], ["gc"]:
            git(rig.workspace, *arguments)
        client = rig.start()
        first, *later = turns(rig, client, thread := client.thread())
        figures = {
            "first turn, ms": first,
            "later turn, ms": statistics.median(later),
            "restore, ms": timed(restore, client, thread, client.turns(thread)[-1]["id"]),
            "store, MB": size_of(SnapshotStore(rig.home, {})) / 1e6,
            "peak memory, MB": peak_megabytes(client),
        }
        client.close()
        client = rig.start()
        figures["first turn of the next server, ms"] = turns(rig, client, client.thread())[0]
        client = rig.start("-c", "undo.enabled=false")
        figures["later turn with undo off, ms"] = statistics.median(turns(rig, client, client.thread())[1:])
        figures["peak memory with undo off, MB"] = peak_megabytes(client)
        client = rig.start(binary=str(bundled_codex_path()))
        figures["later turn of the reference, ms"] = statistics.median(turns(rig, client, client.thread())[1:])
        return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=int, default=[10_000, 100_000])
    for files in parser.parse_args().files:
        print(f"{files:,} files")
        for name, value in measure(files).items():
            print(f"{value:10.1f}  {name}", flush=True)


if __name__ == "__main__":
    main()
