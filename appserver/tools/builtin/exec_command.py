"""`exec_command`: run a shell command."""

import dataclasses
import os
import shutil
from collections.abc import Hashable
from functools import partial
from typing import Any, ClassVar, Literal

from appserver.config.permissions import Permissions
from appserver.protocol.items import CommandExecution
from appserver.support.clock import now_ms
from appserver.support.jsons import Json
from appserver.support.log import log
from appserver.support.models import Field
from appserver.support.process import user_shell
from appserver.tools.approvals import Refused, approve
from appserver.tools.budget import output_budget
from appserver.tools.builtin.apply_patch import ApplyPatch
from appserver.tools.call import Approval, HookView, Output, Report, ToolCall, ToolError, may_ask
from appserver.tools.fit import is_openai, is_short
from appserver.tools.host import Host
from appserver.tools.sandbox.launch import failure_advice, sandbox_problem
from appserver.tools.shell.invocation import launch_script, shell_argv
from appserver.tools.shell.patches import lone_patch, with_apply_patch
from appserver.tools.shell.policy import Ruling, judge, looks_denied, offers_rerun, proposed_rule
from appserver.tools.shell.rules import allow_prefix, current_rules
from appserver.tools.shell.runners import SHELLS
from appserver.tools.shell.script import Script, off_loop_if_long, read_script
from appserver.tools.shell.session import Session, command_item
from appserver.tools.shell.words import join_words
from appserver.tools.tool import Action, Tool

MAX_SESSIONS = 64
MAX_COMMAND = 120 << 10  # Linux takes no argument over 128 KiB, and we may add to it.
TERMINAL = (24, 80)
SYSTEM_PATH = "/bin:/usr/bin:/usr/local/bin:/opt/homebrew/bin"
RERUN = Ruling(ask=True, sandboxed=False, reason="The sandbox seems to have stopped this. Run it again, outside?")


def _script_of(arguments: Json) -> object:
    """Models also say `command`, or give a list of words. Hooks, rules and the shell all get this one reading."""
    given = arguments.get("command") if arguments.get("cmd") is None else arguments["cmd"]
    if not (isinstance(given, list) and given and all(isinstance(word, str) for word in given)):
        return given
    return join_words(given)


class ExecCommand(Tool):
    """Run a shell command, and get its exit code and output. If it is still running after `yield_time_ms`, you get a
    session ID to use with write_stdin: start a server that way, not with `&`. Each command gets a fresh shell, and
    those that you call for together run at the same time."""

    name: ClassVar[str] = "exec_command"
    short: ClassVar[str | None] = "Run a shell command, and get its exit code and output."
    view: ClassVar[HookView | None] = HookView(
        "Bash",
        shown=lambda arguments: {"command": _script_of(arguments)},
        rewritten=lambda arguments, updated: arguments | dict.fromkeys(("cmd", "command"), updated.get("command")),
    )

    cmd: str
    workdir: str = Field("", description="Where to run it; relative to the working directory. Prefer this to `cd`.")
    shell: str | None = Field(None, description="The user's shell by default.")
    login: bool = Field(True, description="Run as a login shell. Default true.")
    tty: bool = Field(False, description="Give it a terminal, so that you can type into it. Otherwise stdin is empty.")
    yield_time_ms: float = Field(10_000, description="How long to wait for it, from 250 to 30000. Default 10000.")
    max_output_tokens: int | None = Field(None, description="Longer output loses its middle.")
    sandbox_permissions: Literal["use_default", "require_escalated"] = Field(
        "use_default", description="`require_escalated` asks the user to let it run outside the sandbox."
    )
    justification: str | None = Field(None, description="With `require_escalated`: one sentence for the user on why.")
    prefix_rule: list[str] | None = Field(
        None,
        description='With `require_escalated`: leading words that the user may allow for good, like ["npm", "test"].',
    )

    @classmethod
    def available(cls, host: Host) -> bool:
        return host.config.values.feature("shell_tool")

    @classmethod
    def left_out(cls, host: Host) -> tuple[str, ...]:
        names = [] if host.config.values.feature("unified_exec_tty") else ["tty"]
        may_escalate = host.settings.permissions.sandboxed and may_ask(host.settings, "sandbox_approval")
        if not (may_escalate or is_openai(host)):
            names += ["sandbox_permissions", "justification", "prefix_rule"]
        if is_short(host):
            names += ["workdir", "shell", "login", "tty", "yield_time_ms", "max_output_tokens", "prefix_rule"]
        return tuple(dict.fromkeys(names))

    @classmethod
    def prepare(cls, arguments: Json) -> Action:
        command = super().prepare(arguments | {"cmd": _script_of(arguments)})
        assert isinstance(command, cls)
        if found := lone_patch(command.cmd):
            folder, patch = found
            return ApplyPatch.within(os.path.join(command.workdir, folder), patch)
        if command.cmd.lstrip().startswith("*** Begin Patch"):
            raise ToolError("That is a patch, not a command. Put `apply_patch <<'EOF'` above it and `EOF` below it.")
        if len(command.cmd.encode()) >= MAX_COMMAND or "\0" in command.cmd + command.workdir + (command.shell or ""):
            raise ToolError(f"A command must be under {MAX_COMMAND >> 10} KiB, and hold no NUL character.")
        return command

    async def run(self, host: Host, call: ToolCall) -> Output | Report:
        if self.tty and not host.config.values.feature("unified_exec_tty"):
            raise ToolError("Refused: the user has switched terminals off. Run it without `tty`.")
        sessions = host.tool_state.sessions
        workdir = os.path.normpath(os.path.join(host.settings.cwd, self.workdir))
        script = await off_loop_if_long(self.cmd, partial(read_script, self.cmd))
        item = command_item(call.id, self._argv(host, self.cmd), workdir, script)
        ruling = await self._judge(host, script)
        if offers_rerun(host.settings) and self._grant(script, item, sandboxed=False) in host.tool_state.grants:
            ruling = ruling._replace(sandboxed=False)  # Its rerun is granted, and running it twice could do harm.
        _make_room(sessions)
        session = Session(item, self.cmd, host.stage, host.tool_state.tasks, host.provider, call, self.tty)
        if not ruling.ask:
            item["source"] = "unifiedExecStartup"
            item["processId"] = str(session.id)
        host.stage.start(item)
        try:
            report = await self._attempt(host, call, script, session, ruling)
            if ruling.sandboxed and offers_rerun(host.settings) and looks_denied(item):
                try:
                    return await self._attempt(host, call, script, session, RERUN)
                except Refused as refusal:
                    return report._replace(output=f"{report.output}\nIt was not rerun outside the sandbox. {refusal}")
            return report
        except BaseException as error:
            await session.kill()
            if item["status"] == "inProgress":
                item["status"] = error.status if isinstance(error, Refused) else "declined"
            raise
        finally:
            session.release()
            if session.exited.is_set():
                sessions.pop(session.id, None)

    async def _attempt(self, host: Host, call: ToolCall, script: Script, session: Session, ruling: Ruling) -> Report:
        settings, item = host.settings, session.item
        if ruling.ask:
            await self._seek_approval(host, call, script, item, ruling)
        permissions = _offline(settings.permissions) if ruling.offline else settings.permissions
        launching = launch_script(
            host.config,
            self._argv(host, with_apply_patch(self.cmd)),
            item["cwd"],
            stage=host.stage,
            session_id=host.tool_state.session_id,
            call_id=item["id"],
            confinement=(permissions, settings.cwd) if ruling.sandboxed else None,
            terminal=TERMINAL if self.tty else None,
        )
        item["source"] = "unifiedExecStartup"
        item["processId"] = str(session.id)
        session.start(launching, escalated=settings.permissions.sandboxed and not ruling.sandboxed)
        host.tool_state.sessions[session.id] = session
        waiting = max(250, min(self.yield_time_ms, 30_000))
        report = await session.collect(waiting, output_budget(host, self.max_output_tokens))
        if ruling.sandboxed and (advice := failure_advice(permissions, item["aggregatedOutput"] or "")):
            return report._replace(output=f"{report.output}\n{advice}")
        return report

    def _argv(self, host: Host, script: str) -> list[str]:
        return shell_argv(host.config, self._shell(), script, self.login)

    def _shell(self) -> str:
        """Only a system's shell: approvals and rules judge the script, so what reads it must be what it seems."""
        if not self.shell or self.shell == user_shell():
            return user_shell()
        name = os.path.basename(self.shell)
        if name not in SHELLS:
            raise ToolError(f"`shell` must be one of {', '.join(sorted(SHELLS))}. Leave it out to use the user's.")
        return shutil.which(name, path=SYSTEM_PATH) or user_shell()

    async def _judge(self, host: Host, script: Script) -> Ruling:
        try:
            rules = await current_rules(*host.config.rule_folders)
        except ValueError as error:
            raise ToolError(f"No command can run until the user mends their rules: {error}") from None
        problem = await sandbox_problem(host.settings.permissions, host.settings.cwd, host.stage.warn)
        escalate = self.sandbox_permissions == "require_escalated"
        judging = partial(judge, self._argv(host, self.cmd), script, escalate, host.settings, rules, problem)
        return await off_loop_if_long(self.cmd, judging)

    async def _seek_approval(
        self, host: Host, call: ToolCall, script: Script, item: CommandExecution, ruling: Ruling
    ) -> None:
        prefix = proposed_rule(self._argv(host, self.cmd), script, self.prefix_rule)
        amendment = {"acceptWithExecpolicyAmendment": {"execpolicy_amendment": prefix}}
        reason = "\n".join(filter(None, (self.justification, ruling.reason))) or None
        params: Json = {
            "kind": "command",
            "itemId": call.id,
            "command": item["command"],
            "cwd": item["cwd"],
            "commandActions": item["commandActions"],
            "reason": reason,
            "proposedExecpolicyAmendment": prefix,
            "availableDecisions": ["accept", amendment, "cancel"],
            "startedAtMs": now_ms(),
        }
        action = {"type": "command", "source": "unifiedExec", "command": item["command"], "cwd": item["cwd"]}
        grants = [self._grant(script, item, ruling.sandboxed)]
        approval = Approval(call, action, reason, grants, "item/commandExecution/requestApproval", params)
        if allowed := await approve(host, approval):
            try:
                allow_prefix(host.config.home, allowed)
            except OSError as error:  # The command itself was accepted all the same.
                log("warning", "a rule could not be saved", cause=str(error))

    def _grant(self, script: Script, item: CommandExecution, sandboxed: bool) -> Hashable:
        words = script.plain[0] if len(script.plain) == 1 else self.cmd
        return words, item["cwd"], sandboxed, self.tty


def _offline(permissions: Permissions) -> Permissions:
    policy: Any = {**permissions.policy, "networkAccess": False}
    return dataclasses.replace(permissions, policy=policy)


def _make_room(sessions: dict[int, Session]) -> None:
    if len(sessions) >= MAX_SESSIONS:
        if not (ended := next((session for session in sessions.values() if session.exited.is_set()), None)):
            raise ToolError(f"{MAX_SESSIONS} commands are still running. End one with write_stdin first.")
        del sessions[ended.id]
