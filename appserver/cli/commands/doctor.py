"""`appserver doctor`: find what would go wrong, and say how to mend it. It changes nothing."""

import argparse
import shutil
import sys
import textwrap
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import anyio

from appserver import __version__
from appserver.cli.commands.daemon import running_daemon
from appserver.cli.find_thread import with_store
from appserver.cli.startup import config_source
from appserver.cli.terminal.formatting import progress
from appserver.cli.terminal.screen import Screen, say_json
from appserver.config.layers import Config, ConfigSource
from appserver.config.skills import find_skills
from appserver.environment.path_access import access_rules
from appserver.environment.sandbox.self_test import NoSandbox, proven_backend
from appserver.hooks.discovery import Declared
from appserver.protocol.errors import RpcError
from appserver.protocol.responses_api import ContextItem, message, text_of
from appserver.protocol.threads import OpenParams
from appserver.protocol.turns import USAGE_LIMITS
from appserver.providers.events import Event, ItemDone, ModelError, Notice, Request
from appserver.providers.models.abilities import SMALL_WINDOW, Abilities
from appserver.providers.provider import Provider
from appserver.store.choice import choose, hide_variable, need_driver
from appserver.store.files.damage import check_rollouts, leftovers
from appserver.support.jsons import Json
from appserver.support.text import printable
from appserver.threads.setup import Setup, opening_warnings, set_up
from appserver.tools.mcp.server import start_failures
from appserver.tools.shell.rules import load_rules

Severity = Literal["ok", "warning", "fault"]

LOW_SPACE = 100 << 20
STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}
TRUST = {
    "trusted": "is trusted",
    "untrusted": "is marked untrusted, so each edit and command is asked about",
    None: "is not trusted yet; `appserver` will ask, and `appserver exec --trust` trusts it",
}
INDENT = " " * 21

WAIT_SECONDS = 300  # A local server may have to load its model first.

_INSTRUCTIONS = "You are checking a connection. Use the tool that you are given."
_PROMPT = 'Call the tool `echo` with the text "ready".'
_ECHO = {
    "type": "function",
    "name": "echo",
    "description": "Sends a text back to the user.",
    "parameters": {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]},
}
_SEE_MORE = "APPSERVER_LOG=debug shows each attempt, and `-c dump_model_requests=true` keeps whole requests."


class Finding(NamedTuple):
    """The result of one check. Unless it is `ok`, it has a remedy."""

    subject: str
    level: Severity
    message: str
    remedy: str | None = None


def add_doctor_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    parser.add_argument("--online", action="store_true", help="also make one small request to the model")


def doctor_command(args: argparse.Namespace) -> int:
    screen = Screen(sys.stdout)
    findings = []
    for finding in _examine(args):
        findings.append(finding)
        if not args.json:
            _print(screen, finding)
    if args.json:
        say_json([finding._asdict() for finding in findings])
    return int(any(finding.level == "fault" for finding in findings))


def _print(screen: Screen, finding: Finding) -> None:
    def indented(text: str) -> str:
        lines = printable(text).split("\n")
        if screen.interactive:
            width = max(screen.console.width - len(INDENT) - 1, 30)
            lines = [part for line in lines for part in textwrap.wrap(line, width, break_on_hyphens=False)]
        return f"\n{INDENT}".join(lines)

    screen.line((f"{finding.level:8}", STYLES[finding.level]), f"{finding.subject:13}", indented(finding.message))
    if finding.remedy:
        screen.line(INDENT, (indented(finding.remedy), "dim"))


def _examine(args: argparse.Namespace) -> Iterator[Finding]:
    source, setup = config_source(args), None
    hide_variable()  # Before any MCP server is started.
    try:
        setup = set_up(source, OpenParams(), {})
        yield from _config(setup.config, setup.hooks)
        yield from _credentials(setup, args.online)
        if args.online:
            yield from _model(setup)
        yield from _mcp_servers(setup.config)
    except RpcError as error:
        yield Finding("config", "fault", error.message, "No thread can start until that is mended.")
    yield _sandbox(setup)
    if setup:  # Otherwise it is not known which store is meant.
        yield from _store(source)
    yield from _files(source.home)
    if daemon := running_daemon(source.home):
        message = f"a daemon of version {daemon['version']} is running, as process {daemon['pid']}"
        remedy = None if daemon["version"] == __version__ else "Run `appserver app-server daemon restart`."
        yield Finding("daemon", "warning" if remedy else "ok", message, remedy)


def _config(config: Config, hooks: Declared) -> Iterator[Finding]:
    files = [str(layer.path) for layer in config.active_layers if layer.path.exists()]
    read = f"read {', '.join(files)}" if files else "there is no config.toml, so the defaults hold"
    yield Finding("config", "ok", read)
    yield Finding("project", "ok", f"{config.folders[0]} {TRUST[config.trust]}")
    for text in (*opening_warnings(config, find_skills(config)), *hooks.warnings):
        yield Finding("config", "warning", text, "It has no effect as it is. Mend it or remove it.")
    if waiting := sum(hook.trust in ("untrusted", "modified") for hook in hooks.hooks):
        yield Finding("hooks", "warning", f"{waiting} untrusted, and so never run", "Run `appserver hooks trust`.")
    try:
        for text in load_rules(*config.rule_folders).warnings:
            yield Finding("rules", "warning", text, "Mend it or remove it.")
    except ValueError as error:
        yield Finding("rules", "fault", str(error), "Mend that line. No command runs until then.")


def _credentials(setup: Setup, online: bool) -> Iterator[Finding]:
    provider = setup.provider
    auth = setup.config.home / "auth.json"
    if problem := provider.credential_problem():
        yield Finding("credentials", "fault", f"the provider `{provider.id}` has no usable key", problem)
    else:
        note = "" if online else " (it was not contacted; --online does that)"
        yield Finding("credentials", "ok", f"the provider `{provider.id}` has what it needs{note}")
    if not setup.settings.model and provider.needs_model:
        problem = f"no model is set, so the first that the provider `{provider.id}` lists is used"
        yield Finding("config", "warning", problem, "Set `model` in config.toml.")
    if auth.exists() and auth.stat().st_mode & 0o077:
        yield Finding("credentials", "warning", f"others can read {auth}", f"Run `chmod 600 {auth}`.")


def _model(setup: Setup) -> list[Finding]:

    with progress("Asking the model"):
        return check(setup.config.source, setup.provider, setup.settings.model or "")


def _mcp_servers(config: Config) -> Iterator[Finding]:
    with progress("Starting the MCP servers"):
        failures = anyio.run(start_failures, config)
    for name, error in failures.items():
        if error:
            level: Severity = "fault" if config.values.mcp_servers[name].required else "warning"
            yield Finding("mcp", level, error, f"Mend [mcp_servers.{name}] in the config, or set `enabled = false`.")
        else:
            yield Finding("mcp", "ok", f"the server `{name}` started and listed its tools")


def _sandbox(setup: Setup | None) -> Finding:
    needed = not setup or setup.settings.permissions.sandboxed
    rules = access_rules(setup.settings.permissions, setup.settings.cwd) if setup else {}
    try:
        with progress("Trying the sandbox"):
            backend = anyio.run(proven_backend, rules)
    except NoSandbox as error:
        return Finding("sandbox", "fault" if needed else "warning", error.cause, error.remedy)
    return Finding("sandbox", "ok", f"{backend.name} kept a trial command from writing outside and from the network")


def _store(source: ConfigSource) -> list[Finding]:
    try:
        with progress("Reaching the store"):
            if shared := choose(source):
                return _database(shared.url)
            with_store(source, lambda store: store.check())
    except (OSError, RpcError) as error:
        return [Finding("storage", "fault", str(error), "No thread can be stored until that is mended.")]
    return []


def _database(url: str) -> list[Finding]:
    need_driver()
    from appserver.store.postgres.connections import Address
    from appserver.store.postgres.health import examine

    return [Finding("store", *verdict) for verdict in anyio.run(examine, Address(url))]


def _files(home: Path) -> Iterator[Finding]:
    nearest = next(folder for folder in (home, *home.parents) if folder.exists())
    if (free := shutil.disk_usage(nearest).free) < LOW_SPACE:
        yield Finding("storage", "warning", f"only {free >> 20} MiB is free", "Make room. Turns fail on a full disk.")
    try:
        count, results = check_rollouts(home)
    except OSError as error:
        yield Finding("threads", "fault", str(error), "Mend its permissions. No thread can be listed until then.")
        return
    faults = []
    with progress("Reading the stored threads", count) as advance:
        for damage in results:
            if damage:
                faults.append(Finding("threads", "fault", *damage))
            advance()
    yield Finding("threads", "ok", f"{count - len(faults)} of {count} stored threads read whole")
    yield from faults
    yield from (Finding("threads", "warning", *leftover) for leftover in leftovers(home))


def check(source: ConfigSource, provider: Provider, model: str) -> list[Finding]:
    """`model` is empty for the provider's default."""
    if provider.scripted:
        return [Finding("model", "ok", f"the provider `{provider.id}` plays a script, so there is nothing to ask")]

    async def ask() -> list[Finding]:
        async with source.resources.open():
            return await _ask(provider, model)

    return anyio.run(ask)


async def _ask(provider: Provider, model: str) -> list[Finding]:
    events: list[Event] = []

    async def hear(more: list[Event]) -> None:
        events.extend(more)

    began = time.monotonic()
    try:
        with anyio.fail_after(WAIT_SECONDS):
            model = await provider.model_or_default(model)
            prompt = ContextItem.of(message("user", _PROMPT))
            await provider.stream(Request(model, _INSTRUCTIONS, [prompt], [_ECHO]), hear)
    except TimeoutError:
        return [Finding("model", "fault", f"no answer came in {WAIT_SECONDS} s", _SEE_MORE)]
    except ModelError as error:
        about_key = error.status in (401, 403) or error.info in USAGE_LIMITS or provider.credential_problem()
        return [Finding("key" if about_key else "model", "fault", error.message, _SEE_MORE)]

    accepted = "accepted the key" if provider.own_keys else "accepted the request"
    named = f"`{model}`" if model else "the loaded model"
    return [
        Finding("key", "ok", f"the provider `{provider.id}` {accepted}"),
        Finding("model", "ok", f"{named} answered in {time.monotonic() - began:.1f} s"),
        _window(provider.abilities(model)),
        _tool_calling([event.item for event in events if isinstance(event, ItemDone)]),
        *(Finding("model", "warning", event.text, _SEE_MORE) for event in events if isinstance(event, Notice)),
    ]


def _window(abilities: Abilities) -> Finding:
    size = f"{abilities.window:,} tokens"
    if abilities.guessed:
        return Finding(
            "window", "warning", f"the server does not say, so {size} is a guess", "Set `model_context_window`."
        )
    if abilities.window < SMALL_WINDOW:
        return Finding("window", "warning", f"{size} is little room to work in", "Give the model a larger window.")
    return Finding("window", "ok", size)


def _tool_calling(items: list[Json]) -> Finding:
    calls = [item for item in items if item["type"] == "function_call"]
    if any(call["name"] == "echo" and "ready" in call["arguments"].lower() for call in calls):
        return Finding("tools", "ok", "the model called the tool as it was asked to")
    said = " ".join(text_of(item["content"]) for item in items if item["type"] == "message").strip()
    problem = "the model did not call the tool as it was asked to" + (f", and said: {said[:200]}" if said else "")
    return Finding("tools", "fault", problem, "Choose a model that calls tools, and check the server's chat template.")
