"""The examples of docs/library.md, run as a reader would run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import appserver.client
from tests.harness.rig import call, say
from tests.harness.steps import shell

PAGE = (Path(__file__).parents[2] / "docs" / "library.md").read_text()
EXAMPLES = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
QUESTION = {"id": "db", "header": "Database", "question": "Which?", "options": [{"label": "SQLite", "description": ""}]}

# In the order of the page: what the model does before it says "Done.", and what the example prints.
RUNS = {
    "first": ([call("lookup", ticket=7), say('{"urgent": true}')], "urgent=True 20\n"),
    "streaming": ([shell("true")], "Done."),
    "durable": ([shell("true")], "Done.\n"),
    "approvals": ([shell("true")], r"asked about: \$ .*true.*\nDone.\n"),
    "questions": ([call("request_user_input", questions=[QUESTION])], r"asked: Which\?\nDone.\n"),
    "requests": ([], "hello\n"),
    "transcripts": ([], ""),
}


@pytest.mark.parametrize(("code", "run"), list(zip(EXAMPLES, RUNS.values(), strict=True)), ids=list(RUNS))
def test_an_example_runs(rig, code, run):
    replies, printed = run
    rig.model.will(*replies, say("Done", "."))
    command = [sys.executable, "-W", "error", "-c", code]
    done = subprocess.run(command, env=rig.env, cwd=rig.workspace, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0 and re.fullmatch(printed, done.stdout) and not done.stderr, done


def test_the_page_names_all_that_is_public_and_each_can_be_imported():
    for name in appserver.client.__all__:
        assert re.search(rf"`{name}\b", PAGE) and getattr(appserver.client, name), name
