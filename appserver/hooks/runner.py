"""A thread's hooks: which of them run at an event, and what they decide together."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from appserver.environment.environment import StreamName
from appserver.environment.local import LocalEnvironment
from appserver.environment.path_access import hook_outputs
from appserver.hooks.discovery import Declared
from appserver.hooks.events import CONTEXT_LIMIT, EVENTS
from appserver.protocol.errors import RpcError
from appserver.protocol.items import HookPromptFragment
from appserver.protocol.responses_api import text_of
from appserver.support.clock import now_ms
from appserver.support.jsons import Json, dumps, to_text
from appserver.support.private_files import make_folder, private
from appserver.support.tasks import gather, in_worker, task_group
from appserver.support.text import BYTES_PER_TOKEN, fingerprint, snake, tokens, truncated

if TYPE_CHECKING:  # Most threads have no hooks, and never load the models that describe them.
    from appserver.hooks.declarations import Hook
    from appserver.hooks.outcome import HookOutcome
    from appserver.protocol.hooks import HookRun

BACKGROUND_AT_ONCE = 8

MAX_OUTPUT = 16 << 20
_PLACEHOLDER = r"\$\{([^{}]*)\}"

McpCaller = Callable[[str, str, Json], Awaitable[Json]]

FOLDER = "hook_outputs"


@dataclass
class Verdict:
    """What all the hooks of one event decided together."""

    context: list[str] = field(default_factory=list)
    reasons: list[HookPromptFragment] = field(default_factory=list)  # For blocking or stopping, in declared order.
    blocked: bool = False
    stopped: bool = False
    allowed: bool = False
    updated_input: Json | None = None


class Hooks:
    """Runs one thread's hooks, reports each run to its clients, and keeps the results of background runs."""

    def __init__(
        self,
        declared: Declared,
        thread_id: str,
        tasks: TaskGroup,
        notify: Callable[[str, Json], None],
        call_mcp: McpCaller,
        redact: Callable[[str], str],
        ephemeral: bool,
    ) -> None:
        """Background runs belong to `tasks`, and so end with the thread."""
        self.declared = declared
        self._thread_id = thread_id
        self._tasks = tasks
        self._notify = notify
        self._call_mcp = call_mcp
        self._redact = redact
        self._to_clear = ephemeral  # Nobody will delete such a thread, so its spills go when it ends.
        self._slots = anyio.Semaphore(BACKGROUND_AT_ONCE)
        self._finished: list[HookOutcome] = []

    def any_for(self, event: str) -> bool:
        return event in self.declared.runnable or event in self.declared.blocked

    def awaited_at(self, event: str) -> bool:
        hooks = self.declared.runnable.get(event, ())
        return event in self.declared.blocked or any(not hook.background for hook in hooks)

    @property
    def may_precede_prompt(self) -> bool:
        return bool(self._finished) or any(map(self.awaited_at, ("SessionStart", "SubagentStart", "UserPromptSubmit")))

    def take_finished(self) -> list[HookOutcome]:
        """The background runs that have ended since the last call. Only their context and warnings count."""
        finished, self._finished = self._finished, []
        return finished

    async def fire(self, event: str, payload: Json, call_id: str | None = None) -> Verdict:
        if reason := await self._lost_guard(event):
            self._notify("warning", {"message": reason})
            return Verdict(reasons=[{"text": reason, "hookRunId": ""}], blocked=True)
        turn_id, verdict = payload["turn_id"], Verdict()
        payload = {k: v for k, v in payload.items() if k not in EVENTS[event].omits} | {"hook_event_name": event}
        aliases = payload.pop("tool_aliases", ())
        runs = []
        for hook in self.declared.runnable.get(event, ()):
            if hook.matches(payload, aliases) and hook.background:
                self._tasks.start_soon(self._run_in_background, hook, payload)
            elif hook.matches(payload, aliases):
                runs.append((hook, _begin(hook, call_id)))
                self._notify("hook/started", {"turnId": turn_id, "run": runs[-1][1]})

        async def perform(entry: tuple[Hook, HookRun]) -> HookOutcome:
            (hook, run), began = entry, now_ms()
            outcome = await self._execute(hook, payload)
            if outcome.status == "failed" and hook.handler.on_failure == "block":
                outcome = outcome.blocking(event)
            run["status"] = outcome.status
            run["entries"] = outcome.entries
            run["completedAt"] = now_ms() // 1000
            run["durationMs"] = now_ms() - began
            if outcome.updated_input is not None:
                verdict.updated_input = outcome.updated_input  # The last to finish wins.
            return outcome

        try:
            outcomes = await gather(perform, runs)
        finally:
            for _, run in runs:
                if run["status"] == "running":
                    run["status"] = "failed"
                    run["entries"] = [{"kind": "error", "text": "hook was interrupted"}]
                self._notify("hook/completed", {"turnId": turn_id, "run": run})
        for (hook, run), outcome in zip(runs, outcomes, strict=True):
            await self._count(verdict, hook, run["id"], outcome)
        return verdict

    async def _lost_guard(self, event: str) -> str | None:
        """Why nothing may get past this event. The files are read again first, as the user may have mended them."""
        if event in (declared := self.declared).blocked:
            fresh = await in_worker(declared.read_again)
            if self.declared is declared:
                self.declared = fresh
        return self.declared.blocked.get(event)

    async def _run_in_background(self, hook: Hook, payload: Json) -> None:
        async with self._slots:
            outcome = await self._execute(hook, payload)
        if outcome.context or outcome.warning:
            outcome.context = outcome.context and await self._fit(outcome.context, hook.context_limit)
            self._finished.append(outcome)

    async def _execute(self, hook: Hook, payload: Json) -> HookOutcome:
        outcome = await execute(hook, payload, self._call_mcp, self.declared.config.caller.for_its_programs)
        for name in ("reason", "feedback", "warning", "context"):  # A hook has all of the server's variables.
            if text := getattr(outcome, name):
                setattr(outcome, name, await in_worker(self._redact, text))
        return outcome

    async def _count(self, verdict: Verdict, hook: Hook, run_id: str, outcome: HookOutcome) -> None:
        verdict.blocked |= outcome.status == "blocked"
        verdict.stopped |= outcome.status == "stopped" or (verdict.blocked and not EVENTS[hook.event].blocks)
        verdict.allowed |= outcome.allowed
        if outcome.context:
            verdict.context.append(await self._fit(outcome.context, hook.context_limit))
        if outcome.reason and outcome.status != "failed":
            spilled = hook.event in ("Stop", "SubagentStop", "PostToolUse")
            text = await self._fit(outcome.feedback or outcome.reason, None if spilled else 0)
            verdict.reasons.append({"text": text, "hookRunId": run_id})

    async def _fit(self, text: str, limit: int | None) -> str:
        """`limit` is in tokens, and 0 means none."""
        limit = CONTEXT_LIMIT if limit is None else limit
        if not limit or tokens(len(text.encode())) <= limit:
            return text

        if self._to_clear:
            self._to_clear = False
            self._tasks.start_soon(self._clear_at_end)
        # It is not abandoned on an interrupt, so that no file appears after the thread has been deleted.
        return await anyio.to_thread.run_sync(spill, text, limit, self.declared.config.home, self._thread_id)

    async def _clear_at_end(self) -> None:

        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(remove_spills, self.declared.config.home, self._thread_id)


def _begin(hook: Hook, call_id: str | None) -> HookRun:
    listed = hook.to_wire()
    return {
        "id": f"{snake(hook.event).replace('_', '-')}:{hook.order}:{hook.path}" + (f":{call_id}" if call_id else ""),
        "eventName": listed["eventName"],
        "handlerType": listed["handlerType"],
        "executionMode": "sync",
        "scope": "thread" if EVENTS[hook.event].of_thread else "turn",
        "source": hook.source,
        "sourcePath": listed["sourcePath"],
        "displayOrder": hook.order,
        "status": "running",
        "statusMessage": listed["statusMessage"],
        "startedAt": now_ms() // 1000,
        "completedAt": None,
        "durationMs": None,
        "entries": [],
    }


async def execute(hook: Hook, payload: Json, call_mcp: McpCaller, variables: dict[str, str]) -> HookOutcome:
    """Whatever goes wrong is the outcome of this run, and of nothing else."""
    from appserver.hooks.outcome import HookOutcome, read_outcome

    try:
        with anyio.fail_after(hook.timeout):
            if hook.handler.type == "command":
                return read_outcome(hook.event, *await _run_command(hook.handler.command, payload, variables))
            result = await call_mcp(hook.handler.server, hook.handler.tool, _filled(hook.handler.input, payload))
            text = text_of(result["content"])
            return read_outcome(hook.event, *((1, "", text) if result.get("isError") else (0, text, "")))
    except TimeoutError:
        return HookOutcome("failed", f"hook timed out after {hook.timeout} s")
    except (OSError, RpcError) as error:
        return HookOutcome("failed", f"hook failed: {error}")


async def _run_command(command: str, payload: Json, variables: dict[str, str]) -> tuple[int, str, str]:
    output = {"stdout": bytearray(), "stderr": bytearray()}

    async def collect(name: StreamName, data: bytes) -> None:
        output[name] += data
        if len(output[name]) > MAX_OUTPUT:
            process.signal(signal.SIGKILL)

    async def feed() -> None:
        with contextlib.suppress(BrokenPipeError):  # A hook need not read its input.
            await process.write(dumps(payload))
        process.close_stdin()

    local = LocalEnvironment()
    starting = local.start(
        [local.shell, "-c", command], payload.get("server_cwd") or payload["cwd"], variables, stdin=True
    )
    async with starting as process, task_group() as tasks:
        tasks.start_soon(feed)
        code = await process.run(collect)
        process.disown()  # What a hook that ended by itself left running is its own affair.
        tasks.cancel_scope.cancel()
    if max(map(len, output.values())) > MAX_OUTPUT:
        raise OSError(f"it printed over {MAX_OUTPUT >> 20} MiB")
    return code, output["stdout"].decode("utf-8-sig", "replace"), output["stderr"].decode("utf-8-sig", "replace")


def _filled(template: Any, payload: Json) -> Any:
    """`${a.b}` is that member of the payload. Alone in a string, it keeps its type."""

    def member(path: str) -> Any:
        value: Any = payload
        for step in path.split("."):
            if not isinstance(value, dict) or step not in value:
                raise RpcError(f"the payload has no `{path}`")
            value = value[step]
        return value

    if isinstance(template, dict):
        return {key: _filled(value, payload) for key, value in template.items()}
    if isinstance(template, list):
        return [_filled(value, payload) for value in template]
    if not isinstance(template, str):
        return template
    if lone := re.fullmatch(_PLACEHOLDER, template):
        return member(lone[1])
    return re.sub(_PLACEHOLDER, lambda m: v if isinstance(v := member(m[1]), str) else to_text(v), template)


def spill(text: str, limit: int, home: Path, thread_id: str) -> str:
    """It blocks. `limit` is in tokens."""
    folder = Path(hook_outputs(), thread_id)
    path = folder / f"{uuid.uuid4()}.txt"
    try:
        make_folder(folder, sync=False)
        if folder.lstat().st_uid != os.getuid():  # Others can write in a temporary folder.
            raise PermissionError(folder)
        make_folder(links := _links(home, thread_id), sync=False)
        with contextlib.suppress(FileExistsError):
            (links / fingerprint(ascii(folder))).symlink_to(folder)
        with open(path, "xb", opener=private) as file:
            file.write(text.encode())
        footer = f"\n\nFull hook output saved to: {path}"
    except OSError:
        footer = ""
    return truncated(text, BYTES_PER_TOKEN * max(0, limit - tokens(len(footer.encode())))) + footer


def remove_spills(home: Path, thread_id: str) -> None:
    links = _links(home, thread_id)
    for folder in (Path(hook_outputs(), thread_id), *map(Path.readlink, links.glob("*"))):
        if folder.parts[-2:] == (FOLDER, thread_id):
            shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(links, ignore_errors=True)


def _links(home: Path, thread_id: str) -> Path:
    """A link here leads to each folder that the thread has spilt into. Whoever deletes it may have another TMPDIR."""
    return home / "appserver" / FOLDER / thread_id
