"""Rearranging a command line for `exec`, where the reference reads it in ways that argparse cannot."""

import argparse

from appserver.cli import exec_arguments, flags
from appserver.cli.words import word_positions

IMAGE_FLAGS = ("-i", "--image")


def arranged(words: list[str], commands: tuple[str, ...]) -> list[str]:
    """If the command is one of `commands`, it comes first, and the flags that stood before it follow it."""
    start = _command_position(words)
    if start is None or words[start] not in commands:
        return words
    before, after = words[:start], words[start + 1 :]
    end = after.index("--") if "--" in after else len(after)
    action = next((place for place, word in enumerate(after[:end]) if word in ("resume", "fork")), end)
    return [words[start], *_one_image_each(before), *after[:action], *_one_image_each(after[action:end]), *after[end:]]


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
