"""The `appserver` command. Each subcommand is a module with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import importlib
import sys

from appserver import VERSION_LINE

# Only the chosen subcommand is imported.
COMMANDS = {
    "app-server": "serve the protocol on stdio or a socket",
    "run": "run one prompt and stream the answer",
    "demo": "watch a turn, a crash and a resume; needs no key",
    "threads": "list and search threads, or draw one as a tree",
    "export": "print a thread as Markdown, JSON or memories",
    "hooks": "list hooks, or trust them",
    "doctor": "check config, credentials, sandbox and stored threads",
    "login": "store an API key, or show whether one is stored",
    "logout": "remove the stored API key",
}
CONFIGURED = ("app-server", "run", "hooks", "doctor", "login")  # Those that read config.toml.


def main(argv: list[str] | None = None) -> int:
    """`args.overrides` holds every `KEY=VALUE` given, before or after the subcommand."""
    words = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="appserver", description="A drop-in for `codex app-server`.")
    parser.add_argument("-V", "--version", action="version", version=VERSION_LINE)
    _add_overrides(parser, "before")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    chosen = [word for word in words[:1] if word in COMMANDS]  # Each parser costs start-up time.
    for name in chosen or COMMANDS:
        command = commands.add_parser(name, help=COMMANDS[name], description=COMMANDS[name])
        if name in words:
            module = importlib.import_module(f"appserver.cli.{name.replace('-', '_')}")
            if name in CONFIGURED:
                _add_overrides(command, "after")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(words)
    args.overrides = args.before + getattr(args, "after", [])
    return _run(args)


def _add_overrides(parser: argparse.ArgumentParser, dest: str) -> None:
    for names, metavar, template, summary in (
        (["-c", "--config"], "KEY=VALUE", "{}", "override a key of config.toml"),
        (["--enable"], "FEATURE", "features.{}=true", "turn a feature on"),
        (["--disable"], "FEATURE", "features.{}=false", "turn a feature off"),
    ):
        parser.add_argument(
            *names, dest=dest, action="append", default=[], type=template.format, metavar=metavar, help=summary
        )


def _run(args: argparse.Namespace) -> int:
    from appserver.protocol.errors import RpcError
    from appserver.support.text import printable

    try:
        return int(args.run(args))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (RpcError, OSError) as error:
        print(f"appserver: {printable(str(error))}", file=sys.stderr)
        return 1
