"""`exec_command`: run a shell command."""

import os
from typing import ClassVar, Literal

from pydantic import Field

from appserver.support.jsons import Json
from appserver.tools.builtin.apply_patch import ApplyPatch
from appserver.tools.call import HookView, Plan, ToolCall, ToolError, may_ask
from appserver.tools.host import Host
from appserver.tools.names_in_prompts import EDITING
from appserver.tools.shell.patches import lone_patch
from appserver.tools.shell.words import join_words
from appserver.tools.tool import Action, Tool
from appserver.tools.tools_for_model import is_openai, is_short

MAX_COMMAND = 120 << 10  # Linux takes no argument over 128 KiB, and we may add to it.


def _script_of(arguments: Json) -> object:
    """Models also say `command`, or give a list of words. Hooks, rules and the shell all get this one reading."""
    given = arguments.get("command") if arguments.get("cmd") is None else arguments["cmd"]
    if not (isinstance(given, list) and given and all(isinstance(word, str) for word in given)):
        return given
    return join_words(given)


class ExecCommand(Tool):
    """Run a shell command. One that outlasts `yield_time_ms` gives a session ID for write_stdin: start a server that
    way, not with `&`. Each gets a fresh shell, and calls made together run at once."""

    name: ClassVar[str] = "exec_command"
    short: ClassVar[str | None] = (
        "Run a shell command. List files: ls. Read a file, or look something up in it: cat FILE. "
        "Find which files hold a word: grep -r WORD. Rename or move: mv OLD NEW. Delete: rm FILE. "
        f"Not for changing text: {EDITING} does that."
    )
    view: ClassVar[HookView | None] = HookView(
        "Bash",
        shown=lambda arguments: {"command": _script_of(arguments)},
        rewritten=lambda arguments, updated: arguments | dict.fromkeys(("cmd", "command"), updated.get("command")),
    )

    cmd: str
    workdir: str = Field(default="", description="Relative to cwd. Prefer this to `cd`.")
    shell: str | None = Field(default=None, description="The user's shell by default.")
    login: bool = Field(default=True, description="Run as a login shell. Default true.")
    tty: bool = Field(default=False, description="A terminal to type into. Otherwise stdin is empty.")
    yield_time_ms: float = Field(default=10_000, description="From 250 to 30000. Default 10000.")
    max_output_tokens: int | None = None
    sandbox_permissions: Literal["use_default", "require_escalated"] = Field(
        default="use_default", description="Escalating asks to run it outside the sandbox."
    )
    justification: str | None = Field(default=None, description="If escalating: why, in a sentence for the user.")
    prefix_rule: list[str] | None = Field(
        default=None,
        description='If escalating: leading words to allow for good, like ["npm", "test"].',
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
        if not is_openai(host):
            names += ["shell", "login"]
        if is_short(host):
            names += ["workdir", "tty", "yield_time_ms", "max_output_tokens", "prefix_rule"]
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

    @classmethod
    def adoption(cls, host: Host, call_id: str, command: Json, waits: bool) -> Plan:
        """`command` is what the plan of an earlier server said."""
        from appserver.tools.builtin.command_attempts import CommandAttempts

        asked = cls.prepare(command["arguments"])
        assert isinstance(asked, cls) and cls.view
        call = ToolCall(call_id, None, cls.name, command["arguments"], cls.view)
        return CommandAttempts(asked).adoption(host, call, command, waits)

    async def make_plan(self, host: Host, call: ToolCall) -> Plan:
        from appserver.tools.builtin.command_attempts import CommandAttempts

        return await CommandAttempts(self).make_plan(host, call)
