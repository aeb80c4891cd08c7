"""`appserver doctor`: find what would go wrong, and say how to mend it. It changes nothing, and asks no network."""

import argparse
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import anyio

from appserver.cli.output import say, say_json
from appserver.config.home import find_home
from appserver.config.layers import Config, ConfigSource, parse_flags
from appserver.config.permissions import from_mode
from appserver.hooks.discovery import Declared
from appserver.protocol.errors import RpcError
from appserver.protocol.threads import OpenParams
from appserver.store.files.file_rollout import FileRollout
from appserver.store.files.layout import RolloutFile, current_files, find_files
from appserver.support.process import StreamName
from appserver.threads.setup import Setup, set_up
from appserver.tools.shell import sandbox
from appserver.tools.shell.rules import load_rules

LOW_SPACE = 100 << 20
SHOWN_LINES = 5


class Finding(NamedTuple):
    subject: str
    level: Literal["ok", "warning", "fault"]
    message: str
    remedy: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")


def run(args: argparse.Namespace) -> int:
    home, setup = find_home(), None
    try:
        setup = set_up(ConfigSource(home, parse_flags(args.overrides)), OpenParams(), {})
        findings = [*_config(setup.config, setup.hooks), *_credentials(setup)]
    except RpcError as error:
        findings = [Finding("config", "fault", error.message, "No thread can start until that is mended.")]
    findings += [_sandbox(needed=not setup or setup.settings.permissions.sandboxed), *_storage(home), *_threads(home)]
    if args.json:
        say_json([finding._asdict() for finding in findings])
    else:
        for subject, level, message, remedy in findings:
            say(f"{level:8}{subject:13}{message}" + (f"\n{'':21}{remedy}" if remedy else ""))
    return int(any(finding.level == "fault" for finding in findings))


def _config(config: Config, hooks: Declared) -> Iterator[Finding]:
    files = [str(layer.path) for layer in config.active_layers if layer.path.exists()]
    read = f"read {', '.join(files)}" if files else "there is no config.toml, so the defaults hold"
    yield Finding("config", "ok", read)
    for text in (*config.unknown_keys, *config.warnings, *hooks.warnings):
        yield Finding("config", "warning", text, "It has no effect as it is. Mend it or remove it.")
    if waiting := sum(hook.trust in ("untrusted", "modified") for hook in hooks.hooks):
        yield Finding("hooks", "warning", f"{waiting} untrusted, and so never run", "Run `appserver hooks trust`.")
    for name, server in config.values.mcp_servers.items():
        if server.enabled and not (server.url or shutil.which(server.command or "", path=server.env.get("PATH"))):
            problem = f"the command of the server `{name}` is not found"
            yield Finding(
                "mcp", "fault" if server.required else "warning", problem, "Install it, or give its full path."
            )
    try:
        load_rules(*config.layer_folders)
    except ValueError as error:
        yield Finding("rules", "fault", str(error), "Mend that line. No command runs until then.")


def _credentials(setup: Setup) -> Iterator[Finding]:
    provider = setup.provider
    auth = setup.config.home / "auth.json"
    if problem := provider.credential_problem():
        yield Finding("credentials", "fault", f"the provider `{provider.id}` has no usable key", problem)
    else:
        yield Finding("credentials", "ok", f"the provider `{provider.id}` has what it needs (it was not contacted)")
    if not setup.settings.model and provider.needs_model:
        problem = f"no model is set, so the first that the provider `{provider.id}` lists is used"
        yield Finding("config", "warning", problem, "Set `model` in config.toml.")
    if auth.exists() and auth.stat().st_mode & 0o077:
        yield Finding("credentials", "warning", f"others can read {auth}", f"Run `chmod 600 {auth}`.")


def _sandbox(needed: bool) -> Finding:
    said = bytearray()

    async def hear(_: StreamName, data: bytes) -> None:
        said.extend(data)

    async def attempt() -> int:
        async with sandbox.launch(["/bin/sh", "-c", ":"], "/", {}, (from_mode("read-only"), "/")) as process:
            return await process.run(hear)

    level: Literal["fault", "warning"] = "fault" if needed else "warning"
    if not sandbox.find_bwrap():
        return Finding("sandbox", level, "bubblewrap is not on PATH, so no command can be sandboxed", sandbox.REMEDY)
    try:
        if not anyio.run(attempt):
            return Finding("sandbox", "ok", "bubblewrap ran a sandboxed command")
    except OSError as error:
        said.extend(str(error).encode())
    remedy = "Let this user create user namespaces; a container or AppArmor may forbid it."
    return Finding("sandbox", level, f"bubblewrap fails: {said.decode(errors='replace').strip()}", remedy)


def _storage(home: Path) -> Iterator[Finding]:
    nearest = next(folder for folder in (home, *home.parents) if folder.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        yield Finding(
            "storage", "fault", f"{nearest} is not a folder that can be written", "Mend it, or set CODEX_HOME."
        )
    elif (free := shutil.disk_usage(nearest).free) < LOW_SPACE:
        yield Finding("storage", "warning", f"only {free >> 20} MiB is free", "Make room. Turns fail on a full disk.")


def _threads(home: Path) -> Iterator[Finding]:
    try:
        files = current_files(find_files(home)).values()
    except OSError as error:
        yield Finding("threads", "fault", str(error), "Mend its permissions. No thread can be listed until then.")
        return
    faults = list(filter(None, (_fault_in(home, file) for file in files)))
    yield Finding("threads", "ok", f"{len(files) - len(faults)} of {len(files)} stored threads read whole")
    yield from faults
    for path in sorted([*home.glob("sessions/*/*/*/*"), *home.glob("archived_sessions/*")]):
        if path.name.startswith(".") and path.suffix == ".tmp":
            yield Finding("threads", "warning", f"{path} is a copy that a crash cut short", "Remove it.")
        elif path.suffix.startswith(".displaced-"):
            problem = f"{path} was in the place of a rollout, and was set aside"
            yield Finding("threads", "warning", problem, "Take from it what you need, and remove it.")


def _fault_in(home: Path, file: RolloutFile) -> Finding | None:
    try:
        rollout = FileRollout(home, file, cached=False)
    except (OSError, RpcError) as error:
        return Finding(
            "threads", "fault", f"{file.path}: {error}", "Mend its permissions, or restore it from a backup."
        )
    if rollout.missing_base:
        problem = f"{file.path} goes on from rollout {rollout.missing_base}, which is missing"
        return Finding("threads", "fault", problem, "Restore that file. Until then its earlier turns are not shown.")
    if not (numbers := rollout.damaged_lines()):
        return None
    lines = ("lines " if numbers[1:] else "line ") + ", ".join(map(str, numbers[:SHOWN_LINES]))
    if rest := numbers[SHOWN_LINES:]:
        lines += f" and {len(rest)} more"
    remedy = "The rest still opens. Restore the file from a backup, or fork the thread, which leaves torn lines behind."
    return Finding("threads", "fault", f"{file.path} is damaged at {lines}", remedy)
