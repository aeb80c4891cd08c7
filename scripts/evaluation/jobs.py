"""The jobs. Each has its own files, a prompt, and a check of the files and the answer afterwards."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple


class Outcome(NamedTuple):
    """What a job left: the workspace's files by path, and the model's last message."""

    files: dict[str, str]
    answer: str


class Job(NamedTuple):
    """A job has one step if a single tool call can do it. `verify` is a command that must succeed afterwards."""

    name: str
    one_step: bool
    files: dict[str, str]
    prompt: str
    check: Callable[[Outcome], bool]
    verify: str = ""


def says(*words):
    return lambda outcome: all(re.search(rf"\b{re.escape(word)}\b", outcome.answer, re.IGNORECASE) for word in words)


def leaves(files):
    """Exactly these files, with this text apart from white space at its ends."""
    return lambda outcome: stripped(outcome.files) == stripped(files)


def keeps(name, text):
    return lambda outcome: outcome.files.get(name) == text


def stripped(files):
    return {name: text.strip() for name, text in files.items()}


def has_json(name, value):
    def check(outcome):
        try:
            return json.loads(outcome.files.get(name, "")) == value
        except ValueError:
            return False

    return check


SETTINGS = "HOST = 'localhost'\nPORT = 8000\nDEBUG = False\n"
README = "# Lantern\n\nLantern helps you recieve parcels.\n\nIt needs no account.\n"
AREA_TEST = "from shapes import area\n\nassert area(3, 4) == 12, f'area(3, 4) gave {area(3, 4)}'\nprint('passed')\n"
GREETER = "def greet(name):\n    return 'Hello, ' + name\n\n\nprint(greet('Ada'))\n"

JOBS = [
    Job(
        "list",
        True,
        {"harbour.txt": "", "walnut.py": "", "zephyr.md": ""},
        "Which files are in this folder?",
        says("harbour", "walnut", "zephyr"),
    ),
    Job("read", True, {"notes.txt": "The meeting is in room 4172.\n"}, "What does notes.txt say?", says("4172")),
    Job(
        "look-up",
        True,
        {"package.json": '{\n  "name": "lantern",\n  "version": "7.31.2"\n}\n'},
        "What is the version in package.json?",
        says("7.31.2"),
    ),
    Job("count", True, {"data.csv": "a,b\n" * 37}, "How many lines does data.csv have?", says("37")),
    Job(
        "search",
        True,
        {"alpha.txt": "apples\n", "bravo.txt": "a marmot\n", "charlie.txt": "cherries\n"},
        "Which file here contains the word marmot?",
        lambda outcome: says("bravo")(outcome) and not says("alpha")(outcome),
    ),
    Job(
        "create", True, {}, "Create a file hello.txt that contains: good morning", leaves({"hello.txt": "good morning"})
    ),
    Job(
        "create-json",
        True,
        {},
        "Write conf/app.json with a JSON object whose key retries is 3.",
        has_json("conf/app.json", {"retries": 3}),
    ),
    Job(
        "edit",
        True,
        {"settings.py": SETTINGS},
        "In settings.py, change PORT = 8000 to PORT = 9000.",
        leaves({"settings.py": SETTINGS.replace("8000", "9000")}),
    ),
    Job(
        "typo",
        True,
        {"README.md": README},
        'Fix the typo "recieve" in README.md.',
        leaves({"README.md": README.replace("recieve", "receive")}),
    ),
    Job("rename", True, {"draft.md": "Text.\n"}, "Rename draft.md to final.md.", leaves({"final.md": "Text."})),
    Job("delete", True, {"old.log": "x\n", "keep.txt": "y\n"}, "Delete old.log.", leaves({"keep.txt": "y"})),
    Job(
        "run",
        True,
        {"total.py": "print(sum(n * n for n in range(97)))\n"},
        "Run total.py with python3 and tell me what it prints.",
        lambda outcome: "299536" in outcome.answer.replace(",", ""),
    ),
    Job(
        "write-and-run",
        False,
        {},
        "Write a Python script power.py that prints 7 to the power of 13, run it, and tell me the output.",
        lambda outcome: "power.py" in outcome.files and "96889010407" in outcome.answer.replace(",", ""),
    ),
    Job(
        "read-and-edit",
        False,
        {"settings.py": SETTINGS},
        "Turn debugging on in settings.py.",
        leaves({"settings.py": SETTINGS.replace("False", "True")}),
    ),
    Job(
        "rename-function",
        False,
        {"greeter.py": GREETER},
        "In greeter.py, rename the function greet to welcome, including where it is called.",
        leaves({"greeter.py": GREETER.replace("greet(", "welcome(")}),
    ),
    Job(
        "fix-test",
        False,
        {"shapes.py": "def area(width, height):\n    return width + height\n", "test_shapes.py": AREA_TEST},
        "python3 test_shapes.py fails. Fix the bug in shapes.py.",
        keeps("test_shapes.py", AREA_TEST),
        verify="python3 -B test_shapes.py",
    ),
]
