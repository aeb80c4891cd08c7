"""Programs that run their arguments, such as `sudo`, `xargs` and `sh -c`, and what each would run."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from appserver.tools.shell.words import UNKNOWN, Words, program_name

SHELLS = frozenset({"sh", "bash", "zsh", "dash", "ksh"})
_ANY_SHELL = SHELLS | {"ash", "mksh", "rbash", "fish", "csh", "tcsh"}


class Source(Enum):
    """Where a shell gets a script that is not among its arguments."""

    STDIN = auto()


class Runner(NamedTuple):
    """How to find the command among a program's arguments."""

    # Short options as getopt has them: a colon follows one that takes a value. Any other is tried both ways.
    options: str = ""
    operands: int = 0  # How many words stand between the options and the command.
    script_options: tuple[str, ...] = ()  # Options whose value is a script.
    joins: bool = False  # It joins the command's words, and hands them to a shell.
    appends: bool = False  # It adds arguments of its own.
    opens_shell: bool = False  # Given no command, it may start a shell.
    takes_command: bool = True  # If false, it runs only the values of `script_options`.


_KEYWORDS = "! { if then elif else while until do - noglob nocorrect"
_PLAIN = "builtin nohup busybox toybox chronic unbuffer caffeinate fakeroot eatmydata valgrind ltrace catchsegv"
_PLAIN += " prlimit setpriv numactl systemd-run systemd-inhibit xvfb-run dbus-run-session proxychains torsocks arch"
_PLAIN += " linux32 linux64 choom uclampset ssh-agent bunx uvx sshpass proxychains4 faketime"
_TOOLS = "uv run,poetry run,pipenv run,pdm run,hatch run,pixi run,conda run,mamba run,micromamba run,bundle exec"
_TOOLS += ",pnpm exec,yarn exec,asdf exec,pyenv exec,rbenv exec,git bisect run,dotenv run,pipx run,rye run"
_TOOLS += ",mise exec,mise x,op run,doppler run,devbox run,nvm exec,fnm exec,volta run,perf stat,perf record"
RUNNERS = {
    **dict.fromkeys([*_KEYWORDS.split(), *_PLAIN.split(), *_TOOLS.split(",")], Runner()),
    **dict.fromkeys(["npx", "npm exec"], Runner("yp:", script_options=("-c", "--call"))),
    **dict.fromkeys(
        ["repeat", "sched", "direnv exec", "rustup run", "setarch", "gosu", "runcon", "logsave"], Runner(operands=1)
    ),
    **dict.fromkeys(["unshare", "nsenter", "pkexec"], Runner(opens_shell=True)),
    **dict.fromkeys(["su", "runuser", "script"], Runner(script_options=("-c", "--command"), opens_shell=True)),
    **dict.fromkeys(["mapfile", "readarray", "compgen"], Runner(script_options=("-C",), takes_command=False)),
    "chroot": Runner(operands=1, opens_shell=True),
    "chrt": Runner("abdfiorRv", operands=1),
    "command": Runner("p"),
    "doas": Runner("nsu:C:", opens_shell=True),
    "env": Runner("0ivu:C:", script_options=("-S", "--split-string")),
    "eval": Runner(joins=True),
    "exec": Runner("cla:"),
    "flock": Runner("nosuxFw:E:", operands=1, script_options=("-c", "--command")),
    "git rebase": Runner(script_options=("-x", "--exec")),
    "git submodule foreach": Runner(joins=True),
    "ionice": Runner("tc:n:"),
    "nix-shell": Runner(script_options=("--run", "--command"), takes_command=False),
    "nice": Runner("n:"),
    "parallel": Runner("kj:", joins=True, appends=True),
    "setsid": Runner("cfw"),
    "sg": Runner(operands=1, script_options=("-c",), joins=True),
    "stdbuf": Runner("i:o:e:"),
    "strace": Runner("cfe:o:p:s:"),
    "sudo": Runner("AbEHiknPSsC:D:g:p:R:T:u:", opens_shell=True),
    "taskset": Runner("ac", operands=1),
    "time": Runner("alpqvf:o:"),
    "timeout": Runner("fpvk:s:", operands=1),
    "watch": Runner("bcdegptwxn:q:", joins=True),
    "xargs": Runner("0oprtxa:d:E:I:J:L:n:P:s:", appends=True),
}
# GNU's programs, as Homebrew names them.
RUNNERS |= {f"g{name}": RUNNERS[name] for name in ("env", "nice", "nohup", "stdbuf", "time", "timeout", "xargs")}
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
# Programs that run all that follows one of these options.
_BEFORE_COMMAND = {
    **dict.fromkeys(["fd", "fdfind"], ("-x", "-X", "--exec", "--exec-batch")),
    "gdb": ("--args",),
    "nix": ("-c", "--command"),
}

Inner = Words | str | Source  # A command, a script, or where a script comes from.


def runs_arguments(program: str) -> bool:
    return program in (*RUNNERS, *_ANY_SHELL, *_BEFORE_COMMAND, "find", "trap", "coproc", "source", ".")


def behind(words: Words) -> Iterator[Inner]:
    """What this command may run, one level down."""
    program, arguments = program_name(words[0]), words[1:]
    for length in (3, 2, 1):
        if runner := RUNNERS.get(" ".join((program, *words[1:length]))):
            if not (program == "command" and arguments[:1] in (("-v",), ("-V",))):
                yield from _behind_runner(runner, words[length:])
            break
    match program:
        case shell if shell in _ANY_SHELL:
            yield from _behind_shell(arguments)
        case "source" | "." if arguments and _is_stream(arguments[-1] if arguments[0] == "--" else arguments[0]):
            yield Source.STDIN
        case "trap":
            yield from [word for word in arguments if word != "--"][:1]
        case "alias":
            yield from (word.partition("=")[2] + ' "$@"' for word in arguments if "=" in word)
        case "coproc":
            yield arguments[1:] if arguments[1:2] in (("{",), ("if",), ("while",), ("until",)) else arguments
        case "function" | "case":  # After `time` or `!`, the grammar takes these keywords for programs.
            yield (UNKNOWN,)
        case "find":
            yield from _behind_find(arguments)
        case _ if program in _BEFORE_COMMAND:
            for position, word in enumerate(arguments):
                if word in _BEFORE_COMMAND[program]:
                    yield arguments[position + 1 :]
        case "echo" | "printf":
            pass
        case _:  # Whatever the program is, `sh -c` among its arguments is likely to be run.
            for position, word in enumerate(arguments):
                if program_name(word) in _ANY_SHELL:
                    yield from (inner for inner in _behind_shell(arguments[position + 1 :]) if isinstance(inner, str))


def _behind_runner(runner: Runner, arguments: Words) -> Iterator[Inner]:
    scripts = list(_option_values(runner.script_options, arguments))
    yield from scripts
    starts = list(_command_starts(runner, arguments)) if runner.takes_command else []
    for start in starts:
        command = _with_input(arguments[start:], arguments[:start]) if runner.appends else arguments[start:]
        yield " ".join(command) if runner.joins else command
    if runner.opens_shell and not scripts and (not starts or runner.script_options):
        yield Source.STDIN


def _command_starts(runner: Runner, arguments: Words) -> Iterator[int]:
    """Each position at which the command may start."""
    reachable = {(0, runner.operands)}  # A position, and how many operands are still to come.
    for position, word in enumerate(arguments):
        for operands in range(runner.operands + 1):
            if (position, operands) not in reachable:
                continue
            if word.startswith("-"):
                reachable |= {(position + width, operands) for width in _widths(word, runner.options)}
            elif operands:
                reachable.add((position + 1, operands - 1))
            elif "=" in word.partition(UNKNOWN)[0] and not runner.joins:
                reachable.add((position + 1, 0))
            else:
                yield position


def _widths(option: str, known: str) -> tuple[int, ...]:
    """How many words an option may take up, with its value."""
    if option.startswith("--"):
        return (1,) if option == "--" or "=" in option else (1, 2)
    for position, letter in enumerate(option[1:], 2):
        if f"{letter}:" in known:
            return (2,) if position == len(option) else (1,)
        if letter not in known and not letter.isdigit():
            return (1, 2)
    return (1,)


def _option_values(options: tuple[str, ...], arguments: Words) -> Iterator[str]:
    for option in options:
        spelling = rf"{option}(?:=|$)" if option.startswith("--") else rf"-[a-zA-Z]*?{option[1]}"
        for position, word in enumerate(arguments):
            if not (found := re.match(spelling, word)):
                continue
            rest = [word[found.end() :]] if word[found.end() :] else []
            rest += arguments[position + 1 :]
            # `env -S` splits its value into more arguments for itself.
            yield " ".join(["env", *rest]) if "-S" in options else "".join(rest[:1])


def _with_input(command: Words, options: Words) -> Words:
    """xargs puts its input in place of a marker, or else at the end."""
    markers = [value for value in _option_values(("-I", "-J"), options) if value]
    marker = markers[0] if markers else "{}"
    if any(marker in word for word in command):
        return tuple(word.replace(marker, UNKNOWN) for word in command)
    return (*command, UNKNOWN)


def _behind_shell(arguments: Words) -> Iterator[Inner]:
    letters = ""
    remaining = iter(arguments)
    for word in remaining:
        if word in ("--rcfile", "--init-file") or re.fullmatch(r"[-+][a-zA-Z]*[oO]", word):
            next(remaining, None)
        if word.startswith(("-", "+")):
            letters += "" if word.startswith("--") else word
            if word in ("--version", "--help"):
                return
        elif "c" in letters:
            yield word
            return
        elif "s" in letters or _is_stream(word):
            break
        elif word == UNKNOWN:  # It may turn out to be `-c`, or nothing.
            yield from list(remaining)[:1]
        else:  # A script in a file.
            return
    yield Source.STDIN


def _behind_find(arguments: Words) -> Iterator[Inner]:
    command: list[str] | None = None
    for word in (*arguments, ";"):
        if command is None:
            command = [] if word in _FIND_ACTIONS else None
        elif word == ";" or (word == "+" and command[-1:] == ["{}"]):
            yield (UNKNOWN, *command[1:]) if command[:1] == ["{}"] else tuple(command)
            command = None
        else:
            command.append(word)


def _is_stream(path: str) -> bool:
    return path.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/fd/"))
