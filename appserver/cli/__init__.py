"""The `appserver` command. Each subcommand is a module with `add_arguments(parser)` and `run(args) -> int`."""

import sys

from appserver.cli.parser import parse
from appserver.cli.startup import delay_collection


def main(argv: list[str] | None = None) -> int:
    delay_collection()
    args = parse(sys.argv[1:] if argv is None else argv)

    from appserver.config.home import load_env_file
    from appserver.protocol.errors import RpcError
    from appserver.support.text import printable

    try:
        load_env_file()
        return int(args.run(args))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (RpcError, OSError) as error:
        print(f"appserver: {printable(str(error))}", file=sys.stderr)
        return 1
