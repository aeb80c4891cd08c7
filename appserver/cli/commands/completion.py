"""`appserver completion`: a shell's completion script, generated from the parser."""

import argparse

from appserver.cli.parser import COMMANDS, build


def add_completion_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", nargs="?", choices=["bash", "zsh", "fish"], default="bash", help="default: bash")


def completion_command(args: argparse.Namespace) -> int:
    import shtab

    parser = build(COMMANDS, filled=COMMANDS)
    _complete_paths(parser, {"FILE": shtab.FILE, "PATH": shtab.FILE, "DIR": shtab.DIRECTORY})
    print(shtab.complete(parser, args.shell))
    return 0


def _complete_paths(parser: argparse.ArgumentParser, by_metavar: dict[str, object]) -> None:
    """Mark each argument that names a file or a folder, so that no subcommand has to import shtab."""
    for action in parser._actions:
        if action.metavar in by_metavar:
            vars(action)["complete"] = by_metavar[str(action.metavar)]
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                _complete_paths(command, by_metavar)
