"""Work that could grow with the square of its input, each at a usual size and at ten times it."""

import time
from collections.abc import Callable

from scripts.benchmark.workloads import Figures, completed, ms_since
from tests.harness.rig import Rig


def search_marks(rig: Rig, count: int) -> float:
    """The first search after a prompt of one letter with so many accents, out of their canonical order."""
    client = rig.start()
    completed(client, client.thread(), "hello")
    client.ask("thread/search", searchTerm="hello")
    completed(client, client.thread(), f"zalgo{count} e" + "\u0301\u0316" * (count // 2))
    start = time.perf_counter()
    assert len(client.ask("thread/search", searchTerm=f"zalgo{count} ")["data"]) == 1
    return ms_since(start)


def switch_skills(rig: Rig, count: int) -> float:
    """A thread's start and first turn, when each of so many skills is switched off by its path."""
    client = rig.start()
    completed(client, client.thread(), "warm up")
    files = [rig.home / "skills" / f"s{number}" / "SKILL.md" for number in range(count)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"---\nname: {file.parent.name}\ndescription: Does a thing.\n---\nSteps.\n")
    rig.configure(tables="".join(f'[[skills.config]]\npath = "{file}"\nenabled = false\n' for file in files))
    rig.model.keep_requests = True
    start = time.perf_counter()
    completed(client, client.thread(), "hello")
    took = ms_since(start)
    assert "Does a thing." not in rig.model.saw()
    return took


def page_matches(rig: Rig, count: int) -> float:
    """Every page of so many matches in one message, 100 a page."""
    client = rig.start()
    completed(client, thread := client.thread(), "the needle is here; " * count)
    client.ask("thread/searchOccurrences", threadId=thread, searchTerm="absent")
    start, found, cursor = time.perf_counter(), 0, None
    while cursor or not found:
        page = client.ask("thread/searchOccurrences", threadId=thread, searchTerm="needle", limit=100, cursor=cursor)
        found, cursor = found + len(page["data"]), page["nextCursor"]
        client.forget()
    assert found == count
    return ms_since(start)


def fork_reverted(rig: Rig, count: int) -> float:
    """A fork of a thread in which so many turns were kept, and as many reverted one by one."""
    client = rig.start()
    thread = client.thread()
    for _ in range(count):
        completed(client, thread, "kept")
        client.ask("thread/revert", threadId=thread, beforeTurnId=client.turn(thread, "reverted")["id"])
        client.forget()
    start = time.perf_counter()
    fork = client.ask("thread/fork", threadId=thread, excludeTurns=True)["thread"]["id"]
    took = ms_since(start)
    assert len(client.turns(fork)) == count
    return took


# The name of each figure, with a place for its size, and the usual size.
KINDS: dict[Callable[[Rig, int], float], tuple[str, int]] = {
    search_marks: ("search after {:,} accents, ms", 7000),
    switch_skills: ("first turn, {:,} skill switches, ms", 30),
    page_matches: ("page through {:,} matches, ms", 1000),
    fork_reverted: ("fork after {:,} reverts, ms", 50),
}


def growth(program: str, scale: float) -> Figures:
    figures = {}
    for work, (name, usual) in KINDS.items():
        for size in int(usual * scale), int(10 * usual * scale):
            with Rig(program, timeout=900) as rig:
                rig.model.keep_requests = False
                figures[name.format(size)] = work(rig, size)
    return figures
