"""The examples of docs/library.md, run as a reader would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import appserver.client
from tests.support.rig import say
from tests.support.steps import shell

PAGE = (Path(__file__).parents[2] / "docs" / "library.md").read_text()
EXAMPLES = re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)
RUNNERS = {"python": [sys.executable, "-c"], "sh": ["sh", "-ec"]}

# What each example prints, in the order of the page.
PRINTED = {
    "first": "Done.\n",
    "streaming": "Done.",
    "approvals": r"asked about: \$ .*true.*\nDone.\n",
    "requests": "compaction completed\n",
    "transcripts": "",
    "run": "Done.\nDone.\n",
}


@pytest.mark.parametrize(("example", "printed"), list(zip(EXAMPLES, PRINTED.values(), strict=True)), ids=list(PRINTED))
def test_an_example_runs(rig, example, printed):
    language, code = example
    rig.model.will(shell("true"))
    rig.model.default = lambda body: say("Done", ".")
    env = rig.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{rig.env['PATH']}"}
    done = subprocess.run(
        [*RUNNERS[language], code], env=env, cwd=rig.workspace, capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 0 and re.fullmatch(printed, done.stdout), done


def test_the_page_names_all_that_is_public():
    assert [name for name in appserver.client.__all__ if not re.search(rf"`{name}\b", PAGE)] == []
