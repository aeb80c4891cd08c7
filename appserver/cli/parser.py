"""The table of subcommands, and the parser made from it."""

import argparse
import importlib
import itertools
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from appserver import VERSION_LINE
from appserver.cli import config_flags, exec_arguments

COMMANDS = {
    "chat": "talk with the agent; `appserver [PROMPT]` does the same",
    "resume": "go back to a conversation",
    "app-server": "serve the protocol on stdio or a socket",
    "exec-server": "run commands and edit files here, for a server on another machine",
    "acp": "serve an editor over the Agent Client Protocol",
    "exec": "run one prompt for a script, asking nobody",
    "review": "review changes in a Git repository",
    "run": "run one prompt and stream the answer, asking before risky steps",
    "demo": "watch a turn, a crash, a resume and an undo; needs no key",
    "threads": "list and search threads, or draw one as a tree",
    "export": "print a thread as Markdown, JSON, memories or a script",
    "usage": "total tokens, cache hits and cost",
    "archive": "hide a thread from lists, and keep it",
    "unarchive": "bring an archived thread back",
    "delete": "remove a thread for good",
    "prune": "list threads that have not been used for a while, or delete them",
    "diff": "show what a thread changed in your files",
    "undo": "take back what a thread's last turn did to your files",
    "redo": "bring back what undo took back",
    "mcp": "add, list and log in to MCP servers",
    "hooks": "list hooks, or trust them",
    "store": "copy threads between the home and a PostgreSQL store",
    "doctor": "check config, credentials, sandbox, MCP servers and stored threads",
    "trace": "show the messages that APPSERVER_TRACE recorded",
    "login": "store an API key, or show whether one is stored",
    "logout": "remove the stored API key",
    "completion": "print a completion script for bash, zsh or fish",
}
# The file in `commands/` of each subcommand that shares one. The others have a file of their own name.
FAMILIES = {
    **dict.fromkeys(("archive", "unarchive", "delete"), "archive_delete"),
    **dict.fromkeys(("diff", "redo"), "undo"),
    "resume": "chat",
    "review": "exec",
    "logout": "login",
}
ALIASES = {"exec": ["e"]}
EXEC_NAMES = ("exec", "e", "review")
ASKING = ("run", "chat", "resume")
UNCONFIGURED = ("demo", "exec-server", "trace", "logout", "completion")  # Those that do not read config.toml.

IMAGE_FLAGS = ("-i", "--image")


class CommandParser(argparse.ArgumentParser):
    """A subcommand's parser. If it has a positional named `words`, flags may stand between them.

    argparse's own way to allow that does not work under a subcommand. What follows `--` is in `literal_words`.
    A positional named `program` takes the rest of the line, flags and all.
    """

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> tuple[Any, list[str]]:
        given = list(args or ())
        names = {action.dest for action in self._actions}
        if "program" in names:
            own, program = split_off_program(self, given)
            parsed, unknown = super().parse_known_args(own, namespace)
            parsed.program = program
            return parsed, unknown
        if "words" not in names:
            return super().parse_known_args(given, namespace)
        end = given.index("--") if "--" in given else len(given)
        parsed, rest = super().parse_known_args(given[:end], namespace)
        unknown = [word for word in rest if word.startswith("-") and word != "-" and " " not in word]
        parsed.words += [word for word in rest if word not in unknown]
        parsed.literal_words = given[end + 1 :]
        return parsed, unknown


def parse(words: list[str]) -> argparse.Namespace:
    """`args.overrides` holds, as `KEY=VALUE`, all that the flags before and after the subcommand say of the config."""
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    if any(word in EXEC_NAMES for word in words):
        words = arranged(words, EXEC_NAMES)
    names = {alias: name for name in COMMANDS for alias in (name, *ALIASES.get(name, ()))}
    first = names.get(words[0]) if words else None
    if not first:
        words = with_chat(words, names)
        first = names.get(words[0])
    if first:  # Each parser costs start-up time, and so does each import.
        parser = build([first], filled=[first])
    else:
        parser = build(COMMANDS, filled=[names[word] for word in words if word in names])
    for word in itertools.takewhile("--".__ne__, words):
        # argparse would make an empty list of that value. The first test spares an ordinary start the pattern.
        if word.endswith("--") and re.fullmatch(r"-\w+=?--|--[\w-]+=--", word):
            parser.error(f"{word}: `--` cannot be the value of a flag")
    args = parser.parse_args(words)
    if config_flags.asks_always(args) and args.command not in ASKING:
        parser.error("`-a untrusted` needs somebody to ask, so it goes only with `run` and a conversation")
    args.overrides = config_flags.overrides(args)
    return args


def build(listed: Collection[str], filled: Collection[str]) -> argparse.ArgumentParser:
    """A parser of the `listed` subcommands. Only the `filled` ones are imported and given their arguments."""
    description = "Runs coding agents for editors, scripts and programs. A drop-in for `codex app-server`."
    usage = "%(prog)s [FLAGS] [PROMPT]\n       %(prog)s [FLAGS] COMMAND ..."
    parser = argparse.ArgumentParser(prog="appserver", usage=usage, description=description)
    parser.add_argument("-V", "--version", action="version", version=VERSION_LINE)
    config_flags.add_overrides(parser, "before")
    config_flags.add_settings(parser)
    commands = parser.add_subparsers(
        prog="appserver", dest="command", required=True, metavar="COMMAND", parser_class=CommandParser
    )
    for name in listed:
        summary = COMMANDS[name]
        command = commands.add_parser(name, aliases=ALIASES.get(name, []), help=summary, description=summary)
        if name in filled:
            word = name.replace("-", "_")
            module = importlib.import_module(f"appserver.cli.commands.{FAMILIES.get(name, word)}")
            if name not in UNCONFIGURED:
                config_flags.add_overrides(command, "after")
            getattr(module, f"add_{word}_arguments")(command)
            command.set_defaults(run=getattr(module, f"{word}_command"))
    return parser


def word_positions(parser: argparse.ArgumentParser, given: list[str]) -> Iterator[int]:
    """Of each word before any `--` that is neither a flag nor a flag's value."""
    with_values = {name for action in parser._actions if action.nargs != 0 for name in action.option_strings}
    numbered = enumerate(given)
    for place, word in numbered:
        if word == "--":
            return
        if word in with_values:
            next(numbered, None)
        elif not word.startswith("-"):
            yield place


def split_off_program(parser: argparse.ArgumentParser, given: list[str]) -> tuple[list[str], list[str]]:
    """`NAME [--] PROGRAM...`, as the parser's own part and the program. Flags within the program are its own."""
    places = list(word_positions(parser, given))
    if len(places) > 1:
        return given[: places[1]], given[places[1] :]
    end = given.index("--") if "--" in given else len(given)
    name = [] if places else given[end : end + 2]  # It stands after the `--` too.
    return given[:end] + name, given[end + max(1, len(name)) :]


def arranged(words: list[str], commands: tuple[str, ...]) -> list[str]:
    """If the command is one of `commands`, it comes first, and the flags that stood before it follow it."""
    start = _command_position(words)
    if start is None or words[start] not in commands:
        return words
    before, after = words[:start], words[start + 1 :]
    end = after.index("--") if "--" in after else len(after)
    action = next((place for place, word in enumerate(after[:end]) if word in ("resume", "fork")), end)
    return [words[start], *_one_image_each(before), *after[:action], *_one_image_each(after[action:end]), *after[end:]]


def with_chat(words: list[str], commands: Collection[str]) -> list[str]:
    """A line that names no command is a conversation, unless it asks for help, or seems to misspell one."""
    if "-V" in words or "--version" in words or words[:1] in (["-h"], ["--help"]):
        return words
    if (start := _command_position(words) if words else None) is not None:
        word = words[start]
        if word in commands or (
            not os.isatty(0) and " " not in word
        ):  # A program is told that there is no such command.
            return words
        import difflib

        if all(later.startswith("-") for later in words[start + 1 : start + 2]) and difflib.get_close_matches(
            word, commands, cutoff=0.8
        ):
            return words
    return ["chat", *words]


def _command_position(words: list[str]) -> int | None:
    if not words[0].startswith("-"):
        return 0
    parser = argparse.ArgumentParser()
    config_flags.add_overrides(parser, "before")
    exec_arguments.add_flags(parser)
    return next(word_positions(parser, words), None)


def _one_image_each(words: list[str]) -> list[str]:
    """Joined to its flag, a file is the only one that the flag takes, so a prompt may follow it."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in IMAGE_FLAGS and not word.startswith("-"):
            joined[-1] = f"--image={word}"
        else:
            joined.append(word)
    return joined
