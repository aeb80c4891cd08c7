"""`python -m scripts.picture` plays `appserver demo --chat` in tmux, and draws its screen as docs/conversation.svg."""

import io
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

PICTURE = Path(__file__).parent.parent / "docs" / "conversation.svg"
COLUMNS = 84
# rich's own template loads a font from the web.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px ui-monospace, Menlo, "DejaVu Sans Mono", monospace; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def played(socket: str) -> str:
    def tmux(*words: str) -> str:
        return subprocess.check_output(["tmux", "-u", "-f", "/dev/null", "-S", socket, *words], text=True)

    def wait_for(words: str) -> None:
        deadline = time.monotonic() + 60
        while words not in (screen := tmux("capture-pane", "-p")):
            if time.monotonic() > deadline:
                sys.exit(f"The screen never showed `{words}`:\n{screen}")
            time.sleep(0.1)

    demo = ["env", "-u", "NO_COLOR", sys.executable, "-m", "appserver", "demo", "--chat"]
    tmux("new", "-d", "-x", str(COLUMNS), "-y", "50", shlex.join(demo))
    try:
        wait_for("Fix it.")
        tmux("send", "Enter")
        wait_for("tokens used")
        return tmux("capture-pane", "-p", "-e")
    finally:
        tmux("kill-server")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        lines = Text.from_ansi(played(f"{scratch}/tmux").rstrip()).split("\n")
    first = next(number for number, line in enumerate(lines) if line.plain.startswith(">"))
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    console.print(Text("\n").join(lines[first:]))
    PICTURE.write_text(console.export_svg(title="appserver", code_format=TEMPLATE, unique_id="chat"))


if __name__ == "__main__":
    main()
