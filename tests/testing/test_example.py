"""What docs/testing.md and examples/client_tests show, run as a reader would run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTEST = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"]


def run_pytest(rig, folder, *arguments):
    env = {"PATH": rig.env["PATH"], "HOME": str(rig.root)}
    ran = subprocess.run([*PYTEST, *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-3000:]
    assert not (rig.root / ".codex").exists()
    return ran.stdout


@pytest.mark.parametrize("batch", range(4))
def test_the_example_suite_passes_twenty_times(rig, batch):
    printed = run_pytest(rig, ROOT / "examples" / "client_tests", "--keep-duplicates", *["test_small_client.py"] * 5)
    assert "30 passed" in printed and "warning" not in printed


def test_the_manuals_tests_pass(rig):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs" / "testing.md").read_text(), re.DOTALL | re.MULTILINE)
    (rig.workspace / "test_manual.py").write_text("\n\n".join(blocks))
    assert f"{len(blocks)} passed" in run_pytest(rig, rig.workspace)
