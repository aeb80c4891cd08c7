"""A program that evaluates one rules file: Starlark on stdin, and the calls that it made as JSON on stdout.

Starlark cannot touch files, but one expression can ask for more time or memory than there is. So this runs as a
process of its own, under limits. It imports nothing of the server's, to start quickly.

The interpreter is in pure Python: the compiled ones have no wheels for Alpine, where pip would need Rust or Go.
"""

import contextlib
import json
import re
import resource
import sys
from collections.abc import Callable
from typing import Any

CPU_SECONDS = 2
CPU_SECONDS_A_MIB = 6  # On top of that, for a long file. Reading one takes about half as much.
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

    def recorded(function: Callable[..., Call]) -> Any:
        made = calls[function.__name__] = []

        def record(*arguments: Any, **keywords: Any) -> None:
            try:
                if len(made) >= MAX_RULES:
                    raise ValueError(f"there are more than {MAX_RULES:,} rules")
                named = {name: starlark.from_value(value) for name, value in keywords.items()}
                made.append(function(*map(starlark.from_value, arguments), **named))
            except (TypeError, ValueError) as error:
                raise starlark.EvalError(str(error)) from None

        return starlark.BuiltinFunction(function.__name__, record)

    functions = {function.__name__: recorded(function) for function in (prefix_rule, network_rule, host_executable)}
    try:
        try:
            program = starlark.compile(text, mode="file")
        except starlark.StarlarkSyntaxException as error:
            try:
                program = starlark.compile(_respelt(text), mode="file")
            except (starlark.StarlarkSyntaxException, SyntaxError, ValueError, RecursionError):
                raise error from None
        program.exec(predeclared=functions)
    except starlark.StarlarkSyntaxException as error:
        return {"error": f"line {error.errors[0].position.line}: {error.errors[0].message}"[:500]}
    except starlark.EvalError as error:
        return {"error": _placed(error, text)[:500]}
    return calls


def _respelt(text: str) -> str:
    """Rules may be spelt in Python's ways that Starlark lacks: f-strings, annotations, tabs, strings side by side."""
    import ast

    class Plain(ast.NodeTransformer):
        """Rewrites f-strings and annotations, which the evaluator does not know."""

        def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
            parts = [self.visit(part) for part in node.values]
            join = ast.Attribute(ast.Constant(""), "join")
            return ast.Call(join, [ast.List(parts)], [])

        def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
            if node.format_spec:
                raise ValueError("Starlark has no formats")
            return ast.Call(ast.Name("repr" if node.conversion == ord("r") else "str"), [self.visit(node.value)], [])

        def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.stmt:
            return ast.Assign([node.target], self.visit(node.value), lineno=node.lineno) if node.value else ast.Pass()

    tree = Plain().visit(ast.parse(text))
    for node in ast.walk(tree):
        for extra in ("kind", "annotation", "returns"):  # The first is the `u` of u"text".
            if hasattr(node, extra):
                setattr(node, extra, None)
    return ast.unparse(tree)


def _placed(error: Any, text: str) -> str:
    """The library gives no place for an unknown name, so that is where the name first stands."""
    line = next((frame.position.line for frame in error.frames if frame.position), None)
    name = re.match(r"name '(\w+)' is not defined", error.message)
    if name and (found := re.search(rf"""(?m)^[^#\n]*(?<!["'])\b{name[1]}\b""", text)):
        line = text.count("\n", 0, found.end()) + 1
    return f"line {line}: {error.message}" if line else str(error.message)


def main() -> None:
    source = sys.stdin.buffer.read()
    seconds = CPU_SECONDS + (len(source) * CPU_SECONDS_A_MIB >> 20)
    for kind, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_AS, MEMORY)):
        with contextlib.suppress(ValueError, OSError):  # A lower limit is in force, or the system has no such limit.
            resource.setrlimit(kind, (most, most))
    sys.stdout.write(json.dumps(evaluate(source.decode())))


if __name__ == "__main__":
    main()
