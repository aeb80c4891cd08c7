"""Reading a shell script well enough to judge it. It does no I/O.

What may run unasked must be read exactly, so anything but literal words and `&& || ; |` makes a script not plain.
What must be asked about is looked for generously: inside substitutions, behind `sudo`, and in `sh -c`.
"""

import itertools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from appserver.protocol.items import CommandAction
from appserver.tools.shell.actions import describe

_TOKEN = re.compile(
    r"""(?P<space>[ \t]+)
    | (?P<joint>&&|\|\||[;|\n])
    | (?P<word>[\w%+,./:=@-]+)
    | '(?P<single>[^']*)'
    | "(?P<double>(?:[^"\\]|\\.)*)"
    | \\(?P<escaped>.)
    | (?<![^\s;])(?P<comment>\#[^\n]*)
    | (?<!<)<<-?[ \t]*['"\\]?(?P<heredoc>[A-Za-z_][\w-]*)['"]?
    | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_LINE = re.compile(r".*\n")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
WRAPPERS = {"sudo", "doas", "env", "command", "exec", "eval", "nohup", "nice", "time", "timeout", "xargs", "find"}
_KEYWORDS = frozenset({"if", "then", "elif", "else", "while", "until", "do", "!", "{"})
SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh"})
_MAX_NESTING = 4
_MAX_WRAPPED = 32  # How many words after a wrapper may start the command that it runs.


class Script(NamedTuple):
    commands: list[list[str]]
    plain: bool  # The shell will run exactly these words.
    documents: list[str]  # Its here-documents.


def read_script(text: str) -> Script:
    commands: list[list[str]] = [[]]
    word: list[str] = []
    documents: list[str] = []
    plain = True
    for kind, part in _tokens(text + "\n"):
        if kind == "other" or (kind == "double" and re.search(r"[$`\\!]", part)):
            plain = False
        if kind == "document":
            documents.append(part)
        if kind in ("comment", "heredoc", "document") or (kind, part) == ("escaped", "\n"):
            plain = False
            continue
        if kind == "word" and not word and (part.startswith("=") or ("=" in part and not commands[-1])):
            plain = False  # An assignment, or zsh's `=name`.
        ends_command = kind == "joint" or (kind == "other" and part in "&()`")
        if ends_command or kind == "space" or (kind == "other" and part in "<>"):
            if word:
                commands[-1].append("".join(word))
            word = []
            if ends_command:
                commands.append([])
        else:
            word.append(part)
    return Script([words for words in commands if words], plain and not word, documents)


def _tokens(text: str) -> Iterator[tuple[str, str]]:
    """Each one's kind and text. A here-document is one token, after the line that opens it."""
    position, openers = 0, []
    while token := _TOKEN.match(text, position):
        kind = token.lastgroup or ""
        position = token.end()
        yield kind, token[kind]
        if kind == "heredoc":
            openers.append(token)
        while token[0] == "\n" and openers:
            opener = openers.pop(0)
            document, position = _document(text, position, opener["heredoc"])
            yield "document", document
            if not re.search(r"""['"\\]""", opener[0]):  # With its end unquoted, the shell runs its substitutions.
                for substitution in _SUBSTITUTION.findall(document):
                    yield "double", substitution
                    yield "joint", ";"


def _document(text: str, start: int, last_line: str) -> tuple[str, int]:
    """A here-document, and the position after it."""
    for line in _LINE.finditer(text, start):
        if line[0].strip() == last_line:
            return text[start : line.start()], line.end()
    return text[start:], len(text)


def possible_commands(text: str, depth: int = _MAX_NESTING) -> Iterator[list[str]]:
    """Every command that the script can be seen to run, as written and with its program's folder taken off."""
    script = read_script(text)
    for words in script.commands:
        for program, *arguments in _unwrapped(words):
            yield [program, *arguments]
            yield [os.path.basename(program), *arguments]
    if depth:
        for inner in _inner_scripts(script):
            yield from possible_commands(inner, depth - 1)


def _unwrapped(words: list[str]) -> list[list[str]]:
    """The command itself and, behind a wrapper such as `sudo`, each place where the real one may start."""
    words = _from_program(words)
    starts = _MAX_WRAPPED if words and os.path.basename(words[0]) in WRAPPERS else 1
    return [words[start:] for start in range(min(starts, len(words)))]


def _inner_scripts(script: Script) -> Iterator[str]:
    """Words with a substitution in them, and whatever is handed to a shell."""
    for words in script.commands:
        to_shell = _runs_text(words)
        for before, word in itertools.pairwise(["", *words]):
            if "$(" in word or "`" in word or (to_shell and (" " in word or before in ("-c", "-lc"))):
                yield word
    if any(map(_runs_text, script.commands)):
        yield from script.documents


def _runs_text(words: list[str]) -> bool:
    return any(os.path.basename(word) in (*SHELLS, "eval") for word in _from_program(words)[:_MAX_WRAPPED])


def _from_program(words: list[str]) -> list[str]:
    """Without the keywords and assignments that lead up to the program."""
    return list(itertools.dropwhile(lambda word: word in _KEYWORDS or re.match(r"\w+=", word), words))


def is_destructive(words: list[str]) -> bool:
    options = words[1 : words.index("--")] if "--" in words else words[1:]
    return words[0] == "rm" and any(re.match(r"-[a-zA-Z]*f|--force", option) for option in options)


def command_actions(text: str, cwd: str) -> list[CommandAction]:
    """What clients show in place of the script, if all that it does is look."""
    script = read_script(text)
    actions = describe(script.commands, cwd) if script.plain else []
    return actions or [{"type": "unknown", "command": text}]
