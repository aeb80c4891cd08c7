"""Whether a command runs, is asked about or is refused, and whether it is sandboxed. It does no I/O."""

import re
from typing import NamedTuple

from appserver.config.thread_settings import Settings
from appserver.tools.call import ToolError, may_ask
from appserver.tools.shell.rules import HostRule, Rule, RuleSet
from appserver.tools.shell.script import Script
from appserver.tools.shell.words import UNKNOWN, mentioned, program_name
from appserver.tools.shell.wrapper_commands import runs_arguments

# A rule that names one of these and no more would allow any command at all.
_RUN_ANYTHING = ("git", "python", "pypy", "node", "deno", "perl", "ruby", "php", "lua", "uvx")
_FORCE = re.compile(r"-[a-zA-Z]*f|--f(o(r(ce?)?)?)?$")
_UNCLEAR = "It is not clear what this script would run, so it may break the user's rules."


class Ruling(NamedTuple):
    """How a command that is not refused may run."""

    ask: bool
    sandboxed: bool
    reason: str | None = None
    offline: bool = False  # The sandbox must close the network, even if its policy opens it.


def judge(
    argv: list[str], script: Script, escalate: bool, settings: Settings, rules: RuleSet, problem: str | None
) -> Ruling:
    """`argv` is a shell, its option and the script's text. `problem` is why there is no sandbox, if there is none.

    Raises ToolError for a refusal.
    """
    # A script that cannot be read word by word is allowed only by a rule that spells all of it out.
    spelt_out = any(rule.decision == "allow" and _spells_out(rule, argv) for rule in rules.prefixes)
    allowed = spelt_out or (bool(script.plain) and all(map(rules.allows, script.plain)))
    sandboxed = settings.permissions.sandboxed
    leaves_sandbox = allowed or escalate or not sandboxed or bool(problem) or offers_rerun(settings)
    matched = _restrictions(argv, script, rules)
    matched += [rule for rule in rules.hosts if leaves_sandbox and rule.named_in(script.text)]
    if ban := next((rule for rule in matched if rule.decision == "forbidden"), None):
        raise ToolError(f"Refused by the user's rules: {ban.justification or 'this command is forbidden'}")
    unclear = not (matched or spelt_out) and _may_be_restricted(script, rules)
    prompt = bool(matched) or unclear
    if prompt and not may_ask(settings, "rules"):
        if unclear:
            raise ToolError(f"Refused: {_UNCLEAR} Use simple syntax, and write out each program and its arguments.")
        raise ToolError("Refused: the user's rules want approval for this command, and approvals are off.")
    if allowed and not prompt and not (problem and settings.permissions.hides):
        return Ruling(ask=False, sandboxed=False)

    destructive = forces_removal(script)
    if not may_ask(settings, "sandbox_approval"):
        if escalate:
            raise ToolError("Refused: approvals are off, so `require_escalated` is not available. Run it without.")
        if destructive and not matched:
            raise ToolError("Refused: a forced `rm` needs approval, and approvals are off. Remove files without `-f`.")
        if sandboxed and problem:
            raise ToolError(f"Refused: this command must run in a sandbox, and there is none. Tell the user: {problem}")
    if sandboxed and problem:
        return Ruling(ask=True, sandboxed=False, reason=f"This will run with NO sandbox, as there is none: {problem}")
    ask = prompt or destructive or (escalate and sandboxed) or settings.approval_policy == "untrusted"
    reason = matched[0].justification if matched else _UNCLEAR if unclear else None
    return Ruling(ask, sandboxed and not escalate, reason, offline=bool(rules.hosts))


def proposed_rule(argv: list[str], script: Script, suggested: list[str] | None) -> list[str]:
    """The words that the user is offered to allow for good. The model's suggestion must fit all that it would run."""
    if not script.plain:
        return argv
    fits = suggested and all(list(words[: len(suggested)]) == suggested for words in script.plain)
    if suggested and fits and not _too_broad(suggested):
        return suggested
    return list(script.plain[0])


def offers_rerun(settings: Settings) -> bool:
    """Whether to ask about running a command again, outside the sandbox that stopped it."""
    granular = isinstance(settings.approval_policy, dict)
    return granular and settings.permissions.sandboxed and may_ask(settings, "sandbox_approval")


def _restrictions(argv: list[str], script: Script, rules: RuleSet) -> list[Rule | HostRule]:
    """The `prompt` and `forbidden` rules that apply. In a script that is not understood, any word may be a program."""
    commands = list(script.possible)
    restrictive = [rule for rule in rules.prefixes if rule.decision != "allow"]
    if restrictive and not script.understood:
        words = mentioned(script.text)
        longest = max(len(rule.pattern) for rule in restrictive)
        commands += {words[start : start + longest] for start in range(len(words))}
    return [rule for rule in restrictive if any(map(rule.names, commands)) or _spells_out(rule, argv)]


def _may_be_restricted(script: Script, rules: RuleSet) -> bool:
    restrictive = (rule for rule in rules.prefixes if rule.decision != "allow")
    return any(not script.understood or any(map(rule.may_name, script.possible)) for rule in restrictive)


def _spells_out(rule: Rule, argv: list[str]) -> bool:
    return len(rule.pattern) == len(argv) and rule.names(argv)


def _too_broad(prefix: list[str]) -> bool:
    program = program_name(prefix[0]).rstrip("0123456789.")
    command = " ".join([program, *(word for word in prefix[1:] if not word.startswith("-"))])
    return command in _RUN_ANYTHING or runs_arguments(command)


def forces_removal(script: Script) -> bool:
    """Whether it may run `rm -f`."""
    for program, *arguments in script.possible:
        if program_name(program) == "rm":
            options = arguments[: arguments.index("--")] if "--" in arguments else arguments
            if any(UNKNOWN in option for option in options):
                options += [word for value in script.assigned for word in value.split()]
            if any(_FORCE.match(option) or re.match(f"-[a-zA-Z]*{UNKNOWN}", option) for option in options):
                return True
    if script.understood:
        return False
    names = [program_name(word) for word in mentioned(script.text)]
    return "rm" in names and any(map(_FORCE.match, names[names.index("rm") :]))
