"""Telling the words of a command line from its flags, and rearranging it where argparse cannot read it as it is."""

import argparse
import os
from collections.abc import Collection, Iterator

from appserver.cli import exec_arguments, flags

IMAGE_FLAGS = ("-i", "--image")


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
    flags.add_overrides(parser, "before")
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
