"""`read_file`: a file's numbered lines. Rules, approvals, hooks and clients all take it for `cat`."""

import os
import shlex
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import anyio.to_thread
from pydantic import Field

from appserver.environment.environment import FileFacts
from appserver.protocol.items import CommandAction, CommandExecution
from appserver.support.clock import now_ms
from appserver.support.jsons import Json
from appserver.support.text import legible
from appserver.tools.builtin.edit_file import FilePath
from appserver.tools.builtin.exec_command import ExecCommand
from appserver.tools.call import HookView, Plan, Refused, ToolCall, ToolError
from appserver.tools.host import Host
from appserver.tools.names_in_prompts import READING, RUNNING
from appserver.tools.output_truncation import output_budget
from appserver.tools.tool import Tool
from appserver.tools.tools_for_model import is_short, uses_patches

if TYPE_CHECKING:
    from appserver.tools.shell.script import Script

MOST_LINES = 2000


def _for_hooks(arguments: Json) -> Json:
    action = ReadFile.prepare(arguments)
    assert isinstance(action, ReadFile)
    return {"command": action.command} | action.model_dump()


def _from_hook(arguments: Json, updated: Json) -> Json:
    """A hook may rewrite the tool's own fields. A command is not run from here, where nothing has judged it."""
    shown = _for_hooks(arguments)
    rewritten = shown | updated
    if (command := rewritten.pop("command")) != shown["command"]:
        raise ToolError(f"A hook wants this run in place of the read, so use {RUNNING}: {command}")
    return rewritten


class ReadFile(Tool):
    """Read a text file, as numbered lines. The numbers are not part of it."""

    name: ClassVar[str] = READING
    view: ClassVar[HookView | None] = HookView("Bash", (READING, "Read"), _for_hooks, _from_hook)

    path: FilePath
    offset: int = Field(1, ge=0, description="The first line, from 1.")
    limit: int = Field(MOST_LINES, ge=0, description="How many lines.")

    @classmethod
    def available(cls, host: Host) -> bool:
        """Without the shell, a model could read no file, and whoever switched it off may count on that."""
        return ExecCommand.available(host)

    @classmethod
    def suits(cls, host: Host) -> bool:
        return not uses_patches(host)

    @classmethod
    def left_out(cls, host: Host) -> tuple[str, ...]:
        return ("limit",) if is_short(host) else ()

    @property
    def command(self) -> str:
        home, rest = ("~/", self._operand[2:]) if self._operand.startswith("~/") else ("", self._operand)
        return f"cat {home}{shlex.quote(rest)}"

    @property
    def _operand(self) -> str:
        return f"./{self.path}" if self.path.startswith("-") else self.path

    async def make_plan(self, host: Host, call: ToolCall) -> Plan:
        from appserver.tools.shell.script import Script
        from appserver.tools.shell.session import command_item

        words = ("cat", self._operand)
        script = Script(self.command, [words], [words], [], understood=True)
        argv = [host.environment.shell, "-c", self.command]
        item = command_item(call.id, argv, host.settings.cwd, script)
        asking = await ExecCommand(cmd=self.command).make_plan(host, call) if await _asks(host, argv, script) else None
        return Plan(
            partial(self._read, host, item), item, asking and asking.approval, partial(_drop, host, item), writes=None
        )

    async def _read(self, host: Host, item: CommandExecution) -> str:
        began, text, failed = now_ms(), None, True
        try:
            [file] = await host.environment.read([self.path], host.settings.permissions, host.settings.cwd)
            item["commandActions"] = [self._action(file.path)]
            paging = partial(self._page, file, output_budget(host).size, host.provider.without_key)
            text, failed = await anyio.to_thread.run_sync(paging, abandon_on_cancel=True), False
        except ToolError as error:
            text = legible(error)
            raise
        finally:
            item["status"], item["exitCode"] = "failed" if failed else "completed", int(failed)
            item["aggregatedOutput"], item["durationMs"] = text, now_ms() - began
            host.publisher.complete(item)
        return text

    def _action(self, path: str) -> CommandAction:
        path = legible(path)
        return {"type": "read", "command": self.command, "name": os.path.basename(path), "path": path}

    def _page(self, file: FileFacts, room: int, without_key: Callable[[str], str]) -> str:
        from appserver.tools.patch.encoding import LONGEST_LINE, decoded, numbered, shown, split_lines

        if file.problem or not file.target.state:
            raise ToolError(f"Cannot read {self.path}: {file.problem or 'there is no such file'}.")
        if (text := decoded(file.target.state.data)) is None:
            raise ToolError(f"{self.path} is a binary file of {len(file.target.state.data)} bytes.")
        lines = split_lines(without_key(shown(text)))
        first = max(1, self.offset)
        if first > len(lines):
            return f"({self.path} has only {len(lines)} lines.)" if lines else f"({self.path} is empty.)"
        wanted = lines[first - 1 : first - 1 + min(self.limit or MOST_LINES, MOST_LINES)]
        page: list[str] = []
        for line in numbered(wanted, first, min(LONGEST_LINE, room // 2)):
            if (room := room - len(line.encode()) - 1) < 0 and page:
                break
            page.append(line)
        if (following := first + len(page)) <= len(lines):
            page.append(f"({self.path} has {len(lines)} lines. Go on with offset {following}.)")
        if shown(text) != text:
            page.append("(It is not UTF-8. Each \ufffd stands for bytes that an edit leaves as they are.)")
        return "\n".join(page)


async def _asks(host: Host, argv: list[str], script: "Script") -> bool:
    """Raises ToolError if the user's rules forbid it. The environment judges access, so it needs no working sandbox."""
    from appserver.tools.shell.approval_policy import judge
    from appserver.tools.shell.rules import current_rules

    try:
        rules = await current_rules(*host.config.rule_folders)
    except ValueError as error:
        raise ToolError(f"No file can be read until the user mends their rules: {error}") from None
    return judge(argv, script, False, host.settings, rules, None).ask


def _drop(host: Host, item: CommandExecution, refusal: Refused) -> None:
    item["status"] = refusal.status
    host.publisher.complete(item)
