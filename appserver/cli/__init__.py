"""The `appserver` command. A subcommand is two functions in `commands/`: `add_NAME_arguments` and `NAME_command`."""

import sys

from appserver.cli.run_in_daemon import run_in_daemon


def main() -> None:
    run_in_daemon(sys.argv[1:])

    from appserver.cli.startup import run_here

    run_here()
