"""Reading a shell script well enough to judge it. It does no I/O.

What may run unasked must be read exactly, so anything but literal words and `&& || ; |` makes a script not plain.
What must be asked about is looked for everywhere: in substitutions and functions, behind `sudo`, and in `sh -c`.
"""

import re
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import anyio.to_thread

from appserver.tools.shell.words import UNKNOWN, Words, program_name
from appserver.tools.shell.wrapper_commands import Inner, Source, behind

SHORT = 1024  # A script up to this long is read in about a millisecond, which a worker thread would only add to.
READING_SECONDS = 2
MAX_NESTING = 16

T = TypeVar("T")


class Script(NamedTuple):
    """What a script can be seen to run."""

    text: str
    plain: list[Words]  # Its commands, if the shell will run exactly these words. Otherwise empty.
    possible: list[Words]  # Every command that it may run, at any depth.
    assigned: list[str]  # The values that it gives to variables.
    understood: bool  # False if it may also run something that is not in `possible`.


async def off_loop_if_long(text: str, work: Callable[[], T]) -> T:
    """Do work that grows with a script's length, without holding up the event loop."""
    return work() if len(text) <= SHORT else await anyio.to_thread.run_sync(work, abandon_on_cancel=True)


def read_script(text: str) -> Script:
    reader = _Reader(has_input=bool(re.search("[|<]|coproc", text)))
    try:
        plain = reader.read(text, depth=0)
    except (TimeoutError, RecursionError):
        plain, reader.understood = [], False
    return Script(text, plain, list(reader.commands), reader.assigned, reader.understood)


class _Reader:
    """Gathers the commands of a script, and of the scripts inside it."""

    def __init__(self, has_input: bool) -> None:
        self.commands: dict[Words, None] = {}
        self.assigned: list[str] = []
        self.understood = True
        self._has_input = has_input  # Without a pipe or a redirection, a shell can read only what is typed.
        self._seen: set[Inner] = set()
        self._deadline = time.thread_time() + READING_SECONDS

    def read(self, text: str, depth: int) -> list[Words]:
        """Returns the commands, if the text is plain."""
        from appserver.tools.shell.syntax import parse

        syntax = parse(text.replace(UNKNOWN, "${_}"), self._deadline)
        self.understood &= syntax.exact and UNKNOWN not in text  # What is spliced into a script may be any command.
        self.assigned += syntax.assigned
        for substitution in syntax.substitutions:
            self._follow(substitution, [], depth + 1)
        for words, fed in syntax.commands:
            self._follow(words, syntax.documents if fed else [], depth)
        return [words for words, _ in syntax.commands] if syntax.plain else []

    def _follow(self, inner: Inner, documents: list[str], depth: int) -> None:
        """`documents` are those that may be its input."""
        if time.thread_time() > self._deadline:
            raise TimeoutError
        if not inner or (not documents and inner in self._seen):
            return
        if not documents:
            self._seen.add(inner)
        if depth > MAX_NESTING:
            self.understood = False
        elif isinstance(inner, Source):
            self.understood &= bool(documents) or not self._has_input
            for document in documents:
                self._follow(document, [], depth + 1)
        elif isinstance(inner, str):
            self.read(inner, depth)
        else:
            self.commands[inner] = None
            self.understood &= UNKNOWN not in program_name(inner[0])
            for deeper in behind(inner):
                self._follow(deeper, documents, depth + 1)
