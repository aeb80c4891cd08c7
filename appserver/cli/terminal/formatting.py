"""Tables, diffs, progress bars and figures, as people read them."""

import argparse
import contextlib
import re
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from appserver.cli.terminal.screen import Screen, Span, flattened, text_of_span
from appserver.support.jsons import Json

PATIENCE = 1.0  # Seconds of work before its progress is shown.
FRAME = 0.1
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
BAR = 24

SECONDS = {"y": 365 * 86400, "w": 7 * 86400, "d": 86400, "h": 3600, "m": 60}


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Span]], right: Collection[str] = ()) -> None:
    """One line a row. The columns named in `right` are aligned to the right. A terminal cuts the last one short."""
    screen = Screen(sys.stdout)
    for line in table_lines(headings, rows, right):
        screen.row(*line)


def table_lines(
    headings: Sequence[str], rows: Iterable[Sequence[Span]], right: Collection[str] = ()
) -> Iterator[list[Span]]:
    """The headings and then each row, padded into columns."""
    from rich.cells import cell_len

    table = [[(heading, "bold") for heading in headings], *([flattened(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*table, strict=True)]
    for row in table:
        spans: list[Span] = []
        for heading, width, cell in zip(headings, widths, row, strict=True):
            padding = " " * (width - cell_len(cell[0]))
            spans += [padding, cell, "  "] if heading in right else [cell, padding + "  "]
        while spans and not text_of_span(spans[-1]).strip():
            spans.pop()
        yield spans


def print_diff(text: str) -> None:
    """In colour at a terminal. A pipe gets it unchanged, so that it still applies."""
    if not sys.stdout.isatty():
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    elif text:
        Screen(sys.stdout).diff(text)


def bar(share: float, width: int = BAR) -> str:
    """A bar that fills this share of the width. Anything above nothing can be seen."""
    return "━" * max(round(share * width), share > 0)


def spinner(seconds: float) -> Span:
    return SPINNER[int(seconds / FRAME) % len(SPINNER)], "cyan"


@contextlib.contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show slow work on stderr, if that is a terminal. Call what this yields after each of `total` steps.

    Print nothing inside the block. With no total there is a spinner in place of the bar.
    """
    screen = Screen(sys.stderr)
    started = time.monotonic()
    over = threading.Event()
    done = 0

    def advance() -> None:
        nonlocal done
        done += 1

    def draw() -> None:
        over.wait(PATIENCE)
        while not over.wait(FRAME):
            seconds = time.monotonic() - started
            filled = bar(min(done / total, 1)) if total else ""
            steps: list[Span] = [(filled, "cyan"), ("─" * (BAR - len(filled)), "dim"), f" {done:,}/{total or 0:,} "]
            screen.status(spinner(seconds), f" {label} ", *(steps if total else ()), (f"{seconds:.0f}s", "dim"))
        screen.clear_status()

    drawing = threading.Thread(target=draw, daemon=True)  # The work may well block an event loop, or have none.
    if screen.interactive:
        drawing.start()
    try:
        yield advance
    finally:
        over.set()
        if screen.interactive:
            drawing.join()


def token_summary(counts: Json) -> str:
    """`counts` are the protocol's."""
    cached = f", {counts['cachedInputTokens']:,} of them cached" if counts["cachedInputTokens"] else ""
    return f"{counts['totalTokens']:,} ({counts['inputTokens']:,} in{cached}; {counts['outputTokens']:,} out)"


def rounded(count: int, units: tuple[str, ...] = ("", "k", "M", "B")) -> str:
    """To three figures, as 12.3k."""
    power = next((power for power in range(len(units)) if count < 999.5 * 1000**power), len(units) - 1)
    return f"{float(f'{count / 1000**power:.3g}'):g}{units[power]}"


def size(count: int) -> str:
    return rounded(count, (" B", " kB", " MB", " GB"))


def dollars(amount: float) -> str:
    return "<$0.01" if 0 < amount < 0.005 else f"${amount:,.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def age(seconds: float) -> str:
    return next((f"{int(seconds // length)}{unit} ago" for unit, length in SECONDS.items() if seconds >= length), "now")


def duration(text: str) -> int:
    """An argument such as `30d`, in seconds. Minutes are not taken, since `6m` could be meant as months."""
    if not (found := re.fullmatch(r"([0-9]{1,6})([hdwy])", text)):
        raise argparse.ArgumentTypeError("give a number of hours, days, weeks or years, as 12h, 30d, 8w or 1y")
    return int(found[1]) * SECONDS[found[2]]
