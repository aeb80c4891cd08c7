"""A program that evaluates one rules file: Starlark on stdin, and the calls that it made as JSON on stdout.

Starlark cannot touch files, but one expression can ask for more memory than there is, and that aborts the process.
So this runs as a process of its own, under limits. It imports nothing of the server's, to start quickly.
"""

import contextlib
import json
import re
import resource
import sys
from collections.abc import Callable
from typing import Any

CPU_SECONDS = 2
MEMORY = 512 << 20
MAX_RULES = 100_000
DECISIONS = ("allow", "prompt", "forbidden")

Call = dict[str, Any]


def prefix_rule(
    pattern: Any, decision: Any = "allow", match: Any = None, not_match: Any = None, justification: Any = None
) -> Call:
    choices = [word if isinstance(word, list) else [word] for word in pattern] if isinstance(pattern, list) else []
    if not choices or not all(map(_is_words, choices)):
        raise ValueError("`pattern` must be a list of words, or of lists of words")
    if decision not in DECISIONS:
        raise ValueError(f"`decision` must be one of {', '.join(DECISIONS)}")
    examples = {"match": _examples(match), "not_match": _examples(not_match)}
    return {"pattern": choices, "decision": decision, "justification": _text(justification), **examples}


def network_rule(host: Any, protocol: Any, decision: Any, justification: Any = None) -> Call:
    """`protocol` is not kept: a rule that closes a host closes it for every protocol."""
    if not (isinstance(host, str) and host.strip()):
        raise ValueError("`host` must be the name of a host")
    if decision not in (*DECISIONS, "deny"):
        raise ValueError(f"`decision` must be one of {', '.join(DECISIONS)}, deny")
    decision = "forbidden" if decision == "deny" else decision
    return {"host": host, "decision": decision, "justification": _text(justification)}


def host_executable(name: Any, paths: Any) -> Call:
    if not (isinstance(name, str) and _is_words(paths) and all(path.startswith("/") for path in paths)):
        raise ValueError("`name` must be a program's name, and `paths` a list of absolute paths")
    return {"name": name, "paths": paths}


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def _examples(given: Any) -> list[list[str]]:
    import shlex

    listed = given if isinstance(given, list) else [given] if given else []
    examples = [shlex.split(example) if isinstance(example, str) else example for example in listed]
    if not all(map(_is_words, examples)):
        raise ValueError("`match` and `not_match` must be lists of commands")
    return [example for example in examples if example]


def evaluate(text: str) -> dict[str, Any]:
    """The calls of each function under its name, or else `error`."""
    import starlark

    calls: dict[str, list[Call]] = {}

    def recorded(function: Callable[..., Call]) -> Callable[..., None]:
        made = calls[function.__name__] = []

        def record(*arguments: Any, **keywords: Any) -> None:
            if len(made) >= MAX_RULES:
                raise ValueError(f"there are more than {MAX_RULES:,} rules")
            made.append(function(*arguments, **keywords))

        return record

    module = starlark.Module()
    for function in (prefix_rule, network_rule, host_executable):
        module.add_callable(function.__name__, recorded(function))
    dialect = starlark.Dialect.extended()
    dialect.enable_f_strings = True
    dialect.enable_load = False
    try:
        try:
            program = starlark.parse("rules", text, dialect)
        except starlark.StarlarkError as error:
            try:
                program = starlark.parse("rules", _respelt(text), dialect)
            except (starlark.StarlarkError, SyntaxError, ValueError, RecursionError, MemoryError):
                raise error from None
        starlark.eval(module, program, starlark.Globals.standard())
    except starlark.StarlarkError as error:
        return {"error": _summary(str(error))}
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # The library does not export it.
            raise
        return {"error": "Starlark found a mistake and cannot say where. Check the names in its f-strings"}
    return calls


def _respelt(text: str) -> str:
    """Rules may be spelt in Python's ways that Starlark lacks, such as with tabs or with strings side by side."""
    import ast

    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            node.kind = None  # The `u` of u"text".
    return ast.unparse(tree)


def _summary(report: str) -> str:
    """One line, out of a report that draws the source."""
    cause = re.search(r"^error: (?:\w+Error: )?(.*)", report, re.MULTILINE)
    line = re.search(r"--> rules:(\d+)", report)
    return (f"line {line[1]}: " if line else "") + (cause[1] if cause else report)[:500]


def main() -> None:
    for kind, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_CPU, CPU_SECONDS), (resource.RLIMIT_AS, MEMORY)):
        with contextlib.suppress(ValueError, OSError):  # A lower limit is in force, or the system has no such limit.
            resource.setrlimit(kind, (most, most))
    sys.stdout.write(json.dumps(evaluate(sys.stdin.buffer.read().decode())))


if __name__ == "__main__":
    main()
