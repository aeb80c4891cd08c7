"""Whether a command runs, is asked about or is refused, and whether it is sandboxed. It does no I/O."""

import os
import re
from typing import NamedTuple

from appserver.config.settings import Settings
from appserver.protocol.items import CommandExecution
from appserver.tools.call import ToolError, may_ask
from appserver.tools.shell.rules import Rule
from appserver.tools.shell.sandbox import REMEDY
from appserver.tools.shell.script import SHELLS, WRAPPERS, is_destructive, possible_commands, read_script

_DENIAL = (
    "permission denied|not permitted|read-only file system|network is unreachable|could not resolve|name resolution"
)
# A rule that names one of these and no more would allow any command at all.
_RUN_ANYTHING = {
    *SHELLS,
    *WRAPPERS,
    "git",
    "python",
    "pypy",
    "node",
    "deno",
    "perl",
    "ruby",
    "php",
    "lua",
    "npx",
    "uvx",
}


class Ruling(NamedTuple):
    ask: bool
    sandboxed: bool
    reason: str | None = None


def judge(argv: list[str], escalate: bool, settings: Settings, rules: list[Rule], have_sandbox: bool) -> Ruling:
    """`argv` is a shell, its option and the script. Raises ToolError for a refusal."""
    commands = list(possible_commands(argv[-1]))
    matched = {rule.decision: rule for rule in reversed(rules) if any(map(rule.covers, commands))}
    if rule := matched.get("forbidden"):
        raise ToolError(f"Refused by the user's rules: {rule.justification or 'this command is forbidden'}")
    prompt = matched.get("prompt")
    if prompt and not may_ask(settings, "rules"):
        raise ToolError("Refused: the user's rules want approval for this command, and approvals are off.")
    if not prompt and _allowed(argv, [rule for rule in rules if rule.decision == "allow"]):
        return Ruling(ask=False, sandboxed=False)

    sandboxed = settings.permissions.sandboxed
    destructive = any(map(is_destructive, commands))
    if not may_ask(settings, "sandbox_approval"):
        if escalate:
            raise ToolError("Refused: approvals are off, so `require_escalated` is not available. Run it without.")
        if destructive and not prompt:
            raise ToolError("Refused: a forced `rm` needs approval, and approvals are off. Remove files without `-f`.")
        if sandboxed and not have_sandbox:
            raise ToolError(f"Refused: this command must run in a sandbox, and there is none. Tell the user: {REMEDY}")
    if sandboxed and not have_sandbox:
        return Ruling(ask=True, sandboxed=False, reason=f"This will run with NO sandbox, as there is none. {REMEDY}")
    ask = bool(prompt) or destructive or (escalate and sandboxed) or settings.approval_policy == "untrusted"
    return Ruling(ask, sandboxed and not escalate, prompt.justification if prompt else None)


def proposed_rule(argv: list[str], suggested: list[str] | None) -> list[str]:
    """The words that the user is offered to allow for good. The model's suggestion must fit all that it would run."""
    script = read_script(argv[-1])
    if not (script.plain and script.commands):
        return argv
    if (
        suggested
        and not _too_broad(suggested)
        and all(words[: len(suggested)] == suggested for words in script.commands)
    ):
        return suggested
    return script.commands[0]


def offers_rerun(settings: Settings) -> bool:
    """Whether to ask about running a command again, outside the sandbox that stopped it."""
    granular = isinstance(settings.approval_policy, dict)
    return granular and settings.permissions.sandboxed and may_ask(settings, "sandbox_approval")


def looks_denied(item: CommandExecution) -> bool:
    """A guess: the sandbox does not say what it stops."""
    return (item["exitCode"] or 0) > 0 and bool(re.search(_DENIAL, (item["aggregatedOutput"] or "").lower()))


def _allowed(argv: list[str], rules: list[Rule]) -> bool:
    """A script that cannot be read word by word is allowed only by a rule that spells all of it out."""
    script = read_script(argv[-1])
    if script.plain and script.commands:
        return all(any(rule.covers(words) for rule in rules) for words in script.commands)
    return any(len(rule.pattern) == len(argv) and rule.covers(argv) for rule in rules)


def _too_broad(prefix: list[str]) -> bool:
    program = os.path.basename(prefix[0]).rstrip("0123456789.")
    return program in _RUN_ANYTHING and all(word.startswith("-") for word in prefix[1:])
