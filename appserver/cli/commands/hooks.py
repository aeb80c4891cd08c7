"""`appserver hooks`: list the hooks that apply in this folder, or trust them."""

import argparse
import sys

from appserver.cli.startup import config_source
from appserver.cli.terminal.screen import say, say_json
from appserver.config.edits import edit_config
from appserver.config.layers import ConfigSource
from appserver.hooks.declarations import Hook
from appserver.hooks.discovery import Declared
from appserver.protocol.config import ConfigEdit
from appserver.support.jsons import to_text
from appserver.support.text import printable


def add_hooks_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=["trust"], help="show each hook that is not trusted, and ask")
    parser.add_argument("--cwd", metavar="DIR", help="the project to look in (default: this folder)")
    parser.add_argument("--json", action="store_true", help="list as JSON")


def hooks_command(args: argparse.Namespace) -> int:
    source = config_source(args)
    config = source.load(args.cwd)
    declared = Declared(config)
    for warning in (*config.warnings, *declared.warnings):
        print(f"warning: {printable(warning)}", file=sys.stderr)
    if args.action == "trust":
        return _trust(source, [hook for hook in declared.hooks if hook.trust in ("untrusted", "modified")])
    if args.json:
        say_json(declared.to_wire())
    else:
        say("\n\n".join(map(_describe, declared.hooks)) or "No hooks are declared.")
    return 0


def _trust(source: ConfigSource, hooks: list[Hook]) -> int:
    for hook in hooks:
        say(_describe(hook))
        print("It will run outside the sandbox, with your rights. Trust it? [y/N] ", end="", flush=True)
        agreed = sys.stdin.readline().strip().lower() in ("y", "yes")
        if agreed:
            state = {hook.key: {"trusted_hash": hook.hash}}
            edit_config(
                source, [ConfigEdit.parse({"keyPath": "hooks.state", "value": state, "mergeStrategy": "upsert"})]
            )
        say("Trusted.\n" if agreed else "Not trusted.\n")
    if not hooks:
        say("No hook is waiting to be trusted.")
    return 0


def _describe(hook: Hook) -> str:
    handler = hook.handler
    does = (
        handler.command
        if handler.type == "command"
        else f"MCP tool {handler.server}.{handler.tool} {to_text(handler.input)}"
    )
    state = hook.trust + ("" if hook.enabled else ", disabled") + (", async" if hook.background else "")
    matcher = f" on {hook.matcher}" if hook.matcher else ""
    # Every line of the command is marked, so that none can pass for a line of ours.
    return f"{hook.event}{matcher} ({state})\n  from {hook.path} ({hook.source})\n  | " + does.replace("\n", "\n  | ")
