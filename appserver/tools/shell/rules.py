"""The user's rules, from the Starlark files `rules/*.rules`."""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import anyio.to_thread

from appserver.support.jsons import Json
from appserver.support.private_files import append_line, read_text
from appserver.tools.shell.words import UNKNOWN, could_be, program_name

MAX_FILE = 8 << 20
_EVALUATOR = Path(__file__).with_name("rules_evaluator.py")
_WAIT_SECONDS = 60  # The evaluator limits its own CPU time. This is for one that never gets to run.


class Rule(NamedTuple):
    """A decision on every command that starts with certain words."""

    pattern: list[list[str]]  # For each word, its alternatives.
    decision: str
    justification: str | None

    def covers(self, words: Sequence[str]) -> bool:
        """Whether the command starts with the pattern, as it is written."""
        return len(words) >= len(self.pattern) and all(w in ok for w, ok in zip(words, self.pattern, strict=False))

    def names(self, words: Sequence[str]) -> bool:
        """The same, in whichever folder the program lies."""
        return self.covers(words) or self.covers([program_name(words[0]), *words[1 : len(self.pattern)]])

    def may_name(self, words: Sequence[str]) -> bool:
        """Whether it could turn out so, once the shell has expanded a word. That word may become several."""
        if not any(could_be(words[0], name) or program_name(words[0]) == name for name in self.pattern[0]):
            return False
        for word, choices in zip(words[1:], self.pattern[1:], strict=False):
            if not any(could_be(word, choice) for choice in choices):
                return False
            if UNKNOWN in word:
                return True
        return len(words) >= len(self.pattern)


class HostRule(NamedTuple):
    """A `network_rule` that forbids a host, or wants approval for it."""

    host: str
    decision: str
    justification: str | None

    def named_in(self, text: str) -> bool:
        return bool(re.search(rf"(?<![\w-]){re.escape(self.host)}(?![\w-])", text, re.IGNORECASE))


@dataclass
class RuleSet:
    """What one or more rules files say."""

    prefixes: list[Rule] = field(default_factory=list)
    hosts: list[HostRule] = field(default_factory=list)
    executables: dict[str, list[str]] = field(default_factory=dict)  # The paths that count as each program.
    warnings: list[str] = field(default_factory=list)

    def allows(self, words: Sequence[str]) -> bool:
        name = program_name(words[0])
        spellings = [words, [name, *words[1:]]] if words[0] in self.executables.get(name, ()) else [words]
        return any(rule.decision == "allow" and any(map(rule.covers, spellings)) for rule in self.prefixes)


def load_rules(*folders: Path) -> RuleSet:
    """Blocks while a changed file is evaluated. Raises ValueError, naming the file: to skip it would lift its bans."""
    rules = RuleSet()
    for path in _rule_files(folders):
        try:
            if not path.is_file() or path.stat().st_size > MAX_FILE:
                raise ValueError(f"it must be a file of at most {MAX_FILE >> 20} MiB")
            found = parse_rules(read_text(path))
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise ValueError(f"{path}: {error}") from None
        rules.prefixes += found.prefixes
        rules.hosts += found.hosts
        rules.executables |= found.executables
        rules.warnings += [f"{path}: {warning}" for warning in found.warnings]
    return rules


async def current_rules(*folders: Path) -> RuleSet:
    """`load_rules`, without holding up the event loop."""
    if not _rule_files(folders):
        return RuleSet()
    return await anyio.to_thread.run_sync(load_rules, *folders, abandon_on_cancel=True)


async def rule_warnings(*folders: Path) -> list[str]:
    """What to tell the user when a thread opens."""
    try:
        return (await current_rules(*folders)).warnings
    except ValueError as error:
        return [f"No command can run until this is mended: {error}"]


def allow_prefix(home: Path, words: list[str]) -> None:
    line = f'prefix_rule(pattern={json.dumps(words, ensure_ascii=False)}, decision="allow")'
    append_line(home / "rules" / "default.rules", line.encode())


def parse_rules(text: str) -> RuleSet:
    found = _evaluated(text)
    if isinstance(found, str):
        raise ValueError(found)
    return found


def _rule_files(folders: Sequence[Path]) -> list[Path]:
    paths = []
    for folder in folders:
        try:
            names = sorted(os.listdir(folder / "rules"))
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            raise ValueError(f"{folder / 'rules'}: {error.strerror}") from None
        paths += [folder / "rules" / name for name in names if name.endswith(".rules")]
    return paths


@lru_cache(64)
def _evaluated(text: str) -> RuleSet | str:
    """An error is returned as text, so that it is cached too."""
    # It is this very interpreter, which may need the variables that it was started with.
    env = os.environ | {"PYTHONPATH": os.pathsep.join(filter(os.path.isabs, sys.path))}  # noqa: TID251
    argv = [sys.executable, "-SP", str(_EVALUATOR)]
    done = subprocess.run(argv, input=text.encode(), capture_output=True, cwd="/", env=env, timeout=_WAIT_SECONDS)
    if done.returncode < 0 or b"MemoryError" in done.stderr:
        return "it takes too much time or memory to evaluate"
    if done.returncode:
        return f"it could not be evaluated: {done.stderr.decode(errors='replace').strip()[-300:]}"
    calls = json.loads(done.stdout)
    if "error" in calls:
        return str(calls["error"])
    rules = RuleSet(executables={call["name"]: call["paths"] for call in calls["host_executable"]})
    for call in calls["prefix_rule"]:
        _add_prefix(rules, call)
    for call in calls["network_rule"]:
        if call["decision"] != "allow":  # To leave an `allow` out opens nothing.
            host = re.sub(r"^\*+\.|(?<=[^:]):\d+$|\.$", "", call["host"].strip())
            rules.hosts.append(HostRule(host, call["decision"], call["justification"]))
    if rules.hosts:
        rules.warnings.append(
            "`network_rule` restricts a host, and appserver cannot filter traffic by host. So sandboxed commands get no"
            " network at all. Outside the sandbox, the rule stops only a command that names the host."
        )
    return rules


def _add_prefix(rules: RuleSet, call: Json) -> None:
    """Where a rule and its examples disagree, the stricter of the two holds."""
    rule = Rule(call["pattern"], call["decision"], call["justification"])
    missed = [example for example in call["match"] if not rule.names(example)]
    caught = [example for example in call["not_match"] if rule.names(example)]
    left_out = caught and rule.decision == "allow"
    if not left_out:
        rules.prefixes.append(rule)
    for example in missed:
        rules.warnings.append(f"a rule's pattern does not cover its `match` example `{shlex.join(example)}`.")
        if rule.decision != "allow":
            rules.prefixes.append(rule._replace(pattern=[[word] for word in example]))
    for example in caught:
        outcome = ", so that rule allows nothing" if left_out else ""
        rules.warnings.append(f"a rule's pattern covers its `not_match` example `{shlex.join(example)}`{outcome}.")
