"""`appserver completion`."""

import subprocess

from appserver.cli.parser import COMMANDS
from tests.rollout.story import command


def test_bash_completes_commands_flags_and_their_values(rig):
    script = command(rig, "completion").stdout

    def completions(*words):
        line = f"COMP_WORDS=(appserver {' '.join(words)}); COMP_CWORD={len(words)}; _shtab_appserver"
        ran = subprocess.run(
            ["bash"], input=f'{script}\n{line}; echo "${{COMPREPLY[@]}}"', capture_output=True, text=True
        )
        return ran.stdout.split()

    assert sorted(completions("ex")) == ["exec", "exec-server", "export"]
    assert completions("exec", "--sk") == ["--skip-git-repo-check"]
    assert completions("exec", "--sandbox", "w") == ["workspace-write"]


def test_the_other_shells_are_told_of_every_command(rig):
    for shell in ("zsh", "fish"):
        script = command(rig, "completion", shell).stdout
        assert all(name in script for name in (*COMMANDS, "older-than"))
