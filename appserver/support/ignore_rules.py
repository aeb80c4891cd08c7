"""The rules of a `.gitignore` file, arranged to judge a whole folder of names at once.

A pattern is a list of segments, and each step into a folder uses one up. So within any one folder a rule is a pattern
for a single name, and most are looked up in a table.
"""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, Self

ANY_DEPTH = "**"
_WILDCARD = re.compile(r"[*?[\\]")


class IgnoreRule(NamedTuple):
    """One line of the file, or what is left of it in some folder further down."""

    line: int  # The last line that matches decides.
    ignores: bool
    folders_only: bool
    segments: tuple[str, ...]


class IgnoreRules:
    """What one ignore file says about the entries of one folder."""

    def __init__(self, rules: frozenset[IgnoreRule], family: dict[frozenset[IgnoreRule], "IgnoreRules"]) -> None:
        """`family` has those that were made from the same file, so that none is made twice."""
        family[rules] = self
        self._family = family
        self._floating: list[IgnoreRule] = []  # These hold in every folder below.
        self._onward: list[IgnoreRule] = []  # These go on into the folders that their first segment matches.
        self._by_name = defaultdict[str, list[IgnoreRule]](list)
        self._by_extension = defaultdict[str, list[IgnoreRule]](list)
        self._others: list[IgnoreRule] = []
        self._below: dict[tuple[IgnoreRule, ...], IgnoreRules] = {}
        for rule in rules:
            self._file(rule)
        patterns = [_expression(rule.segments[0]) for rule in self._others]
        self._fits_other = re.compile("|".join(patterns) or "(?!)").match

    @classmethod
    def parse(cls, text: str) -> Self:
        rules = (_rule(number, line) for number, line in enumerate(text.split("\n")))
        return cls(frozenset(filter(None, rules)), {})

    def verdicts(self, names: list[str], are_folders: bool) -> dict[str, bool]:
        """Whether each name is ignored, for those names that some rule speaks of."""
        spoken_of = self._by_name.keys() & names
        if extensions := self._by_extension:
            spoken_of.update([name for name in names if name.rpartition(".")[2] in extensions])
        fit_others = set(filter(self._fits_other, names)) if self._others else set()
        verdicts = {}
        for name in spoken_of | fit_others:
            rules = [*self._by_name.get(name, ()), *extensions.get(name.rpartition(".")[2], ())]
            for rule in sorted(rules + self._others if name in fit_others else rules, reverse=True):
                if (are_folders or not rule.folders_only) and _matcher(rule.segments[0])(name):
                    verdicts[name] = rule.ignores
                    break
        return verdicts

    def within(self, folder: str) -> "IgnoreRules":
        """The rules for the entries of a folder inside this one. Most folders share theirs."""
        entered = tuple(rule for rule in self._onward if _matcher(rule.segments[0])(folder))
        if entered not in self._below:
            advanced = [rule._replace(segments=rule.segments[1:]) for rule in entered]
            rules = frozenset(self._floating + advanced)
            self._below[entered] = self._family.get(rules) or IgnoreRules(rules, self._family)
        return self._below[entered]

    def _file(self, rule: IgnoreRule) -> None:
        first, *rest = rule.segments
        if first == ANY_DEPTH:
            self._floating.append(rule)
            self._file(rule._replace(segments=tuple(rest)))
        elif rest:
            self._onward.append(rule)
        elif not _WILDCARD.search(first):
            self._by_name[first].append(rule)
        elif "." in first and re.fullmatch(r"\w+", extension := first.rpartition(".")[2]):
            self._by_extension[extension].append(rule)
        else:
            self._others.append(rule)


def _rule(number: int, line: str) -> IgnoreRule | None:
    pattern = line.rstrip(" ")
    if pattern.endswith("\\") and pattern != line:
        pattern += " "
    ignores = not pattern.startswith("!")
    body = pattern.removeprefix("!").removesuffix("/")
    if pattern.startswith("#") or not body:
        return None
    segments = body.removeprefix("/").split("/") if "/" in body else [ANY_DEPTH, body]
    if segments[-1] == ANY_DEPTH:
        segments.append("*")
    return IgnoreRule(number, ignores, pattern.endswith("/"), tuple(segments))


def _expression(segment: str) -> str:
    """`fnmatch` knows neither backslashes nor `[^...]`, but its expressions cannot backtrack without end."""

    def respelt(found: re.Match[str]) -> str:
        escaped = found[1]
        if escaped is None:
            return "[!"
        return f"[{escaped}]" if escaped in "*?[" else escaped

    return fnmatch.translate(re.sub(r"\\(.)|\[\^", respelt, segment))


@lru_cache(maxsize=4096)
def _matcher(segment: str) -> Callable[[str], object]:
    return re.compile(_expression(segment)).match
