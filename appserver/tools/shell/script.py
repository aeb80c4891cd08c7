"""Reading a shell script well enough to judge it. It does no I/O.

What may run unasked must be read exactly, so anything but literal words and `&& || ; |` makes a script not plain.
What must be asked about is looked for generously: inside substitutions, behind `sudo`, and in `sh -c`.
"""

import itertools
import os
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from appserver.protocol.items import CommandAction

_TOKEN = re.compile(
    r"""(?P<space>[ \t]+) | (?P<joint>&&|\|\||[;|\n]) | (?P<word>[\w%+,./:=@-]+) | '(?P<single>[^']*)'
    | "(?P<double>(?:[^"\\]|\\.)*)" | \\(?P<escaped>.) | (?<![^\s;])(?P<comment>\#[^\n]*)
    | (?<!<)<<-?[ \t]*['"\\]?(?P<heredoc>[A-Za-z_][\w-]*)['"]? | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_LINE = re.compile(r".*\n")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
_WRAPPERS = {"sudo", "doas", "env", "command", "exec", "eval", "nohup", "nice", "time", "timeout", "xargs", "find"}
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
            commands[-1] += ["".join(word)] if word else []
            word = []
            if ends_command:
                commands.append([])
        else:
            word.append(part)
    return Script([words for words in commands if words], plain and not word, documents)


def _tokens(text: str) -> Iterator[tuple[str, str]]:
    position, opened = 0, []
    while token := _TOKEN.match(text, position):
        kind, position = token.lastgroup or "", token.end()
        yield kind, token[kind]
        if kind == "heredoc":
            opened.append(token)
        if token[0] == "\n":
            for opener in opened:
                lines = []
                for line in _LINE.finditer(text, position):
                    position = line.end()
                    if line[0].strip() == opener["heredoc"]:
                        break
                    lines.append(line[0])
                yield "document", (document := "".join(lines))
                for substitution in () if re.search(r"""['"\\]""", opener[0]) else _SUBSTITUTION.findall(document):
                    yield from (("double", substitution), ("joint", ";"))
            opened.clear()


def possible_commands(text: str, depth: int = _MAX_NESTING) -> Iterator[list[str]]:
    """Every command that the script can be seen to run, with its program's folder taken off."""
    script, any_shell = read_script(text), False
    for words in script.commands:
        start = next((n for n, w in enumerate(words) if w not in _KEYWORDS and not re.match(r"\w+=", w)), len(words))
        wrapped = start < len(words) and os.path.basename(words[start]) in _WRAPPERS
        for position in range(start, min(len(words), start + (_MAX_WRAPPED if wrapped else 1))):
            yield words[position:]
            yield [os.path.basename(words[position]), *words[position + 1 :]]
        runs_text = any(os.path.basename(w) in (*SHELLS, "eval") for w in words[start : start + _MAX_WRAPPED])
        any_shell |= runs_text
        for before, inner in itertools.pairwise(["", *words] if depth else ()):
            if "$(" in inner or "`" in inner or (runs_text and (" " in inner or before in ("-c", "-lc"))):
                yield from possible_commands(inner, depth - 1)
    for document in script.documents if depth and any_shell else ():
        yield from possible_commands(document, depth - 1)


def is_destructive(words: list[str]) -> bool:
    options = words[1 : words.index("--")] if "--" in words else words[1:]
    return words[0] == "rm" and any(re.match(r"-[a-zA-Z]*f|--force", option) for option in options)


def command_actions(text: str, cwd: str) -> list[CommandAction]:
    """What clients show in place of the script, if all that it does is look."""
    script = read_script(text)
    actions = [_action(words, cwd) for words in script.commands] if script.plain else []
    return (
        [action for action in actions if action] if actions and all(actions) else [{"type": "unknown", "command": text}]
    )


def _action(words: list[str], cwd: str) -> CommandAction | None:
    command, operands = shlex.join(words), [word for word in words[1:] if not word.startswith("-")]
    match words:
        case ["cat", *_] if len(operands) == 1:
            path = operands[0]
        case ["head" | "tail", "-n", _, path] | ["head" | "tail", path] if not path.startswith("-"):
            pass
        case ["sed", "-n", lines, path] if re.fullmatch(r"\d+(,\d+)?p", lines):
            pass
        case ["ls", *_] | ["rg", "--files", *_]:
            return {"type": "listFiles", "command": command, "path": operands[0] if operands else None}
        case ["rg" | "grep", *_] if operands and not any(word.startswith("--pre") for word in words):
            where = operands[1] if len(operands) > 1 else None
            return {"type": "search", "command": command, "query": operands[0], "path": where}
        case _:
            return None
    return {"type": "read", "command": command, "name": os.path.basename(path), "path": os.path.join(cwd, path)}
