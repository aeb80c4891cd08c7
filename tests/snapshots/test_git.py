"""Finding a git to run."""

import pytest

from appserver.snapshots import git
from tests.harness.tools import write


@pytest.mark.parametrize("has_tools", [False, True])
def test_apples_stub_is_passed_over_without_the_developer_tools(tmp_path, monkeypatch, has_tools):
    select = "#!/bin/sh\n" + ("echo /" if has_tools else "exit 2")
    write(tmp_path, {"apple/git": "", "apple/xcode-select": select, "brew/git": ""})
    for program in tmp_path.glob("*/*"):
        program.chmod(0o755)
    monkeypatch.setattr(git.sys, "platform", "darwin")
    monkeypatch.setattr(git, "_APPLES_GIT", f"{tmp_path}/apple/git")
    monkeypatch.setattr(git, "_XCODE_SELECT", f"{tmp_path}/apple/xcode-select")
    git._has_developer_tools.cache_clear()
    found = git.find_git({"PATH": f"{tmp_path}/apple:{tmp_path}/brew", "TMPDIR": "/nowhere"}, "/work")
    assert found == f"{tmp_path}/{'apple' if has_tools else 'brew'}/git"
