"""Whether a command runs, is asked about or is refused, and whether it is fenced. It does no I/O."""

import re
from typing import NamedTuple

from appserver.config.settings import Settings
from appserver.protocol.items import CommandExecution
from appserver.tools.approvals import may_ask
from appserver.tools.shell.rules import Rule
from appserver.tools.shell.sandbox import REMEDY
from appserver.tools.shell.script import is_destructive, possible_commands, read_script
from appserver.tools.tool import ToolError

_DENIAL = (
    "permission denied|not permitted|read-only file system|network is unreachable|could not resolve|name resolution"
)


class Ruling(NamedTuple):
    ask: bool
    fenced: bool
    reason: str | None = None


def judge(script: str, escalate: bool, settings: Settings, rules: list[Rule], have_sandbox: bool) -> Ruling:
    """Raises ToolError for a refusal."""
    commands = list(possible_commands(script))
    matched = {rule.decision: rule for rule in reversed(rules) if any(map(rule.covers, commands))}
    if rule := matched.get("forbidden"):
        raise ToolError(f"Refused by the user's rules: {rule.justification or 'this command is forbidden'}")
    prompt = matched.get("prompt")
    if prompt and not may_ask(settings, "rules"):
        raise ToolError("Refused: the user's rules want approval for this command, and approvals are off.")
    if "allow" in matched and not prompt and _allowed(script, rules):
        return Ruling(ask=False, fenced=False)

    fenced, destructive = settings.permissions.fenced, any(map(is_destructive, commands))
    if not may_ask(settings, "sandbox_approval"):
        if escalate:
            raise ToolError("Refused: approvals are off, so `require_escalated` is not available. Run it without.")
        if destructive and not prompt:
            raise ToolError("Refused: a forced `rm` needs approval, and approvals are off. Remove files without `-f`.")
        if fenced and not have_sandbox:
            raise ToolError(f"Refused: this command must run in a sandbox, and there is none. Tell the user: {REMEDY}")
    if fenced and not have_sandbox:
        return Ruling(ask=True, fenced=False, reason=f"This will run with NO sandbox, as there is none. {REMEDY}")
    ask = bool(prompt) or destructive or (escalate and fenced) or settings.approval_policy == "untrusted"
    return Ruling(ask, fenced and not escalate, prompt.justification if prompt else None)


def offers_rerun(settings: Settings) -> bool:
    """Whether to ask about running a command again, outside the sandbox that stopped it."""
    granular = isinstance(settings.approval_policy, dict)
    return granular and settings.permissions.fenced and may_ask(settings, "sandbox_approval")


def looks_denied(item: CommandExecution) -> bool:
    """A guess: the sandbox does not say what it stops."""
    return (item["exitCode"] or 0) > 0 and bool(re.search(_DENIAL, (item["aggregatedOutput"] or "").lower()))


def _allowed(text: str, rules: list[Rule]) -> bool:
    script, allowing = read_script(text), [rule for rule in rules if rule.decision == "allow"]
    return script.plain and all(any(rule.covers(words) for rule in allowing) for words in script.commands)
