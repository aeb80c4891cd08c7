"""Which names git would ignore, and a walk that leaves them out. Git is not asked, since its config can run programs.

A pattern is a list of segments, and each step into a folder uses one up. So within any one folder a rule is a pattern
for a single name, and most are looked up in a table. That takes 3 ms for 10,000 paths, where pathspec takes 241 ms.
"""

import contextlib
import fnmatch
import os
import re
import time
from collections import defaultdict, deque
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from appserver.support.git_folders import common_git_folder, is_repository, repository_of, text_if_file
from appserver.support.text import legible

ANY_DEPTH = "**"
_WILDCARD = re.compile(r"[*?[\\]")
_EXCLUDES_FILE = re.compile(r'^\s*excludesfile\s*=\s*(?:"([^"\n]*)"|([^#;\n]*))', re.IGNORECASE | re.MULTILINE)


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
        everything = any(rule.segments == (ANY_DEPTH, "*") and not rule.folders_only for rule in rules)
        self.ignore_everything = everything and all(rule.ignores for rule in rules)  # As in a tool's cache folder.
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


Rules = list[IgnoreRules]  # All that hold for the entries of one folder, weakest first.


class IgnoreFiles:
    """Finds the rules for each folder of a walk down a tree."""

    def __init__(self, names: tuple[str, ...] = (".gitignore",), variables: Mapping[str, str] | None = None) -> None:
        """`names` are weakest first. The user's own excludes count if `variables` say where their git config is."""
        self.consulted: set[Path] = set()  # Files that bear on the rules, and that the walk does not come across.
        self._names = names
        self._variables = variables or {}
        self._excludes = cache(self._read_excludes)
        self._rules_of = lru_cache(maxsize=256)(IgnoreRules.parse)

    def forget(self) -> None:
        """One of the files that were `consulted` has changed."""
        self._excludes.cache_clear()

    def above(self, root: str) -> Rules:
        """What a walk's root inherits. If that ignores the root itself it is void, as the root was asked for."""
        return self._inherited(Path(root)) or []

    def inside(self, folder: str, names: Container[str], inherited: Rules) -> Rules:
        """`names` are the folder's entries. A repository inside another has only its own rules."""
        rules = self._excludes(Path(folder)) if ".git" in names and is_repository(folder) else inherited
        return rules + [each for name in self._names if name in names for each in self._parsed(Path(folder, name))]

    def ignores(self, path: str) -> bool:
        """For a single file, outside any walk."""
        folder, name = os.path.split(path)
        inherited = self._inherited(Path(folder))
        rules = self.inside(folder, (".git", *self._names), inherited or [])
        return inherited is None or bool(ignored([name], False, rules))

    def _inherited(self, root: Path) -> Rules | None:
        """None if the root is ignored."""
        folder, rules = repository_of(str(root)) or root, Rules()
        for name in root.relative_to(folder).parts:
            self.consulted.update(folder / each for each in self._names)
            rules = self.inside(str(folder), (".git", *self._names), rules)
            if ignored([name], True, rules):
                return None
            folder, rules = folder / name, below(rules, name)
        return rules

    def _read_excludes(self, top: Path) -> Rules:
        common = common_git_folder(top)
        configs, files = [common / "config"], []
        if home := self._variables.get("HOME", ""):
            own = Path(self._variables.get("XDG_CONFIG_HOME") or f"{home}/.config", "git")
            configs, files = [own / "config", Path(home, ".gitconfig"), *configs], [own / "ignore"]
        for config in configs:
            for quoted, bare in _EXCLUDES_FILE.findall(text_if_file(config)):
                name = quoted or bare.strip()
                files = [top / (home + name[1:] if name.startswith("~/") else name)]
        files.append(common / "info" / "exclude")
        self.consulted.update(configs, files)
        return [each for file in files for each in self._parsed(file)]

    def _parsed(self, path: Path) -> Rules:
        return [self._rules_of(text)] if (text := text_if_file(path)) else []


def ignored(names: list[str], are_folders: bool, rules: Rules) -> set[str]:
    """The innermost ignore file that speaks of a name decides."""
    verdicts: dict[str, bool] = {}
    for each in rules if names else ():
        verdicts |= each.verdicts(names, are_folders)
    return {name for name, verdict in verdicts.items() if verdict}


def below(rules: Rules, name: str) -> Rules:
    """What a folder of that name inherits."""
    return [each.within(name) for each in rules]


def ignores_itself(folder: str) -> bool:
    text = text_if_file(Path(file)) if os.path.isfile(file := f"{folder}/.gitignore") else ""
    return "*" in text.split() and IgnoreRules.parse(text).ignore_everything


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


MAX_PATHS = 1_000_000
WALK_SECONDS = 30
IGNORE_FILES = (".gitignore", ".ignore")  # Weakest first.


@dataclass
class FolderTree:
    """What a walk found. Paths are relative to its root."""

    names: dict[str, list[str]] = field(default_factory=dict)  # By folder, which ends in a slash unless it is the root.
    folders: set[str] = field(default_factory=set)
    whole: bool = True  # False if a limit ended the walk.


def walk(root: str, checkpoint: Callable[[], None], limit: int = MAX_PATHS) -> FolderTree:
    """Shallow folders come first, as a vast tree is cut short. `checkpoint` may raise to end the walk."""
    tree = FolderTree()
    if not os.path.isdir(root):
        return tree
    ignore_files = IgnoreFiles(IGNORE_FILES)
    queue = deque([("", ignore_files.above(os.path.realpath(root)))])
    count, deadline = 0, time.monotonic() + WALK_SECONDS
    while queue and count < limit and time.monotonic() < deadline:
        checkpoint()
        folder, rules = queue.popleft()
        files, folders = _entries(path := os.path.join(root, folder))
        rules = ignore_files.inside(path, files + folders, rules)
        files, folders = _kept(files, False, rules), _kept(folders, True, rules)
        tree.names[folder] = files + folders
        count += len(files) + len(folders)
        for name in folders:
            tree.folders.add(folder + name)
            queue.append((f"{folder}{name}/", below(rules, name)))
    tree.whole = not queue
    return tree


def _entries(path: str) -> tuple[list[str], list[str]]:
    """The names of files and of folders. A link counts as a file, so that no walk goes in circles."""
    files: list[str] = []
    folders: list[str] = []
    with contextlib.suppress(OSError), os.scandir(path) as entries:
        for entry in entries:
            (folders if entry.is_dir(follow_symlinks=False) else files).append(entry.name)
    return files, folders


def _kept(names: list[str], are_folders: bool, rules: Rules) -> list[str]:
    unwanted = ignored(names, are_folders, rules) | {".git"}
    return [name for name in names if name not in unwanted and (name.isascii() or _is_utf8(name))]


def _is_utf8(name: str) -> bool:
    """JSON cannot carry any other name, so a client could not use it."""
    return legible(name) == name
