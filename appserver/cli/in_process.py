"""Running a command line in this process."""

import argparse
import atexit
import os
import sys
from typing import NoReturn

from appserver.cli.parser import parse
from appserver.cli.startup import delay_collection


def run_here() -> NoReturn:
    delay_collection()
    # Another package's plugin would be shown every prompt and key, and the search for plugins slows the start.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    status = run_command(parse(sys.argv[1:]))
    # Python's own exit is slow, and waits for worker threads that cancelled requests have abandoned.
    atexit._run_exitfuncs()
    os._exit(status)


def run_command(args: argparse.Namespace) -> int:
    from appserver.config.home import find_home, with_env_file
    from appserver.protocol.errors import RpcError
    from appserver.support.text import printable

    try:
        try:
            os.environ.update(with_env_file(find_home(), os.environ))
            return int(args.run(args))
        finally:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (RpcError, OSError) as error:
        print(f"appserver: {printable(str(error))}", file=sys.stderr, flush=True)
        return 1
