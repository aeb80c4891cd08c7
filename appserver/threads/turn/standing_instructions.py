"""The standing instructions in a context. Each is told once, and again when it changes or a compaction drops it."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from appserver.config.agents_md import home_instructions, subfolder_instructions, subfolders
from appserver.config.permissions import tmpdir
from appserver.config.protected_paths import PROTECTED
from appserver.config.skill_prompts import skill_listing
from appserver.config.thread_settings import Settings
from appserver.environment.path_access import read_check
from appserver.protocol.items import ThreadItem
from appserver.protocol.responses_api import message
from appserver.rollout.format.records import Record, response_item
from appserver.support.jsons import Json
from appserver.support.tasks import in_worker
from appserver.support.text import fingerprint
from appserver.threads.state.goals import GOAL
from appserver.threads.turn.turn import Turn
from appserver.tools.call import may_ask
from appserver.tools.names_in_prompts import ASKING, ESCALATING

PLAN_MODE = f"""\
You are in Plan mode until told otherwise. Read and explore, but change nothing, even if asked to: plan the change. \
Settle what you can by looking, and put real choices to the user with {ASKING}. When the plan leaves \
nothing to decide, write it in Markdown between a line `<proposed_plan>` and a line `</proposed_plan>`."""
DEFAULT_MODE = "You are in Default mode, and earlier mode instructions no longer hold. Do the work that is asked for."


def news(turn: Turn) -> list[Record]:
    """Whatever the model has not been told yet."""
    messages, told = briefing(turn, turn.context.fold.context.briefing)
    return [*map(response_item, messages), Record("appserver_briefing", told)] if told else []


def briefing(turn: Turn, told: dict[str, str] | None = None) -> tuple[list[Json], dict[str, str]]:
    """Messages and their fingerprints. Without `told`, they are for a context that starts afresh."""
    parts: dict[str, list[str]] = {"developer": [], "user": []}
    fingerprints = {}
    for key, role, text in _sections(turn, told):
        if text and (told or {}).get(key) != fingerprint(text):
            parts[role].append(text)
            fingerprints[key] = fingerprint(text)
    return [message(role, *texts) for role, texts in parts.items() if texts], fingerprints


async def brief_on_subfolders(turn: Turn, items: list[ThreadItem]) -> None:
    """Tell the model the instructions that it lacks for the folders in which these items read or edited a file."""
    config, settings = turn.config, turn.settings
    remote, project = turn.state.remote_for(settings), turn.state.remote_project(settings)
    paths = (path for item in items for path in _files_of(item))
    if not (folders := subfolders(project.folders if project else config.folders, paths)):
        return
    if remote and project:
        from appserver.environment.remote.project import read_instructions

        files = await read_instructions(remote, config, project._replace(warnings=[]), folders, settings.permissions)
    else:
        files = await in_worker(
            lambda: subfolder_instructions(config, folders, read_check(settings.permissions, settings.cwd))
        )
    known = turn.context.fold.context.briefing
    if new := {path: text for path, text in files.items() if known.get(str(path)) != fingerprint(text)}:
        told = {str(path): fingerprint(text) for path, text in new.items()}
        texts = map(_tagged, new, new.values())
        turn.context.append(response_item(message("user", *texts)), Record("appserver_briefing", told))


def _files_of(item: ThreadItem) -> list[str]:
    if item["type"] == "commandExecution" and item["status"] == "completed":
        return [os.path.normpath(str(action["path"])) for action in item["commandActions"] if action["type"] == "read"]
    if item["type"] == "fileChange" and item["status"] == "completed":
        return [str(change["kind"].get("move_path") or change["path"]) for change in item["changes"]]
    return []


def _tagged(path: Path, text: str) -> str:
    return f'<agents_md path="{path}">\n{text.strip()}\n</agents_md>'


def _sections(turn: Turn, told: dict[str, str] | None) -> Iterator[tuple[str, str, str | None]]:
    """Each one's key, role and text."""
    state = turn.state
    settings = turn.settings
    values = turn.config.values
    fold, known = state.rollout.fold, told or {}
    yield "opening", "developer", fold.opening_instructions
    yield "later", "developer", fold.later_instructions
    if skills := state.skills_for(settings):
        listing = skill_listing(turn.config, skills, turn.provider.abilities(settings.model).window)
        if listing.warning:
            state.warn_once(listing.warning)
        yield "skills", "developer", listing.text
    if values.include_permissions_instructions and settings.has_environment:
        yield "permissions", "developer", f"<permissions>\n{_sandbox(settings)} {_approvals(settings)}\n</permissions>"
    usual = PLAN_MODE if settings.mode == "plan" else DEFAULT_MODE if "mode" in known else None
    if mode := settings.mode_instructions or usual:
        yield "mode", "developer", f"<collaboration_mode>{mode}</collaboration_mode>"
    if settings.personality in ("friendly", "pragmatic"):
        yield "personality", "developer", f"<personality>Keep a {settings.personality} tone.</personality>"
    where = f"project on {settings.remote}" if settings.remote else "project"
    project = {} if where in known else state.instructions_for(settings)
    for key, files in (("home", home_instructions(turn.config)), (where, project)):
        yield key, "user", "\n\n".join(map(_tagged, files, files.values()))
    if told is None and turn.goals.goes_on and (goal := turn.goals.current):
        yield "goal", "user", GOAL.format(objective=goal["objective"])
    if values.include_environment_context:
        yield "environment", "user", _environment(settings, state.environment_for(settings).shell)


def _environment(settings: Settings, shell: str) -> str:
    facts = {
        **({"cwd": settings.cwd, "shell": os.path.basename(shell)} if settings.has_environment else {}),
        "current_date": time.strftime("%Y-%m-%d"),
        "timezone": time.strftime("%Z"),
    }
    lines = "".join(f"  <{name}>{value}</{name}>\n" for name, value in facts.items())
    return f"<environment_context>\n{lines}</environment_context>"


def _sandbox(settings: Settings) -> str:
    permissions = settings.permissions
    if not permissions.sandboxed:
        return "Commands run with no sandbox."
    roots = permissions.writable_roots(settings.cwd)
    if settings.remote:  # The server's folder for temporary files is not there.
        roots = [root for root in roots if root in (settings.cwd, "/tmp") or root not in tmpdir()]
    protected = f"{', '.join(PROTECTED)} there are read-only, and empty if absent"
    writing = f"only under {', '.join(roots)} ({protected})" if roots else "nowhere but $TMPDIR"
    network = "network" if permissions.network else "no network"
    if not permissions.network and sys.platform == "linux" and not settings.remote:
        network += " but a private localhost"
    return f"Commands run in a sandbox: they read all but credentials, write {writing}, and have {network}."


def _approvals(settings: Settings) -> str:
    if not may_ask(settings, "sandbox_approval"):
        return f"Approvals are off: `{ESCALATING}` and `rm -f` are refused."
    if settings.approval_policy == "untrusted":
        return "The user is asked before every command and edit."
    return f"For more, ask the user with `{ESCALATING}` and a justification."
