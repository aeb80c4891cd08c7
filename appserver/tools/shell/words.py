"""The words of a command, some of which are known only once the script runs."""

import re
import shlex
from functools import lru_cache

# Stands for the part of a word that a variable, a substitution or a glob supplies. No script can hold a NUL.
UNKNOWN = "\0"

Words = tuple[str, ...]

_RESERVED = re.compile(r"if|then|elif|else|fi|case|esac|for|select|while|until|do|done|in|function|coproc")


def join_words(words: list[str]) -> str:
    """A script that runs exactly these words. `shlex.join` alone would let `A=1` assign, and zsh expand `=ls`."""
    quoted = [f"'{word}'" if re.fullmatch(r"=[\w./-]+", word, re.ASCII) else shlex.quote(word) for word in words]
    if quoted[0] == words[0] and ("=" in words[0] or _RESERVED.fullmatch(words[0])):
        quoted[0] = f"'{words[0]}'"
    return " ".join(quoted)


def could_be(word: str, wanted: str) -> bool:
    if UNKNOWN not in word:
        return word == wanted
    parts = word.split(UNKNOWN)
    return wanted.startswith(parts[0]) and wanted.endswith(parts[-1])


def program_name(word: str) -> str:
    return word.rpartition("/")[2]


@lru_cache(4)
def mentioned(text: str) -> Words:
    """Whatever looks like a word, quoted or not. A script that cannot be read is judged by these."""
    joined = re.sub(r"""\\\n|["'\\]""", "", text)
    unescaped = re.sub(r"\\[nt]", " ", text)  # As printf would write them.
    return tuple(re.findall(r"[\w./@%+~-]+", f"{joined} {unescaped}" if unescaped != text else joined))
