"""Starting a script in a shell that sees what the user's terminal sees."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Container
from typing import Any

from appserver.config.layers import Config
from appserver.config.secrets import secret_values
from appserver.environment.environment import Confinement, Environment, Process, ShellSnapshot
from appserver.tools.call import Configured, Publisher
from appserver.tools.shell.command_env import command_environment, inherited, inheriting, start_up_environment

# Even with `-c`, zsh reads .zshenv, and bash reads .bashrc under ssh. Either could undo the environment policy.
_NO_START_UP = {"bash": ["--norc"], "zsh": ["-f"]}
_SET_OPTION = {"bash": "-O", "zsh": "-o"}
_PIECE = 30_000  # Characters. Linux takes no variable over 128 KiB.


def shell_argv(config: Config, shell: str, script: str, login: bool = True) -> list[str]:
    """The command as clients see it and rules judge it, whether or not a snapshot stands in for the login."""
    return [shell, "-lc" if login and config.values.allow_login_shell else "-c", script]


@contextlib.asynccontextmanager
async def launch_script(
    turn: Configured,
    environment: Environment,
    argv: list[str],
    workdir: str,
    *,
    publisher: Publisher,
    session_id: str,
    call_id: str,
    confinement: Confinement | None = None,
    **options: Any,
) -> AsyncIterator[Process]:
    """`argv` comes from `shell_argv`. Its stdout and stderr are merged."""
    variables = await environment.variables()
    config = turn.config if variables is None else inheriting(turn.config, variables)
    if variables:
        turn.provider.hide(secret_values(list(variables.items())))
    shell, option, script = argv
    ids = (publisher.ids["threadId"], session_id, call_id)
    snapshot = None
    if option == "-lc" and config.values.feature("shell_snapshot"):
        snapshot = await environment.shell_snapshot(shell, start_up_environment(config), confinement, publisher.warn)
    if snapshot:
        unexported = {name: value for name, (value, _) in snapshot.unexported.items()}
        turn.provider.hide(secret_values([*snapshot.variables.items(), *unexported.items()]))
        env = command_environment(config, *ids, snapshot.variables)
        name = os.path.basename(shell)
        if definitions := _needed_by(script, snapshot, inherited(config, unexported).keys() - env.keys()):
            if name == "bash":  # A function may have been defined while extended patterns were on.
                restore = "" if "extglob" in snapshot.options else "shopt -u extglob"
                definitions = f"shopt -s expand_aliases extglob\n{definitions}\n{restore}"
            script, carried = _with_definitions(script, definitions)
            env |= carried
        switches = [word for option in snapshot.options for word in (_SET_OPTION[name], option)]
        argv = [shell, *_NO_START_UP.get(name, ()), *switches, "-c", script]
    else:
        env = command_environment(config, *ids)
    async with environment.start(argv, workdir, env, confinement, merge=True, **options) as process:
        yield process


def _needed_by(script: str, snapshot: ShellSnapshot, allowed: Container[str]) -> str:
    """The definitions that the script names, and those that they name. Most scripts need none."""
    variables = {name: declaration for name, (_, declaration) in snapshot.unexported.items() if name in allowed}
    # A script needs only the variables that it reads and never sets. A function may name one in any way.
    read = variables.keys() & re.findall(r"\$\{?[#!]?(\w+)", script)
    needed_variables = read - set(re.findall(r"(\w+)(?:=| in )", script))
    needed: set[str] = set()
    unread = [script, *(variables[name] for name in needed_variables)]
    while unread:
        text = unread.pop()
        names = snapshot.definitions.keys() & re.findall(r"[\w.:+-]+", text)
        if stems := tuple(re.findall(r"(?<![\w-])[\w-]{3,}[_-](?=\$)", text)):  # As in "__tool_$action".
            names |= {name for name in snapshot.definitions if name.startswith(stems)}
        named = set() if text is script else variables.keys() & re.findall(r"\w+", text)
        unread += [snapshot.definitions[name] for name in names - needed]
        unread += [variables[name] for name in named - needed_variables]
        needed |= names
        needed_variables |= named
    sources = [source for name, source in variables.items() if name in needed_variables]
    return "".join(sources + [source for name, source in snapshot.definitions.items() if name in needed])


def _with_definitions(script: str, definitions: str) -> tuple[str, dict[str, str]]:
    """A script that defines the user's variables, functions and aliases first, and the variables that carry them to it.

    Variables keep them off the disk and out of `ps`. An alias applies only to text that is parsed after it is
    defined, hence the second `eval`.
    """
    starts = range(0, len(definitions), _PIECE)
    pieces = {f"_APPSERVER_{start}": definitions[start : start + _PIECE] for start in starts}
    joined = "".join(f"${name}" for name in pieces)
    loader = f'eval "{joined}" 2>/dev/null; eval "unset {" ".join(pieces)} _APPSERVER_SCRIPT; $_APPSERVER_SCRIPT"'
    return loader, pieces | {"_APPSERVER_SCRIPT": script}
