"""A reader who meets a class can learn what it is for where it is defined."""

import ast
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "appserver"


def test_each_class_has_a_docstring():
    classes = [
        (f"{path.relative_to(PACKAGE)}:{node.name}", ast.get_docstring(node))
        for path in sorted(PACKAGE.rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    ]
    assert "threads/thread.py:LoadedThread" in dict(classes)
    assert [place for place, docstring in classes if not docstring] == []
