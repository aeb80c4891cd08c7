"""Everyday work. Every workload checks what came back, so a server cannot win by dropping any of it."""

import itertools
import json
import statistics
import subprocess
import time

import psutil
from codex_cli_bin import bundled_codex_path

from tests.harness.executors import Relay, make_default, running
from tests.harness.rig import Client, Rig, call, items, say, sse

Figures = dict[str, float]
REFERENCE = str(bundled_codex_path())


def ms_since(start: float) -> float:
    return (time.perf_counter() - start) * 1000


def memory(client: Client) -> float:
    server = psutil.Process(client.process.pid)
    return sum(p.memory_info().rss for p in [server, *server.children(recursive=True)]) / 1e6


def streamed(client: Client) -> str:
    return "".join(e["delta"] for e in client.events("item/agentMessage/delta"))


def completed(client: Client, thread: str, prompt: str) -> None:
    turn = client.turn(thread, prompt)
    assert turn["status"] == "completed", turn


def startup(rig: Rig, scale: float) -> Figures:
    first = rig.start()
    completed(first, first.thread(), "create the home")
    first.close()
    start = time.perf_counter()
    client = rig.start()
    ready = ms_since(start)
    completed(client, client.thread(), "hi")
    answered = ms_since(start)
    return {"spawn to initialize, ms": ready, "spawn to first answer, ms": answered, "idle memory, MB": memory(client)}


def resident(rig: Rig, scale: float) -> Figures:
    """Ours has its daemon running. The reference starts as usual, since its `app-server` does not use one."""
    ours = rig.binary != str(bundled_codex_path())

    def daemon(verb: str) -> bytes:
        return subprocess.check_output([rig.binary, "app-server", "daemon", verb], env=rig.env)

    resident = [psutil.Process(json.loads(daemon("start"))["pid"])] if ours else []
    try:
        answered = startup(rig, scale)["spawn to first answer, ms"]
        exited = one_shot(rig, scale)["exec from spawn to exit, ms"]
        windows = [rig.clients[-1], *(rig.start() for _ in range(9 if ours else 0))]
        for window in windows:
            completed(window, window.thread(), "hi")
        tops = [*resident, *(psutil.Process(window.process.pid) for window in windows)]
        # Proportional set size, so that the pages which these processes share are counted once.
        used = sum(one.memory_full_info().pss for top in tops for one in (top, *top.children(recursive=True))) / 1e6
    finally:
        if ours:
            daemon("stop")
    return {
        "first answer through the daemon, ms": answered,
        "exec through the daemon, ms": exited,
        "ten windows against one of the reference's, MB": used,
    }


def paused(rig: Rig, scale: float) -> Figures:
    """An editor opens its thread before its user has typed."""
    client = rig.start()
    thread = client.thread()
    time.sleep(1)
    start = time.perf_counter()
    completed(client, thread, "hi")
    return {"first turn after a pause, ms": ms_since(start)}


def one_shot(rig: Rig, scale: float) -> Figures:
    times = []
    for _ in range(6):  # The first makes the home.
        start = time.perf_counter()
        command = [rig.binary, "exec", "--skip-git-repo-check", "--json", "hi"]
        done = subprocess.run(command, env=rig.env, cwd=rig.workspace, stdin=subprocess.DEVNULL, capture_output=True)
        times.append(ms_since(start))
        assert done.returncode == 0 and b'"turn.completed"' in done.stdout, done
    return {"exec from spawn to exit, ms": statistics.median(times[1:])}


def turns(rig: Rig, scale: float) -> Figures:
    client = rig.start()
    thread = client.thread()
    first, whole = [], []
    for _ in range(30):
        client.forget()
        start = time.perf_counter()
        turn = client.begin(thread, "hi")
        client.expect("item/agentMessage/delta")
        first.append(ms_since(start))
        assert client.finish(turn["id"])["status"] == "completed"
        whole.append(ms_since(start))
    return {"turn/start to first delta, ms": statistics.median(first), "empty turn, ms": statistics.median(whole)}


def stream(rig: Rig, scale: float) -> Figures:
    client = rig.start()
    thread = client.thread()
    completed(client, thread, "warm up")
    pieces = [f"w{n} " for n in range(int(20_000 * scale))]
    events = [sse(event) for event in say(*pieces)]
    rig.model.will([b"".join(events[n : n + 50]) for n in range(0, len(events), 50)])
    client.forget()
    start = time.perf_counter()
    completed(client, thread, "go")
    burst = ms_since(start)
    assert streamed(client) == "".join(pieces)

    sent: list[float] = []

    def paced():
        for step in say(*["x"] * 200):
            yield 0.005
            if step["type"] == "response.output_text.delta":
                sent.append(time.perf_counter())
            yield step

    rig.model.will(paced())
    client.forget()
    turn = client.begin(thread, "slowly")
    delays: list[float] = []
    while len(delays) < 200:
        for _ in client.expect("item/agentMessage/delta")["params"]["delta"]:
            delays.append(ms_since(sent[len(delays)]))
    client.finish(turn["id"])
    return {"burst of deltas, ms": burst, "paced delta delay p95, ms": sorted(delays)[189]}


def shell(rig: Rig, scale: float) -> Figures:
    return {"shell call, ms": commands(rig)}


def sandboxed(rig: Rig, scale: float) -> Figures:
    return {"sandboxed shell call, ms": commands(rig, sandbox="workspace-write")}


def remote(rig: Rig, scale: float) -> Figures:
    """Each server with its own executor, on a pipe."""
    make_default(rig, program="env", args=["WHERE=box", rig.binary, "exec-server", "--listen", "stdio"])
    return {"shell call on an executor, ms": commands(rig, word="${WHERE}")}


def distant(binary: str) -> Figures:
    """Calls over a link that takes 50 ms there and back, and over one that takes no time."""
    figures = {}
    for undo, delay in itertools.product(("true", "false"), (0, 0.025)):
        with Rig(binary, timeout=120) as rig, running(rig, binary) as box, Relay(box.port, delay) as relay:
            client = rig.start("-c", f"undo.enabled={undo}")
            thread = box.thread(client, relay.url)
            for name in ("count", *map(str, range(21))):
                (box.folder / name).write_text("0\n")
            work = {
                "command": lambda n: call("exec_command", cmd=f"echo {n} >> ran", login=False),
                "read": lambda n: call("read_file", path=str(n)),
                "edit": lambda n: call("edit_file", path="count", old_string=f"{n}\n", new_string=f"{n + 1}\n"),
            }
            for name, reply in work.items():
                rig.model.will(reply(0), say("ok"), *map(reply, range(1, 21)))
                completed(client, thread, "warm up")
                start = time.perf_counter()
                completed(client, thread, "go")
                figures[f"{name}, undo {undo}, {delay * 2000:.0f} ms away, ms"] = ms_since(start) / 20
            assert (box.folder / "count").read_text() == "21\n" and len((box.folder / "ran").read_text().split()) == 21
    return figures


def commands(rig: Rig, word: str = "box", **params: str) -> float:
    client = rig.start()
    thread = client.thread(**params)
    completed(client, thread, "warm up")
    rig.model.will(*(call("exec_command", cmd=f"echo {word}{n} >> ran", login=False) for n in range(20)))
    start = time.perf_counter()
    completed(client, thread, "go")
    each = ms_since(start) / 20
    assert (rig.workspace / "ran").read_text().split() == [f"box{n}" for n in range(20)]
    return each


def parallel(rig: Rig, scale: float) -> Figures:
    count = int(50 * scale)
    client = rig.start()
    completed(client, client.thread(), "warm up")
    rig.model.default = lambda body: [b"".join(map(sse, say(*["word "] * 100)))]
    client.forget()
    start = time.perf_counter()
    threads = [client.thread() for _ in range(count)]
    asked = [client.send("turn/start", threadId=t, input=[{"type": "text", "text": "go"}]) for t in threads]
    waiting = len(asked)
    while waiting:
        message = client.until(lambda m: True)
        assert "error" not in message, message
        if message.get("method") == "turn/completed":
            assert message["params"]["turn"]["status"] == "completed"
            waiting -= 1
    wall = ms_since(start)
    assert len(streamed(client)) == count * 500
    return {"parallel threads, ms": wall, "memory with those threads, MB": memory(client)}


def history(rig: Rig, scale: float) -> Figures:
    count = int(200 * scale)
    rig.configure(top="model_context_window = 100000000\nmodel_auto_compact_token_limit = 90000000")
    rig.model.default = lambda body: say("answer " * 300)
    client = rig.start()
    thread = client.thread()
    times = []
    for n in range(count):
        client.forget()
        start = time.perf_counter()
        completed(client, thread, f"question {n}.")
        times.append(ms_since(start))
    client.close()

    client = rig.start()
    completed(client, client.thread(), "warm up")
    rig.model.keep_requests = True
    start = time.perf_counter()
    client.ask("thread/resume", threadId=thread, excludeTurns=True)
    completed(client, thread, "again")
    resume = ms_since(start)
    assert "question 0." in rig.model.saw() and f"question {count - 1}." in rig.model.saw()
    client.forget()
    start = time.perf_counter()
    stored = client.turns(thread)
    read = ms_since(start)
    assert len(list(items(stored, "agentMessage"))) == count + 1
    return {
        "turn late in a long thread, ms": statistics.median(times[-20:]),
        "cold resume and turn, ms": resume,
        "read whole history, ms": read,
    }


def listing(rig: Rig, scale: float) -> Figures:
    count = int(100 * scale)
    client = rig.start()
    for n in range(count):
        client.forget()
        completed(client, client.thread(), f"thread {n}")
    client.close()
    size = sum(p.stat().st_size for p in (rig.home / "sessions").rglob("*") if p.is_file())
    client = rig.start()
    client.ask("thread/loaded/list")
    found, cursor = set(), None
    start = time.perf_counter()
    while True:
        page = client.ask("thread/list", limit=25, cursor=cursor, sortKey="recency_at")
        found |= {thread["id"] for thread in page["data"]}
        if not (cursor := page.get("nextCursor")):
            break
    wall = ms_since(start)
    assert len(found) == count
    return {"list every thread, ms": wall, "rollout bytes per short thread, KB": size / count / 1e3}


def search(rig: Rig, scale: float) -> Figures:
    client = rig.start()
    for n in range(int(100 * scale)):
        client.forget()
        rig.model.will(say("answer " * 3000, f"needle{n}."))
        completed(client, client.thread(), "go")
    client.ask("thread/search", searchTerm="needle")
    times = []
    for n in range(10):
        start = time.perf_counter()
        assert len(client.ask("thread/search", searchTerm=f"needle{n}.")["data"]) == 1
        times.append(ms_since(start))
    return {"search every thread, ms": statistics.median(times)}


def editing(rig: Rig, scale: float) -> Figures:
    """A turn with one command that changes one file of 10,000. Ours can be undone, and the reference's cannot."""
    for n in range(int(10_000 * scale)):
        (rig.workspace / f"p{n // 20}").mkdir(exist_ok=True)
        (rig.workspace / f"p{n // 20}/m{n}.py").write_text(f"value = {n}\n" * 50)
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@example.com -c gc.auto=0 commit -qm a"
    subprocess.run(commit, shell=True, cwd=rig.workspace, check=True)
    client = rig.start()
    thread = client.thread()
    times = []
    for n in range(8):
        rig.model.will(call("exec_command", cmd=f"echo {n} >> p0/m0.py", login=False))
        start = time.perf_counter()
        completed(client, thread, "go")
        times.append(ms_since(start))
    if rig.binary != REFERENCE:
        assert [file["path"] for file in client.ask("thread/files/diff", threadId=thread)["files"]] == ["p0/m0.py"]
    return {"edit in a large repository, ms": statistics.median(times[1:])}
