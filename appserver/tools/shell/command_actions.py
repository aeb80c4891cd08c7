"""What a command that only looks is looking at, for clients to show in its place. Nothing is allowed on its word."""

import os
import re
import shlex

from appserver.protocol.items import CommandAction
from appserver.tools.shell.script import Script
from appserver.tools.shell.words import Words

_MATCHING = "-A -B -C -e -f -m --after-context --before-context --context --max-count --regexp"
# For each program, the options that take the next word as their value.
_VALUED = {
    "grep": f"{_MATCHING} --include --exclude --exclude-dir",
    "rg": f"{_MATCHING} -g -t -T -r --glob --iglob --type --type-not --max-depth --color --sort",
    "head": "-n -c",
    "tail": "-n -c",
    "nl": "-b -i -s -v -w",
    "ls": "-I -w",
    "tree": "-I -L -P",
    "cut": "-c -d -f",
}
_FILTERS = ("head", "tail", "wc", "sort", "uniq", "nl", "cut", "column")
_ACTING = ("-exec", "-ok", "-delete", "-fprint", "-fls", "--pre")
_PRINTS_LINES = r"\d+(,(\d+|\$))?p"


def command_actions(script: Script, cwd: str) -> list[CommandAction]:
    return _describe(script.plain, cwd) or [{"type": "unknown", "command": script.text}]


def _describe(commands: list[Words], cwd: str) -> list[CommandAction]:
    """Empty if any of the commands does more than look."""
    actions = []
    for words in map(list, commands):
        if words[0] == "cd" and len(words) == 2:
            cwd = os.path.normpath(os.path.join(cwd, words[1]))
        elif action := _action(words, cwd):
            actions.append(action)
        elif not _is_filter(words):
            return []
    return actions


def _action(words: list[str], cwd: str) -> CommandAction | None:
    if any(word.startswith(_ACTING) for word in words):
        return None
    command = shlex.join(words)
    if words[:2] in (["git", "grep"], ["git", "ls-files"]):
        words = ["grep" if words[1] == "grep" else "ls", *words[2:]]
    operands, values = _arguments(words)
    first = operands[0] if operands else None
    match words[0], operands:
        case "cat" | "head" | "tail" | "nl", [path]:
            return _read(command, path, cwd)
        case "sed", [lines, path] if words[1:] == ["-n", lines, path] and re.fullmatch(_PRINTS_LINES, lines):
            return _read(command, path, cwd)
        case "find", _ if name := values.get("-name") or values.get("-iname"):
            return {"type": "search", "command": command, "query": name, "path": first}
        case program, _ if program in ("ls", "tree", "find") or (program == "rg" and "--files" in words):
            return {"type": "listFiles", "command": command, "path": first}
        case "rg" | "grep", _ if "-e" in values:
            return {"type": "search", "command": command, "query": values["-e"], "path": first}
        case "rg" | "grep", [query, *paths]:
            return {"type": "search", "command": command, "query": query, "path": paths[0] if paths else None}
    return None


def _read(command: str, path: str, cwd: str) -> CommandAction:
    return {"type": "read", "command": command, "name": os.path.basename(path), "path": os.path.join(cwd, path)}


def _is_filter(words: list[str]) -> bool:
    """Whether it only trims or counts what is piped to it."""
    if words[:2] == ["sed", "-n"] and len(words) == 3:
        return bool(re.fullmatch(_PRINTS_LINES, words[2]))
    operands, _ = _arguments(words)
    return words[0] in _FILTERS and not operands


def _arguments(words: list[str]) -> tuple[list[str], dict[str, str]]:
    """The operands, and the value of each option that takes one."""
    program, rest = words[0], iter(words[1:])
    valued = _VALUED.get(program, "").split()
    operands, values = [], {}
    for word in rest:
        if word in valued or (program == "find" and word.startswith("-") and word not in ("-o", "-not", "-print")):
            values[word] = next(rest, "")
        elif not word.startswith("-"):
            operands.append(word)
    return operands, values
