"""The foot of the terminal in a conversation: what is going on, what is being typed, and the status line.

It is no full-screen program. Whatever is finished is written above it, into the terminal's own scrollback.
"""

import contextlib
import io
import os
import re
import signal
import sys
import time
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, cast

import anyio
from prompt_toolkit.application import Application, run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions, is_searching
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import BufferControl, ConditionalContainer, Dimension, FormattedTextControl, HSplit, Layout
from prompt_toolkit.layout import Window as Area
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.widgets import SearchToolbar

from appserver.cli.terminal.screen import Screen, Span

INPUT_ROWS = 10
LIST_ROWS = 8
RULE = 79  # Columns. A longer line would wrap when the window is narrowed, and its first half stay behind.
LONGEST_MENTION = 300
TYPING_PAUSE = 1.0  # Seconds. A question waits for one, so that it does not take the rest of a sentence for its answer.

Row = Sequence[Span]
Choice = tuple[str, str]  # A name, and a few words about it.


class Scrollback(io.TextIOBase):
    """A stream that appears above the prompt. Any thread may write to it."""

    def __init__(self, on_write: Callable[[], None]) -> None:
        self._on_write = on_write
        self._encoding = sys.stdout.encoding
        self._unshown: deque[str] = deque()

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._encoding

    def isatty(self) -> bool:
        return True

    def write(self, text: str) -> int:
        self._unshown.append(text)
        self._on_write()
        return len(text)

    def take(self) -> str:
        """The whole lines that are waiting."""
        text = "".join(self._unshown.popleft() for _ in range(len(self._unshown)))
        lines, newline, rest = text.rpartition("\n")
        if rest:
            self._unshown.appendleft(rest)
        return lines + newline


class FrameOutput(Vt100_Output):
    """Sends the terminal a whole frame at a time. The prompt would flicker if its erasing went out by itself."""

    mid_frame = False

    def flush(self) -> None:
        if not self.mid_frame:
            super().flush()


class PrivateHistory(FileHistory):
    """Earlier prompts, in a file that only its owner can read. A home that cannot be written just keeps none."""

    def store_string(self, string: str) -> None:
        with contextlib.suppress(OSError, UnicodeError):
            path = Path(os.fsdecode(self.filename))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o600)
            super().store_string(string)


@dataclass
class Asking:
    """A question that has the input line. With `choices`, what is typed narrows them, and one is picked."""

    rows: Sequence[Row]
    choices: Sequence[Choice] = ()
    only: Collection[str] = ()
    place: int = 0  # Among the choices that are left.
    answer: str | None = None
    answered: anyio.Event = field(default_factory=anyio.Event)

    def matching(self, typed: str) -> list[int]:
        words = typed.casefold().split()
        texts = (" ".join(choice).casefold() for choice in self.choices)
        return [number for number, text in enumerate(texts) if all(word in text for word in words)]


class Completions(Completer):
    """`/commands` at the start of the input, and `@files` anywhere in it."""

    def __init__(self, commands: Callable[[], list[Choice]], files: Callable[[str], Awaitable[list[str]]]) -> None:
        self._commands = commands
        self._files = files

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        if re.fullmatch(r"/\S*", typed := document.text_before_cursor):
            for name, about in self._commands():
                if name.startswith(typed):
                    yield Completion(name, -len(typed), display_meta=about)

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        for command in self.get_completions(document, complete_event):
            yield command
        if mention := re.search(r"(?<!\S)@(\S*)\Z", document.text_before_cursor[-LONGEST_MENTION:]):
            for path in await self._files(mention[1]):
                yield Completion(f'@"{path}"' if " " in path else f"@{path}", -len(mention[0]), display=path)


class PromptOwner(Protocol):
    """Whoever acts on what is typed, and says what to show around it."""

    def on_line(self, line: str) -> None: ...

    def on_interrupt(self) -> bool:
        """Whether there was anything to stop."""

    def on_end(self) -> None: ...

    def is_command(self, line: str) -> bool:
        """Such a line is no answer to a question."""

    def above(self) -> list[str]:
        """Lines that are styled already."""

    def status(self) -> Row: ...


class Prompt:
    """Reads what is typed, and asks questions."""

    def __init__(
        self, history: Path | None, completer: Completer, owner: PromptOwner, drain: Callable[[], None]
    ) -> None:
        """`drain` waits for what has been written to reach the terminal."""
        self._owner = owner
        self._drain = drain
        self._search = SearchToolbar(forward_search_prompt="later prompt: ", backward_search_prompt="earlier prompt: ")
        self.scrollback = Scrollback(self.redraw)
        self.screen = Screen(self.scrollback)  # type: ignore[arg-type]
        self._asking: Asking | None = None
        self._one_question = anyio.Lock()
        self._draft = Document()  # What was in the input when a question took it.
        self._typed_at = 0.0
        self._hint = ""
        earlier: History = PrivateHistory(history) if history else InMemoryHistory()
        self._input = Buffer(
            history=earlier,
            completer=completer,
            complete_while_typing=Condition(lambda: not self._asking),
            on_text_changed=self._note_typing,
        )
        self._output = output = cast(FrameOutput, FrameOutput.from_pty(sys.stdout, os.environ.get("TERM")))
        output.enable_cpr = False  # Knowing the cursor's row would stretch the layout to the foot of the window.
        self._app = Application[None](
            self._layout(),
            key_bindings=self._keys(),
            output=output,
            color_depth=ColorDepth.DEPTH_4_BIT,
            erase_when_done=True,
            min_redraw_interval=0.02,
            before_render=lambda app: self._write_scrollback(),
        )
        self._app.ttimeoutlen = 0.05  # How long Esc waits to see whether it is the start of another key.
        self._app.timeoutlen = 0.2

    async def run(self) -> None:
        """Until it is cancelled, or the terminal is gone."""
        try:
            with contextlib.suppress(EOFError), contextlib.redirect_stderr(self.scrollback):
                await self._app.run_async(handle_sigint=False, set_exception_handler=False)
        finally:
            self._owner.on_end()

    def flush(self) -> None:
        """Once it has stopped running, write what it had not shown."""
        sys.stdout.write(self.scrollback.take())

    def redraw(self) -> None:
        self._app.invalidate()

    def restore(self, text: str) -> None:
        """Put back in the input something that was not sent."""
        if self._asking:
            self._draft = Document("\n".join(filter(None, (text, self._draft.text))))
        elif text:
            self._input.document = Document("\n".join(filter(None, (text, self._input.text))))

    async def ask(self, *rows: Row, only: Collection[str] = ()) -> str | None:
        """A line, or None after Ctrl-C. The rows stay in view until then. With `only`, no other answer will do."""
        return await self._put(Asking(rows, only=only))

    async def pick(self, title: str, choices: Sequence[Choice], current: int = 0) -> int | None:
        """The number of a choice, or None after Esc or Ctrl-C."""
        heading: Row = [(title, "bold"), ("  ↑↓ and Enter, or type to narrow; Esc goes back", "dim")]
        answer = await self._put(Asking([heading], choices, place=current))
        return None if answer is None else int(answer)

    @property
    def is_asking(self) -> bool:
        return self._asking is not None

    async def _put(self, asking: Asking) -> str | None:
        async with self._one_question:
            while self._input.text and time.monotonic() - self._typed_at < TYPING_PAUSE:
                await anyio.sleep(TYPING_PAUSE / 10)
            self._draft, self._asking = self._input.document, asking
            self._input.document = Document()
            self.redraw()
            try:
                await asking.answered.wait()
            finally:
                self._asking = None
                if asking.answered.is_set() and self._input.text:  # It was typed straight after the answer.
                    self._draft = Document(self._draft.text + self._input.text)
                self._input.document = self._draft  # Half an answer to a withdrawn question goes with it.
                self.redraw()
        return asking.answer

    def _answer(self, answer: str | None) -> None:
        assert self._asking
        self._asking.answer = answer
        self._asking.answered.set()
        self._asking = None
        self._input.reset()

    def _note_typing(self, buffer: Buffer) -> None:
        self._typed_at, self._hint = time.monotonic(), ""
        if self._asking:
            self._asking.place = 0

    def _write_scrollback(self) -> None:
        if text := self.scrollback.take():
            self._output.mid_frame = True
            self._app.renderer.erase()
            self._output.mid_frame = False
            self._output.write_raw(text)

    # What is shown

    def _layout(self) -> Layout:
        def area(lines: Callable[[], list[str]]) -> ConditionalContainer:
            control = FormattedTextControl(lambda: ANSI("\n".join(lines())))
            return ConditionalContainer(Area(control, dont_extend_height=True), Condition(lambda: bool(lines())))

        typed = Area(
            BufferControl(self._input, search_buffer_control=self._search.control, preview_search=True),
            height=Dimension(min=1, max=INPUT_ROWS),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=self._margin,
        )
        return Layout(HSplit([area(self._head), typed, self._search, area(self._foot), Area()]), focused_element=typed)

    def _margin(self, line: int, wraps: int) -> StyleAndTextTuples:
        mark = "  " if line or wraps else "? " if self._asking else "> "
        return ANSI(
            self.screen.styled((mark, "bold yellow" if self._asking else "bold magenta"))
        ).__pt_formatted_text__()

    def _head(self) -> list[str]:
        """As much of its end as leaves room for the input, so that a small window still shows the question."""
        lines = [*self._owner.above(), ""]
        if self._asking:
            lines += [line for row in self._asking.rows for line in self.screen.wrapped(*row)]
        lines.append(self.screen.fitted(("─" * min(self.screen.console.width - 1, RULE), "dim")))
        typed = min(self._input.document.line_count, INPUT_ROWS)
        return lines[-max(self._app.output.get_size().rows - len(self._foot()) - typed - 1, 1) :]

    def _foot(self) -> list[str]:
        if (asking := self._asking) and asking.choices:
            left = [asking.choices[number] for number in asking.matching(self._input.text)]
            return list(self._list(left, asking.place)) or [self.screen.fitted(("  Nothing matches.", "dim"))]
        if state := self._input.complete_state:
            offered = [(found.display_text, found.display_meta_text) for found in state.completions]
            return list(self._list(offered, state.complete_index))
        return [self.screen.fitted("  ", *([(self._hint, "yellow")] if self._hint else self._owner.status()))]

    def _list(self, choices: Sequence[Choice], place: int | None) -> Iterator[str]:
        top = max(0, min((place or 0) - LIST_ROWS // 2, len(choices) - LIST_ROWS))
        shown = choices[top : top + LIST_ROWS]
        width = max((len(name) for name, _ in shown), default=0)
        for number, (name, about) in enumerate(shown, top):
            mark, style = ("▸ ", "bold cyan") if number == place else ("  ", "")
            yield self.screen.fitted(
                (mark + (name.ljust(width + 2) if about else name), style), (about, style or "dim")
            )
        if len(choices) > top + LIST_ROWS:
            yield self.screen.fitted((f"  … {len(choices) - top - LIST_ROWS} more", "dim"))

    # Keys. The rest are prompt_toolkit's, which are readline's.

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        picking = Condition(lambda: bool(self._asking and self._asking.choices))
        keys.add("enter", filter=~is_searching)(self._enter)
        keys.add("enter", filter=picking)(self._pick)
        keys.add("up", filter=picking)(lambda event: self._move(-1))
        keys.add("down", filter=picking)(lambda event: self._move(1))
        keys.add("escape", filter=picking)(lambda event: self._answer(None))
        keys.add("escape", filter=has_completions)(lambda event: self._input.cancel_completion())
        for newline in (["c-j"], ["escape", "enter"]):
            keys.add(*newline)(lambda event: self._input.insert_text("\n"))
        keys.add("c-c", filter=~is_searching)(self._interrupt)
        keys.add("c-d", filter=Condition(lambda: not self._input.text))(lambda event: self._owner.on_end())
        keys.add("c-z")(lambda event: run_in_terminal(self._suspend))
        return keys

    def _suspend(self) -> None:
        self._drain()
        os.kill(0, signal.SIGTSTP)

    def _enter(self, event: KeyPressEvent) -> None:
        buffer, state = self._input, self._input.complete_state
        if state and state.current_completion and not state.current_completion.text.startswith("/"):
            buffer.complete_state = None
            buffer.insert_text(" ")
        elif buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        elif line := buffer.text.strip().encode(errors="replace").decode():  # A paste may hold bytes that are no text.
            if not self._asking or self._owner.is_command(line):
                buffer.reset(append_to_history=True)
                self._owner.on_line(line)
            elif self._asking.only and line.lower() not in self._asking.only:
                buffer.reset()
                self._hint = f"Answer with one of: {', '.join(self._asking.only)}."
            else:
                self._answer(line)

    def _pick(self, event: KeyPressEvent) -> None:
        assert self._asking
        if left := self._asking.matching(self._input.text):
            self._answer(str(left[self._asking.place]))

    def _move(self, step: int) -> None:
        assert self._asking
        self._asking.place = (self._asking.place + step) % (len(self._asking.matching(self._input.text)) or 1)

    def _interrupt(self, event: KeyPressEvent) -> None:
        if self._asking and self._asking.choices:
            self._answer(None)
        elif self._owner.on_interrupt():  # That withdraws any question of the turn's.
            pass
        elif self._asking:
            self._answer(None)
        elif self._input.text:
            self._input.reset()
        else:
            self._hint = "Ctrl-D or /quit ends the conversation."
