"""Prefix rules in `rules/*.rules`. They are parsed as literals, never executed."""

import ast
import json
import warnings
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from appserver.support.files import append_line, read_text

DECISIONS = ("allow", "prompt", "forbidden")


class Rule(NamedTuple):
    pattern: list[list[str]]  # For each word, its alternatives.
    decision: str
    justification: str | None

    def covers(self, words: list[str]) -> bool:
        return len(words) >= len(self.pattern) and all(w in ok for w, ok in zip(words, self.pattern, strict=False))


def load_rules(*folders: Path) -> list[Rule]:
    """Raises ValueError, naming the file: skipping a broken one would lift what it forbids."""
    rules: list[Rule] = []
    for path in (path for folder in folders for path in sorted(folder.glob("rules/*.rules"))):
        try:
            rules += parse_rules(read_text(path))
        except (OSError, ValueError) as error:
            raise ValueError(f"{path}: {error}") from None
    return rules


def allow_prefix(home: Path, words: list[str]) -> None:
    line = f'prefix_rule(pattern={json.dumps(words, ensure_ascii=False)}, decision="allow")'
    append_line(home / "rules" / "default.rules", line.encode())


@lru_cache(16)
def parse_rules(text: str) -> tuple[Rule, ...]:
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno}: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise ValueError("it is nested too deeply") from None
    rules = []
    for statement in statements:
        match statement:
            case ast.Expr(ast.Call(ast.Name("prefix_rule")) as call):
                rules.append(_rule(call))
            case ast.Expr(ast.Call(ast.Name("network_rule" | "host_executable")) | ast.Constant()):
                pass  # The reference's, for features that we do not have.
            case _:
                raise ValueError(
                    f"line {statement.lineno}: expected prefix_rule(...); variables and loops are not read"
                )
    return tuple(rules)


def _rule(call: ast.Call) -> Rule:
    given = dict(zip(("pattern", "decision"), call.args, strict=False))
    given |= {keyword.arg or "": keyword.value for keyword in call.keywords}
    try:
        fields = {name: ast.literal_eval(value) for name, value in given.items()}
    except (ValueError, TypeError, RecursionError):
        raise ValueError(f"line {call.lineno}: arguments must be literal strings and lists") from None
    pattern = fields.get("pattern")
    decision = fields.get("decision", "allow")
    choices = [word if isinstance(word, list) else [word] for word in pattern] if isinstance(pattern, list) else []
    if not choices or not all(isinstance(word, str) for words in choices for word in words):
        raise ValueError(f"line {call.lineno}: `pattern` must be a list of words, or of lists of words")
    if decision not in DECISIONS:
        raise ValueError(f"line {call.lineno}: `decision` must be one of {', '.join(DECISIONS)}")
    justification = fields.get("justification")
    return Rule(choices, decision, justification if isinstance(justification, str) else None)
