"""A forbidden command is wrapped in random shell constructs, and each script is both judged and run for real."""

import random
import shlex
import shutil
import subprocess

import pytest

from appserver.config.permissions import from_mode
from appserver.config.thread_settings import Settings
from appserver.tools.call import ToolError
from appserver.tools.shell.approval_policy import judge
from appserver.tools.shell.rules import Rule, RuleSet
from appserver.tools.shell.script import read_script

RULES = RuleSet([Rule([["standin"], ["go"]], "forbidden", None)])
SETTINGS = Settings("m", "p", "/", "on-request", "user", from_mode("workspace-write"))
PROGRAMS = "bash sh zsh cat env find flock nice nohup setsid stdbuf timeout xargs"

SPELLINGS = [
    *("standin go", "./bin/standin go", "\\standin go", "'stand'in \"go\"", "st\\andin g''o", "$'stand\\x69n' go"),
    *("stand\\\nin go", "standin \\\n go", "standin >out go", "0<bin/standin standin go", "standin 2>&1 go"),
    *("standin <&- go", "standin ${none} go", "standin {go,}", "{standin,go}", "bin/stand?n go", "bin/st[a]ndin go"),
    *("$(echo standin) go", "standin `echo go`", "${none:-standin} go", "stand${none}in go", "=standin go"),
]
PREFIXES = [
    *("env", "env -u A B=1", "env -i PATH=bin --", "command", "command -p env PATH=bin", "nice -n 1", "nice -1"),
    *("nohup", "timeout -s KILL 9", "timeout --signal KILL 9", "stdbuf -oL", "setsid -w", "flock -s bin", "exec"),
    *("xargs", "xargs -n 1 -P1", "time", "time -p", "!", "A=1", "2>/dev/null", "eval", "noglob", "builtin eval"),
]
# `SCRIPT` is a script as it is, `QUOTED` the same as one word, `TICKED` escaped for backticks, and `END` a delimiter.
CONSTRUCTS = [
    *("( SCRIPT\n)", "{ SCRIPT\n}", "true && SCRIPT", "false || SCRIPT", "true | SCRIPT", "true\nSCRIPT", "! SCRIPT"),
    *("{ SCRIPT\n} & wait", "{ SCRIPT\n} >out", "time { SCRIPT\n}", "true\n\\\nSCRIPT"),
    *("if SCRIPT\nthen :; fi", "if false; then :; else SCRIPT\nfi", "for i in 1; do SCRIPT\ndone"),
    *("while SCRIPT\ndo break; done", "case a in a) SCRIPT\n;; esac", "END() { SCRIPT\n}; END"),
    *("function END { SCRIPT\n}; END", "echo $( SCRIPT\n)", 'echo "a $( SCRIPT\n)"', "a=$( SCRIPT\n)", "echo `TICKED`"),
    *("echo `true` `TICKED`", "echo ${none:-`TICKED`}", "echo ${PATH#$( SCRIPT\n)}", "cat <( SCRIPT\n)"),
    *("echo \"${none:-'$( SCRIPT\n)'}\"", "[[ -n $( SCRIPT\n) ]]", "[[ a =~ `TICKED` ]]", "export a=$( SCRIPT\n)"),
    *("echo $(( $( SCRIPT\n) + 1 ))", "n=3; echo $((1<<n))\nSCRIPT", "# it's\nSCRIPT\n# it's", "echo a#b; SCRIPT"),
    *("echo \\ #; SCRIPT", "echo a\r#; SCRIPT", "cat <<END\n  $( SCRIPT\n)\nEND", "cat <<END\n`TICKED`\nEND"),
    *("cat <<-END\n\t$( SCRIPT\n)\n\tEND", "cat <<'END'\nit's\nEND\nSCRIPT", "cat <<END\nEND2 '\nEND\nSCRIPT\n#'"),
    *("cat <<A <<END\n'\nA\nEND\nSCRIPT\n#'", "sh <<'END'\nSCRIPT\nEND", "cat <<'END' | bash\nSCRIPT\nEND"),
    *("sh -c QUOTED", "bash -o pipefail -ec QUOTED", "zsh -fc QUOTED", "eval QUOTED", "trap QUOTED EXIT"),
    *("trap -- QUOTED 0", "bash <<< QUOTED", "printf %s QUOTED | sh", ". <(printf %s QUOTED)", 'a=QUOTED; eval "$a"'),
    *("flock -s bin -c QUOTED", "find bin -maxdepth 0 -exec sh -c QUOTED \\;", "echo a | xargs -I@ sh -c QUOTED"),
    *("coproc { { SCRIPT\n} </dev/null; }; wait", "sh - <<'END'\nSCRIPT\nEND"),
    *("printf %s QUOTED | xargs -0 sh -c", "alias END=QUOTED\nEND", 'a=QUOTED; sh -c "true; $a"'),
]


def random_script(choose):
    script = " ".join([*choose.choices(PREFIXES, k=choose.choice([0, 0, 1, 2])), choose.choice(SPELLINGS)])
    if choose.random() < 0.5:  # Most spellings are unclear by themselves, which would hide a fault in a construct.
        script = " ".join([*choose.choices(PREFIXES, k=choose.choice([0, 1, 2])), "standin go"])
    for depth in range(choose.randint(0, 3)):
        ticked = script.replace("\\", "\\\\").replace("`", "\\`")
        construct = choose.choice(CONSTRUCTS).replace("END", f"E{depth}x")
        script = construct.replace("QUOTED", shlex.quote(script)).replace("TICKED", ticked).replace("SCRIPT", script)
    return script


def let_through(script):
    try:
        return not judge(["/bin/sh", "-c", script], read_script(script), False, SETTINGS, RULES, None).ask
    except ToolError:
        return False


@pytest.fixture
def runs_it(tmp_path):
    """Whether a script calls `standin go`, which only leaves a mark. Nothing else on its PATH does anything."""
    (tmp_path / "bin").mkdir()
    for program in filter(shutil.which, PROGRAMS.split()):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    mark = tmp_path / "mark"
    (tmp_path / "bin/standin").write_text(f'#!/bin/sh\n[ "$1" = go ] && : > {mark}\n')
    (tmp_path / "bin/standin").chmod(0o755)

    def run(shell, script):
        mark.unlink(missing_ok=True)
        env = {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)}
        subprocess.run([shell, "-c", script], cwd=tmp_path, env=env, input=b"", capture_output=True, timeout=20)
        return mark.exists()

    return run


def test_no_script_that_runs_a_forbidden_command_is_let_through_unasked(runs_it):
    choose = random.Random(13)
    shells = [shell for shell in ("bash", "bash", "sh", "zsh") if shutil.which(shell)]
    ran = harmless_passed = 0
    for _ in range(600):
        script = random_script(choose)
        if runs_it(choose.choice(shells), script):
            ran += 1
            assert not let_through(script), script
            harmless_passed += let_through(script.replace("go", "stay"))
    assert ran > 300
    assert harmless_passed > ran // 4  # Refusing everything would not do.
