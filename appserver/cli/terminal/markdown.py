"""Markdown for a terminal's scrollback, where a line that has been written can no longer be changed."""

import itertools
import time
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, TableElement
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme

from appserver.support.text import printable

UNSETTLED = 4  # The last lines of an unfinished block, which the text to come may still change.
LONGEST_BLOCK = 16_000  # Characters. A longer block is drawn in pieces, as each drawing starts from its top.
WIDEST = 120  # Columns. Longer lines of prose are hard to read.
REST = 4  # After drawing, wait this many times as long as it took, so that typing stays quick.
# The terminal's own colours, and no backgrounds, so that it suits light and dark themes alike.
THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none", "markdown.block_quote": "italic"})


class LeftHeading(Heading):
    """rich would centre the top heading."""

    LEVEL_ALIGN = {}


class IndentedCode(CodeBlock):
    """Code with no frame around it, so that it can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True, tab_size=4)
        yield Padding(code, (0, 0, 0, 2))


class FoldedTable(TableElement):
    """rich would cut a long word, such as a path, short."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class TerminalMarkdown(Markdown):
    """rich's Markdown, with the elements above."""

    elements = Markdown.elements | {
        "heading_open": LeftHeading,
        "fence": IndentedCode,
        "code_block": IndentedCode,
        "table_open": FoldedTable,
    }


class MarkdownStream:
    """One message as it arrives. Its lines come out styled, each once, when no later text can change them."""

    def __init__(self, console: Console) -> None:
        self._console = console
        # rich draws nothing for HTML or a link's definition, so they are left as text. `List<T>` must not lose its end.
        self._parser = MarkdownIt(options_update={"html": False}).enable(["strikethrough", "table"])
        self._parser.disable(["reference", "image"])
        self._arrived: list[str] = []
        self._source = ""  # From the start of the first block that has not come out whole.
        self._given = 0  # How many of its lines have.
        self._width = 0  # What those were drawn for.
        self._joined = False  # Whether it is the rest of a block that was too long.
        self._rested_at = 0.0
        self.unsettled: list[str] = []  # The lines after those, as they look for now.

    def add(self, text: str) -> None:
        self._arrived.append(text)

    def settled(self) -> list[str]:
        """The lines that have become final since the last call."""
        started = time.monotonic()
        if not self._arrived or started < self._rested_at:
            return []
        lines = self._finished_blocks()
        drawn = self._drawn(self._source)[self._given :]
        # A table's columns may still grow.
        final = 0 if any(block.type == "table_open" for block in self._blocks()) else max(len(drawn) - UNSETTLED, 0)
        self._given += final
        self.unsettled = drawn[final:]
        self._rested_at = time.monotonic() + REST * (time.monotonic() - started)
        return lines + drawn[:final]

    def finish(self) -> list[str]:
        """All that is left."""
        self.unsettled = []
        return self._finished_blocks() + self._take(len(self._source))

    def _finished_blocks(self) -> list[str]:
        text, self._arrived = "".join(self._arrived).replace("\r", ""), []
        lines = []
        for start in range(0, len(text), LONGEST_BLOCK):
            self._source += printable(text[start : start + LONGEST_BLOCK])
            blocks = self._blocks()
            if len(blocks) > 1 and blocks[-1].map:
                lines += self._take(sum(len(line) + 1 for line in self._source.split("\n")[: blocks[-1].map[0]]))
            if len(self._source) > LONGEST_BLOCK:
                lines += self._break_up(blocks[-1] if blocks else None)
        return lines

    def _break_up(self, block: Token | None) -> list[str]:
        """Give out the long block as far as it has come. The rest of a piece of code must be code too."""
        fence = block.markup if block and block.type == "fence" else ""
        end = self._source.rfind("\n", LONGEST_BLOCK // 2) + 1 or len(self._source)
        is_open = bool(fence) and not self._source[:end].rstrip().endswith(f"\n{fence}")
        lines = self._take(end)
        if block and is_open:
            self._source = f"{fence}{block.info[:40]}\n{self._source}"
        self._joined = True
        return lines

    def _blocks(self) -> list[Token]:
        """Those of the whole lines. Half a line may look like the start of a block, and turn out not to be."""
        tokens = self._parser.parse(self._source[: self._source.rfind("\n") + 1])
        return [token for token in tokens if token.level == 0 and token.map]

    def _take(self, end: int) -> list[str]:
        drawn, given = self._drawn(self._source[:end]), self._given
        self._source, self._given, self._joined = self._source[end:], max(given - len(drawn), 0), False
        return drawn[given:]

    def _drawn(self, source: str) -> list[str]:
        """Each block by itself, after a blank line, so that it looks the same whatever is drawn with it."""
        if not self._given:
            self._width = min(self._console.width - 1, WIDEST)
        blocks: list[list[Token]] = []
        for token in self._parser.parse(source):
            token.children = token.children and list(self._inline(token.children))
            if token.level == 0 and token.nesting >= 0:
                blocks.append([])
            blocks[-1].append(token)
        lines = [line for block in blocks for line in ("", *self._block(block))]
        return lines[1:] if self._joined else lines

    def _block(self, tokens: list[Token]) -> list[str]:
        console, markdown = self._console, TerminalMarkdown("", hyperlinks=False)  # A link cannot hide its address.
        markdown.parsed = tokens
        with console.use_theme(THEME):
            rows = console.render_lines(markdown, console.options.update_width(self._width), pad=False)
        return "\n".join(map(self._line, rows)).strip("\n").split("\n")

    def _inline(self, tokens: list[Token]) -> Iterator[Token]:
        for token in tokens:
            if token.type == "softbreak":  # Models do not wrap their lines, so each break is meant.
                token.type = "hardbreak"
            elif token.type == "code_inline" and not self._console.color_system:
                token.content = f"`{token.content}`"
            if token.markup != "autolink":  # Its text is its address already.
                yield token

    def _line(self, row: list[Segment]) -> str:
        """Made printable again, since an entity such as `&#13;` becomes a control character only here."""
        parts = list(itertools.dropwhile(lambda part: not part.text.strip(), reversed(row)))[::-1]
        if parts:
            parts[-1] = parts[-1]._replace(text=parts[-1].text.rstrip())
        with self._console.capture() as capture:
            self._console.print(Segments(Segment(printable(part.text), part.style) for part in parts), soft_wrap=True)
        return capture.get()
