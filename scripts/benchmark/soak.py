"""Long runs of our server alone: what it holds must stay flat."""

import re
import signal
import time
from collections.abc import Callable

import psutil

from scripts.benchmark.workloads import completed
from tests.harness.rig import Client, Rig, say

NOISE = 0.05  # Of the memory in use.


def holdings(rig: Rig, client: Client) -> tuple[float, int, int]:
    """Megabytes, open files and tasks, once what the last step set going has ended."""
    time.sleep(0.2)
    process, log = psutil.Process(client.process.pid), rig.root / "stderr.log"
    log.write_text("")
    process.send_signal(signal.SIGUSR1)
    while not (tasks := re.search(r'"tasks": (\d+)', log.read_text())):
        time.sleep(0.01)
    return process.memory_info().rss / 1e6, process.num_fds(), int(tasks[1])


def one_thread(client: Client) -> Callable[[], None]:
    thread = client.thread(config={"model_auto_compact_token_limit": 1000})
    return lambda: completed(client, thread, "hi")


def passing_threads(client: Client) -> Callable[[], None]:
    def step() -> None:
        thread = client.thread(config={"thread_unload_delay_secs": 0})
        completed(client, thread, "hi")
        client.ask("thread/unsubscribe", threadId=thread)
        client.expect("thread/closed")

    return step


def soak(server: str) -> list[str]:
    """Prints what is held after a fifth of each run and at its end, and returns what grew."""
    grew = []
    print(f"{'':30}{'MB':>14}{'files':>12}{'tasks':>12}")
    for label, prepare, count in (("5,000 turns", one_thread, 5000), ("1,000 threads unloaded", passing_threads, 1000)):
        with Rig(server, timeout=60) as rig:
            rig.model.keep_requests = False
            rig.model.default = lambda body: say("ok", tokens=len(body) // 40)  # So that it is compacted now and then.
            client, marks = rig.start(), []
            step = prepare(client)
            for number in range(1, count + 1):
                step()
                client.forget()
                if number in (1, count // 5, count):  # The first reading only loads the logging library.
                    marks.append(holdings(rig, client))
        _, (before, *counts), (after, *later) = marks
        print(
            f"{label:30}{before:7.1f} →{after:5.1f}"
            + "".join(f"{a:7} →{b:3}" for a, b in zip(counts, later, strict=True))
        )
        if after > before * (1 + NOISE) or any(b > a for a, b in zip(counts, later, strict=True)):
            grew.append(label)
    return grew
