"""Carrying out an `exec_command`: judge it, ask if need be, run it, and perhaps run it again outside the sandbox."""

import contextlib
import dataclasses
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable
from functools import partial
from typing import Any, Literal, Protocol

from appserver.config.permissions import Permissions, lifted
from appserver.environment.environment import Environment, Process
from appserver.environment.sandbox.denials import failure_advice, looks_denied
from appserver.protocol.items import CommandExecution
from appserver.support.clock import now_ms
from appserver.support.jsons import Json
from appserver.tools.call import ApprovalRequest, Plan, Refused, Report, ToolCall, ToolError, Writes, may_ask
from appserver.tools.host import Host
from appserver.tools.names_in_prompts import ESCALATING
from appserver.tools.output_truncation import output_budget
from appserver.tools.shell.approval_policy import Ruling, judge, offers_rerun, proposed_rule
from appserver.tools.shell.invocation import launch_script, shell_argv
from appserver.tools.shell.patches import with_apply_patch
from appserver.tools.shell.rules import Rule, current_rules
from appserver.tools.shell.script import Script, off_loop_if_long, read_script
from appserver.tools.shell.session import Session, command_item, make_room
from appserver.tools.shell.wrapper_commands import SHELLS

TERMINAL = (24, 80)
RERUN = Ruling(ask=True, sandboxed=False, reason="The sandbox seems to have stopped this. Run it again, outside?")


class CommandArguments(Protocol):
    """What the model asked for. `ExecCommand` describes each member."""

    cmd: str
    workdir: str
    shell: str | None
    login: bool
    tty: bool
    yield_time_ms: float
    max_output_tokens: int | None
    sandbox_permissions: Literal["use_default", "require_escalated"]
    justification: str | None
    prefix_rule: list[str] | None


class CommandAttempts:
    """The one or two runs of a command."""

    def __init__(self, asked: CommandArguments) -> None:
        self._asked = asked

    async def make_plan(self, host: Host, call: ToolCall) -> Plan:
        if self._asked.tty and not host.config.values.feature("unified_exec_tty"):
            raise ToolError("Refused: the user has switched terminals off. Run it without `tty`.")
        workdir = os.path.normpath(os.path.join(host.settings.cwd, self._asked.workdir))
        script = await off_loop_if_long(self._asked.cmd, partial(read_script, self._asked.cmd))
        item = command_item(call.id, self._argv(host, self._asked.cmd), workdir, script)
        ruling = await self._judge(host, script)
        if offers_rerun(host.settings) and self._grant(script, item, sandboxed=False) in host.tool_state.grants:
            ruling = ruling._replace(sandboxed=False)  # Its rerun is granted, and running it twice could do harm.
        make_room(host.tool_state.sessions)
        session = self._session(host, call, item)
        if not ruling.ask:
            item["source"] = "unifiedExecStartup"
            item["processId"] = str(session.id)
        approval = self._approval(host, call, script, item, ruling) if ruling.ask else None
        perform = partial(self._perform, host, call, script, session, ruling)
        return Plan(
            perform,
            item,
            approval,
            partial(_drop, host, session, None),
            writes=_writes(host, session, ruling),
            so_far=self._so_far(host, session),
            command=await _reserve(host, call, session),
        )

    def adoption(self, host: Host, call: ToolCall, command: Json, waits: bool) -> Plan:
        """Follow a command that an earlier server started. It `waits` for it if its call has had no answer."""
        workdir = os.path.normpath(os.path.join(host.settings.cwd, self._asked.workdir))
        item = command_item(call.id, self._argv(host, self._asked.cmd), workdir)
        session = self._session(host, call, item)
        session.id, session.reserved = command["id"], command
        item["source"], item["processId"] = "unifiedExecStartup", str(session.id)

        @contextlib.asynccontextmanager
        async def adopting() -> AsyncIterator[Process]:
            async with host.environment.adopt(command) as process:
                yield process

        async def perform() -> Report | str:
            session.start(adopting(), escalated=True)  # Its sandbox is not known, so typing into it is asked about.
            host.tool_state.sessions[session.id] = session
            try:
                return await self._collect(host, session) if waits else ""
            except BaseException:
                await session.kill()
                raise
            finally:
                _let_go(host, session)

        writes = _writes(host, session, RERUN)
        drop = partial(_drop, host, session, None)
        return Plan(perform, item, None, drop, writes=writes, so_far=self._so_far(host, session), command=command)

    def _session(self, host: Host, call: ToolCall, item: CommandExecution) -> Session:
        cmd, tty = self._asked.cmd, self._asked.tty
        return Session(item, cmd, host.publisher, host.tool_state, host.environment, host.provider, call, tty)

    async def _collect(self, host: Host, session: Session) -> Report:
        waiting = max(250, min(self._asked.yield_time_ms, 30_000))
        return await session.collect(waiting, output_budget(host, self._asked.max_output_tokens))

    async def _perform(
        self, host: Host, call: ToolCall, script: Script, session: Session, ruling: Ruling
    ) -> Report | Plan:
        try:
            report = await self._attempt(host, session, ruling)
        except BaseException:
            await session.kill()
            _let_go(host, session, "declined")
            raise
        if ruling.sandboxed and offers_rerun(host.settings) and looks_denied(session.item):
            rerun = partial(self._perform, host, call, script, session, RERUN)
            approval = self._approval(host, call, script, session.item, RERUN)
            return Plan(
                rerun,
                None,
                approval,
                partial(_drop, host, session, report),
                writes=_writes(host, session, RERUN),
                so_far=self._so_far(host, session),
                command=await _reserve(host, call, session),
            )
        _let_go(host, session)
        return report

    def _so_far(self, host: Host, session: Session) -> Callable[[], Awaitable[str]]:
        return partial(session.read, output_budget(host, self._asked.max_output_tokens))

    async def _attempt(self, host: Host, session: Session, ruling: Ruling) -> Report:
        settings, item = host.settings, session.item
        permissions = _offline(settings.permissions) if ruling.offline else settings.permissions
        if not ruling.sandboxed:
            permissions = lifted(permissions, settings.cwd)
        # The user has been told if there is no sandbox, without which nothing can be hidden.
        hiding = permissions.hides and not await _sandbox_problem(host)
        session.confinement = (permissions, settings.cwd) if ruling.sandboxed or hiding else None
        make_room(host.tool_state.sessions)  # Calls that were planned together all found the same room.
        launching = launch_script(
            host,
            host.environment,
            self._argv(host, with_apply_patch(self._asked.cmd, host.environment.patch_program)),
            item["cwd"],
            publisher=host.publisher,
            session_id=host.tool_state.session_id,
            call_id=item["id"],
            confinement=session.confinement,
            terminal=TERMINAL if self._asked.tty else None,
            **({"reserved": session.reserved} if session.reserved else {}),
        )
        item["source"] = "unifiedExecStartup"
        item["processId"] = str(session.id)
        session.start(launching, escalated=settings.permissions.sandboxed and not ruling.sandboxed)
        host.tool_state.sessions[session.id] = session
        report = await self._collect(host, session)
        way_out = f"run it again with `{ESCALATING}`" if may_ask(settings, "sandbox_approval") else None
        failed = ruling.sandboxed and item["exitCode"]
        if failed and (advice := failure_advice(permissions, item["aggregatedOutput"] or "", way_out)):
            return report._replace(output=f"{report.output}\n{advice}")
        return report

    def _argv(self, host: Host, script: str) -> list[str]:
        return shell_argv(host.config, self._shell(host.environment), script, self._asked.login)

    def _shell(self, environment: Environment) -> str:
        """Only a system's shell: approvals and rules judge the script, so what reads it must be what it seems."""
        if not self._asked.shell or self._asked.shell == environment.shell:
            return environment.shell
        name = os.path.basename(self._asked.shell)
        if name not in SHELLS:
            raise ToolError(f"`shell` must be one of {', '.join(sorted(SHELLS))}. Leave it out to use the user's.")
        return environment.system_shell(name) or environment.shell

    async def _judge(self, host: Host, script: Script) -> Ruling:
        try:
            rules = await current_rules(*host.config.rule_folders)
        except ValueError as error:
            raise ToolError(f"No command can run until the user mends their rules: {error}") from None
        granted = [Rule([[word] for word in words], "allow", None) for words in host.tool_state.allowed_prefixes]
        rules = dataclasses.replace(rules, prefixes=[*rules.prefixes, *granted])
        problem = await _sandbox_problem(host)
        escalate = self._asked.sandbox_permissions == "require_escalated"
        judging = partial(judge, self._argv(host, self._asked.cmd), script, escalate, host.settings, rules, problem)
        return await off_loop_if_long(self._asked.cmd, judging)

    def _approval(
        self, host: Host, call: ToolCall, script: Script, item: CommandExecution, ruling: Ruling
    ) -> ApprovalRequest:
        prefix = proposed_rule(self._argv(host, self._asked.cmd), script, self._asked.prefix_rule)
        amendment = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": prefix}}
        reason = "\n".join(filter(None, (self._asked.justification, ruling.reason))) or None
        params: Json = {
            "kind": "command",
            "itemId": call.id,
            "command": item["command"],
            "cwd": item["cwd"],
            "commandActions": item["commandActions"],
            "reason": reason,
            "proposedExecpolicyAmendment": prefix,
            "suggestedPrefix": prefix if prefix == self._asked.prefix_rule else None,
            "leavesSandbox": host.settings.permissions.sandboxed and not ruling.sandboxed,
            "availableDecisions": ["accept", amendment, "cancel"],
            "startedAtMs": now_ms(),
        }
        action = {"type": "command", "source": "unifiedExec", "command": item["command"], "cwd": item["cwd"]}
        grants = [self._grant(script, item, ruling.sandboxed)]
        return ApprovalRequest(call, action, reason, grants, "item/commandExecution/requestApproval", params)

    def _grant(self, script: Script, item: CommandExecution, sandboxed: bool) -> Hashable:
        words = script.plain[0] if len(script.plain) == 1 else self._asked.cmd
        return words, item["cwd"], sandboxed, self._asked.tty


async def _sandbox_problem(host: Host) -> str | None:
    try:
        return await host.environment.sandbox_problem(host.settings.permissions, host.settings.cwd, host.publisher.warn)
    except OSError as error:
        raise ToolError(f"The command was not run: {error}") from None


async def _reserve(host: Host, call: ToolCall, session: Session) -> Json | None:
    session.reserved = await host.environment.reserve(call.id)
    return session.reserved and session.reserved | {"id": session.id, "arguments": call.arguments}


def _drop(host: Host, session: Session, first_run: Report | None, refusal: Refused) -> Report | None:
    _let_go(host, session, refusal.status)
    if not first_run:
        return None
    return first_run._replace(output=f"{first_run.output}\nIt was not rerun outside the sandbox. {refusal}")


def _let_go(host: Host, session: Session, unstarted: Literal["declined", "failed"] | None = None) -> None:
    """The call is over. `unstarted` is the item's status if the command never ran."""
    if unstarted and session.item["status"] == "inProgress":
        session.item["status"] = unstarted
    session.release()
    if session.exited.is_set():
        host.tool_state.sessions.pop(session.id, None)


def _writes(host: Host, session: Session, ruling: Ruling) -> Writes:
    confinement = (host.settings.permissions, host.settings.cwd) if ruling.sandboxed else None
    return Writes(confinement=confinement, lingering=lambda: None if session.gone.is_set() else session.gone)


def _offline(permissions: Permissions) -> Permissions:
    policy: Any = {**permissions.policy, "networkAccess": False}
    return dataclasses.replace(permissions, policy=policy)
