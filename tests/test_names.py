"""A reader who meets a class can find the one place where it is defined, and learn there what it is for."""

import ast
from collections import defaultdict
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "appserver"


def test_each_class_has_a_name_of_its_own_and_a_docstring():
    places, unexplained = defaultdict(list), []
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(place := f"{path.relative_to(PACKAGE)}:{node.lineno}")
                if not ast.get_docstring(node):
                    unexplained.append(place)
    assert "LoadedThread" in places
    assert {name: found for name, found in places.items() if len(found) > 1} == {}
    assert unexplained == []
