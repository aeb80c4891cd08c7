"""What the model is told of an edit: the files, the lines that changed, and any syntax that it broke. No I/O."""

import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator

from appserver.tools.patch.alignment import Run, shared_runs
from appserver.tools.patch.changes import Change
from appserver.tools.patch.encoding import BOM, numbered, shown, split_lines

MAX_CHECKED = 512 << 10  # Characters. Python's parser holds up every other thread while it works.
SHOWN_BYTES = 3000
_AROUND = 2  # Lines.
_WIDTH = 300
_SOURCE = "<edited>"

Fault = tuple[int, str]  # A line's number, and what is wrong there.


def report(changes: list[Change], show_new: bool = False) -> str:
    """A new file holds just what the model wrote, so only `show_new` has it shown."""
    lines = ["Success. These files were changed:"]
    for kind, letter in ("add", "A"), ("update", "M"), ("delete", "D"):
        lines += [f"{letter} {change.name}" for change in changes if change.kind == kind]
    passages: list[str] = []
    for change in changes:
        before, after = change.texts
        if change.kind == "delete" or before is None or after is None:
            continue
        if before == after and change.edits[0].before and not change.moved_to:
            lines.append(
                f"{change.name} is as it was. A file keeps its line ends and encoding: use a command for those."
            )
        elif before != after and (before or show_new):
            passages += [f"{change.name} now has:", *_changed_lines(before, after)]
        if fault := _new_fault(change.name, before, after):
            text = split_lines(after)
            number = max(1, min(fault[0], len(text)))
            lines.append(f"But {change.name} now has a syntax error at line {number}: {fault[1]}. Fix that next.")
            lines += numbered(text[number - 1 : number], number, _WIDTH)
    return "".join(line + "\n" for line in (*lines, *_within(passages, SHOWN_BYTES)))


def _changed_lines(before: str, after: str) -> Iterator[str]:
    old, new = split_lines(before), split_lines(after)
    x = y = shown_to = 0
    for run in (*shared_runs(old, new), Run(len(old), len(new), 0)):
        if (x, y) != (run.old, run.new):
            start, end = max(shown_to, y - _AROUND), min(run.new + _AROUND, y + SHOWN_BYTES)
            if shown_to and start > shown_to:
                yield "…"
            yield from numbered(new[start:end], start + 1, _WIDTH)
            shown_to = end
        x, y = run.old + run.size, run.new + run.size
    if not new:
        yield "(nothing)"


def _within(lines: list[str], size: int) -> Iterator[str]:
    for line in lines:
        if (size := size - len(line.encode()) - 1) < 0:
            yield "… and more, which is not shown."
            return
        yield line


def _new_fault(name: str, before: str, after: str) -> Fault | None:
    """A file that did not parse before may be in a dialect that we do not know, such as JSON with comments."""
    interpreter = re.match(r"#!.*\b(python|[a-z]*sh)[\d.]*\b", after[:200])
    check = _CHECKS.get(interpreter[1] if interpreter else os.path.splitext(name)[1].lower())
    if not check or not after.strip() or max(len(before), len(after)) > MAX_CHECKED:
        return None
    try:
        fault = check(shown(after.removeprefix(BOM)))
        return None if not fault or (before.strip() and check(shown(before.removeprefix(BOM)))) else fault
    except (RecursionError, MemoryError, ValueError):  # It is too deep, or has a number too long, for the parser.
        return None


def _python(text: str) -> Fault | None:
    warnings.filterwarnings("ignore", module=_SOURCE)
    try:
        compile(text, _SOURCE, "exec", dont_inherit=True)
    except SyntaxError as error:
        return error.lineno or 1, f"{error.msg} (as Python 3.{sys.version_info.minor} reads it)"
    return None


def _json(text: str) -> Fault | None:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return error.lineno, error.msg
    return None


def _toml(text: str) -> Fault | None:
    import tomllib

    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message, _, place = str(error).rpartition(" (at ")
        line = re.match(r"line (\d+)", place)
        return int(line[1]) if line else text.count("\n") + 1, message
    return None


def _yaml(text: str) -> Fault | None:
    """Only parsed, not loaded, since tags such as `!Ref` are their readers' affair."""
    import yaml

    try:
        for _ in yaml.parse(text, yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader):
            pass
    except yaml.MarkedYAMLError as error:
        return error.problem_mark.line + 1 if error.problem_mark else 1, str(error.problem)
    except yaml.reader.ReaderError as error:
        return text.count("\n", 0, error.position) + 1, error.reason
    return None


def _shell(text: str) -> Fault | None:
    import tree_sitter
    import tree_sitter_bash

    node = tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(text.encode()).root_node
    if not node.has_error:
        return None
    while inner := next((child for child in node.children if child.has_error), None):
        node = inner
    return node.start_point[0] + 1, f"`{node.type}` is missing" if node.is_missing else "this cannot be parsed"


# By a name's suffix, or by the program in a `#!` line.
_CHECKS: dict[str, Callable[[str], Fault | None]] = {
    **dict.fromkeys((".py", ".pyi", "python"), _python),
    **dict.fromkeys((".json", ".ipynb"), _json),
    ".toml": _toml,
    **dict.fromkeys((".yaml", ".yml"), _yaml),
    **dict.fromkeys((".sh", ".bash", "sh", "bash"), _shell),
}
