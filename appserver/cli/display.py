"""Tables, diffs and progress bars, for any subcommand."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from appserver.cli.screen import Screen, Span, flattened, text_of_span

PATIENCE = 1.0  # Seconds of work before its progress is shown.
FRAME = 0.1
SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
BAR = 24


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
