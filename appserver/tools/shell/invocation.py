"""Starting a script in a shell that sees what the user's terminal sees."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any

from appserver.config.layers import Config
from appserver.config.permissions import Permissions
from appserver.environment.sandbox.launch import launch
from appserver.support.process import Process
from appserver.tools.call import Stage
from appserver.tools.shell.environment import command_environment, start_up_environment

# Even with `-c`, zsh reads .zshenv, and bash reads .bashrc under ssh. Either could undo the environment policy.
_NO_START_UP = {"bash": ["--norc"], "zsh": ["-f"]}
_PIECE = 30_000  # Characters. Linux takes no variable over 128 KiB.


def shell_argv(config: Config, shell: str, script: str, login: bool = True) -> list[str]:
    """The command as clients see it and rules judge it, whether or not a snapshot stands in for the login."""
    return [shell, "-lc" if login and config.values.allow_login_shell else "-c", script]


@contextlib.asynccontextmanager
async def launch_script(
    config: Config,
    argv: list[str],
    workdir: str,
    *,
    stage: Stage,
    session_id: str,
    call_id: str,
    confinement: tuple[Permissions, str] | None = None,
    **options: Any,
) -> AsyncIterator[Process]:
    """`argv` comes from `shell_argv`. Its stdout and stderr are merged."""
    shell, option, script = argv
    ids = (stage.ids["threadId"], session_id, call_id)
    if option == "-lc" and config.values.feature("shell_snapshot"):
        from appserver.tools.shell.snapshot import snapshot_for

        before = start_up_environment(config)
        snapshot = await snapshot_for(session_id, shell, before, confinement, stage.warn)
        env = command_environment(config, *ids, snapshot.variables)
        if definitions := snapshot.needed_by(script):
            script, carried = _with_definitions(shell, script, definitions)
            env |= carried
        argv = [shell, *_NO_START_UP.get(os.path.basename(shell), ()), "-c", script]
    else:
        env = command_environment(config, *ids)
    async with launch(argv, workdir, env, confinement, merge=True, **options) as process:
        yield process


def _with_definitions(shell: str, script: str, definitions: str) -> tuple[str, dict[str, str]]:
    """A script that defines the user's functions and aliases first, and the variables that carry them to it.

    Variables keep them off the disk and out of `ps`. An alias applies only to text that is parsed after it is
    defined, hence the second `eval`.
    """
    if os.path.basename(shell) == "bash":
        definitions = f"shopt -s expand_aliases extglob\n{definitions}\nshopt -u extglob"
    starts = range(0, len(definitions), _PIECE)
    pieces = {f"_APPSERVER_{start}": definitions[start : start + _PIECE] for start in starts}
    joined = "".join(f"${name}" for name in pieces)
    loader = f'eval "{joined}" 2>/dev/null; eval "unset {" ".join(pieces)} _APPSERVER_SCRIPT; $_APPSERVER_SCRIPT"'
    return loader, pieces | {"_APPSERVER_SCRIPT": script}
