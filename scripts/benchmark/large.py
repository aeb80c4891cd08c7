"""Large homes. Each server reads copies of rollouts that it wrote itself, and has seen them once before it is timed."""

import json
import os
import queue
import re
import statistics
import threading
import time
import uuid
from pathlib import Path

from scripts.benchmark.workloads import Figures, completed, memory, ms_since
from tests.harness.rig import Client, Json, Rig, say

THREADS = 10_000
ROLLOUT_BYTES = 100_000_000
UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def every_thread(client: Client) -> set[str]:
    found, cursor = set(), None
    while True:
        client.forget()
        page = client.ask("thread/list", limit=100, cursor=cursor, sortKey="recency_at")
        found |= {thread["id"] for thread in page["data"]}
        if not (cursor := page.get("nextCursor")):
            return found


def fill_home(rig: Rig, scale: float) -> int:
    """Short threads, each with a prompt of its own. Returns how many."""
    client = rig.start()
    thread = client.ask("thread/start")["thread"]
    completed(client, thread["id"], "hello, needle0.")
    client.close()
    path, count = Path(thread["path"]), int(THREADS * scale)
    original = path.read_text()
    path.unlink()
    forget_indexes(rig)
    for number in range(count):
        copy_id, moment = str(uuid.uuid4()), time.gmtime(time.time() - 600 * (number + 1))
        copy = rig.home / time.strftime(f"sessions/%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S-{copy_id}.jsonl", moment)
        copy.parent.mkdir(parents=True, exist_ok=True)
        stamped = re.sub(r'(?<="timestamp":")[^".]+', time.strftime("%Y-%m-%dT%H:%M:%S", moment), original)
        copy.write_text(stamped.replace(thread["id"], copy_id).replace("needle0.", f"needle{number}."))
    return count


def many(rig: Rig, scale: float) -> Figures:
    count = fill_home(rig, scale)
    client = rig.start()
    every_thread(client)
    client.close()

    client = rig.start()
    client.ask("thread/loaded/list")
    start = time.perf_counter()
    assert len(client.ask("thread/list", limit=25)["data"]) == 25
    first = ms_since(start)
    start = time.perf_counter()
    assert len(every_thread(client)) == count
    return {"first page of 10,000 threads, ms": first, "list 10,000 threads, ms": ms_since(start)}


def search_many(rig: Rig, scale: float) -> Figures:
    count = fill_home(rig, scale)
    client = rig.start()
    client.ask("thread/list")
    client.ask("thread/search", searchTerm="needle")
    times = []
    for number in range(0, count, count // 5):
        start = time.perf_counter()
        assert len(client.ask("thread/search", searchTerm=f"needle{number}.")["data"]) == 1
        times.append(ms_since(start))
    return {"search 10,000 threads, ms": statistics.median(times)}


def long_thread(rig: Rig, size: int) -> Json:
    """Twenty turns and a compaction, over and over, as a thread of this size comes about."""
    rig.model.default = lambda body: say("answer " * 3000)
    client = rig.start()
    thread = client.ask("thread/start")["thread"]
    completed(client, thread["id"], "opening")
    path = Path(thread["path"])
    for number in range(20):
        completed(client, thread["id"], f"question {number}.")
    client.forget()
    client.ask("thread/compact/start", threadId=thread["id"])
    client.expect("turn/completed")
    client.close()
    repeat_turns(path, thread["id"], size)
    forget_indexes(rig)
    return thread


def long(rig: Rig, scale: float) -> Figures:
    thread = long_thread(rig, int(ROLLOUT_BYTES * scale))
    client = rig.start()
    client.ask("thread/resume", threadId=thread["id"], excludeTurns=True)
    client.close()

    client = rig.start()
    completed(client, client.thread(), "warm up")
    rig.model.keep_requests = True
    start = time.perf_counter()
    client.ask("thread/resume", threadId=thread["id"], excludeTurns=True)
    completed(client, thread["id"], "again")
    resume = ms_since(start)
    assert "question 19." in rig.model.saw()
    assert len(client.ask("thread/turns/list", threadId=thread["id"], limit=100)["data"]) > 20
    return {"resume 100 MB and turn, ms": resume, "memory with that thread, MB": memory(client)}


def neighbour(rig: Rig, scale: float) -> Figures:
    """One thread streams a delta every 5 ms, while a long one is first resumed, and then read page by page."""
    thread = long_thread(rig, int(2 * ROLLOUT_BYTES * scale))["id"]
    client = rig.start()
    completed(client, streaming := client.thread(), "warm up")
    sent, arrived, over = [], [], threading.Event()

    def paced():
        first, added, delta, *last = say("x")
        yield from (first, added)
        while not over.wait(0.005):
            sent.append(time.perf_counter())
            yield delta
        yield from last

    class Timed(queue.SimpleQueue):
        """Notes when deltas arrive, as the client then spends far longer on the pages than the server does."""

        def put(self, line):
            if line.startswith(b'{"method":"item/agentMessage/delta"'):
                arrived.extend([time.perf_counter()] * len(json.loads(line)["params"]["delta"]))
            super().put(line)

    client._inbox = Timed()
    rig.model.will(paced())
    turn = client.begin(streaming, "slowly")
    client.expect("item/agentMessage/delta")
    client.ask("thread/resume", threadId=thread, excludeTurns=True)
    turns, cursor = 0, None
    while cursor or not turns:
        page = client.ask("thread/turns/list", threadId=thread, itemsView="full", limit=25, cursor=cursor)
        turns, cursor = turns + len(page["data"]), page["nextCursor"]
        client.forget()
    over.set()
    client.finish(turn["id"])
    assert turns > 20 and len(arrived) == len(sent)
    return {"longest delay beside 200 MB, ms": max(got - at for got, at in zip(arrived, sent, strict=True)) * 1000}


def repeat_turns(path: Path, thread_id: str, size: int) -> None:
    """Append the file's turns after its first, under new ids, until it has this size."""
    records = [json.loads(line) for line in path.read_text().splitlines()]
    starts = [n for n, record in enumerate(records) if record["payload"].get("type") == "task_started"]
    block, ordinal = json.dumps(records[starts[1] :]), len(records)
    with path.open("a") as file:
        while file.tell() < size:
            ids = {old: str(uuid.uuid4()) for old in set(re.findall(UUID, block))} | {thread_id: thread_id}
            for record in json.loads(re.sub(UUID, lambda found, ids=ids: ids[found[0]], block)):
                print(json.dumps(record | {"ordinal": ordinal}, separators=(",", ":")), file=file)
                ordinal += 1
        file.flush()
        os.fsync(file.fileno())  # Or the first server to sync the file would be timed writing all of it.


def forget_indexes(rig: Rig) -> None:
    for index in list(rig.home.rglob("*.sqlite*")):
        index.unlink()
