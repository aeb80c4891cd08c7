"""Telling the words of a command line from its flags, before it is parsed."""

import argparse
from collections.abc import Iterator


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
