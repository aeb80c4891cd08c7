"""`appserver acp`. `initialize` is answered before the event loop and the core are imported."""

import argparse
import os
import signal

from appserver.cli.startup import start_serving, with_key_variable
from appserver.fronts.acp.greeting import greet
from appserver.rpc.early_stdio import take_stdio


def add_acp_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--login", action="store_true", help="do what `appserver login` does, for editors to run")


def acp_command(args: argparse.Namespace) -> int:
    if args.login:
        from appserver.cli.commands import login

        return login.login_command(argparse.Namespace(**vars(args), action=None))
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # Until the agent takes it over, there is nothing to lose.
    handover, abilities = greet(take_stdio())
    source = with_key_variable(start_serving(args))

    import anyio

    from appserver.fronts.acp.serving import serve

    anyio.run(serve, source, handover, abilities)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Editors close stdin and signal at once, and all is stored by now.
    return 0
