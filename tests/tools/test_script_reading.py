"""Reading scripts and rules, as functions of text."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appserver.config.permissions import from_mode
from appserver.config.thread_settings import Settings
from appserver.tools.call import ToolError
from appserver.tools.shell.approval_policy import judge, proposed_rule
from appserver.tools.shell.command_actions import command_actions
from appserver.tools.shell.rules import RuleSet, parse_rules
from appserver.tools.shell.script import read_script
from tests.harness.tools import granular

RULES = parse_rules("""
# A comment.
prefix_rule(pattern=["git", ["status", "log"]], decision="allow")
prefix_rule(["make"])
prefix_rule(pattern=["make", "deploy"], decision="prompt", justification="It is live.")
prefix_rule(pattern=["reboot"], decision="forbidden", justification="Others use this machine.")
""")


def ruling(script, policy="on-request", sandbox="workspace-write", escalate=False, rules=RULES):
    try:
        settings = Settings("m", "p", "/", policy, "user", from_mode(sandbox))
        found = judge(["/bin/sh", "-c", script], read_script(script), escalate, settings, rules, None)
    except ToolError:
        return "refuse"
    return ("ask" if found.ask else "run") + ("" if found.sandboxed else " bare")


@pytest.mark.parametrize(
    ("policy", "sandbox", "plain", "escalated", "forced", "prompted"),
    [
        ("never", "read-only", "run", "refuse", "refuse", "refuse"),
        ("never", "danger-full-access", "run bare", "refuse", "refuse", "refuse"),
        ("on-request", "read-only", "run", "ask bare", "ask", "ask"),
        ("on-request", "danger-full-access", "run bare", "run bare", "ask bare", "ask bare"),
        ("untrusted", "workspace-write", "ask", "ask bare", "ask", "ask"),
        (granular(sandbox_approval=True), "read-only", "run", "ask bare", "ask", "refuse"),
        (granular(rules=True), "read-only", "run", "refuse", "refuse", "ask"),
    ],
)
def test_each_policy_rules_on_each_kind_of_command(policy, sandbox, plain, escalated, forced, prompted):
    assert (ruling("ls", policy, sandbox), ruling("ls", policy, sandbox, escalate=True)) == (plain, escalated)
    assert (ruling("ls && rm -rf x", policy, sandbox), ruling("make deploy", policy, sandbox)) == (forced, prompted)
    assert (ruling("git log -1 | make", policy, sandbox), ruling("reboot", policy, sandbox)) == ("run bare", "refuse")


def test_an_allow_rule_covers_only_what_was_read():
    for tail in ["; ls", " | wc", " & ls", "\nls", " > f", " $(ls)", ' "`ls`"', " $X", " *", " <(ls)", " ~", " {a,b}"]:
        assert ruling("git status" + tail) == "run", tail
    for script in ["X=1 make", "./make", "env make", "git -c a=b status", "git statuses", "make <<E\nE"]:
        assert ruling(script) == "run", script
    assert ruling("""'git' "status" a\\ b ';'""") == "run bare"


def test_what_needs_approval_is_found_where_it_hides():
    forms = ["sudo {}", "/bin/{}", "A=1 {}", "echo $({})", 'echo "`{}`"', "if true; then {}; fi", "sh -c '{}'"]
    forms += [
        "({})",
        "eval {}",
        "# don't\n{}\n# can't",
        "bash <<'E'\n{}\nE",
        "cat <<E\n$({})\nE",
        "cat <<E\nit's\nE\n{}",
    ]
    for form in forms:
        assert (ruling(form.format("rm -fr x")), ruling(form.format("reboot"))) == ("ask", "refuse"), form
    for harmless in [
        "rm x",
        "rm -- -f",
        "echo 'rm -f x'",
        "cat > Makefile <<'E'\n\trm -f $(X) `reboot`\nE",
        "ls # reboot",
    ]:
        assert ruling(harmless) == "run", harmless


PIECES = ["p", "q", "p ", " ", "\t", "'", '"', "\\", ";", "\n", "=", "#", "$", "*", "!", "%", "~", "&", "é", "\r", "''"]


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_the_shell_runs_exactly_the_words_of_a_script_that_is_read_as_plain(tail):
    script = read_script(text := "p " + tail)
    if script.plain and all(words[0] == "p" for words in script.plain):
        recorder = r"""p() { printf '%s\0' p "$@"; printf '\1'; }; """
        ran = subprocess.run(["/bin/bash", "-c", recorder + text], capture_output=True, env={})
        commands = [tuple(command.split("\0")[:-1]) for command in ran.stdout.decode().split("\1")[:-1]]
        assert commands == (script.plain[: len(commands)] if b"syntax error" in ran.stderr else script.plain)


def test_commands_that_only_look_are_described():
    read, listing, search = command_actions(read_script("cat a/f && ls d; rg q d"), "/w")
    assert read == {"type": "read", "command": "cat a/f", "name": "f", "path": "/w/a/f"}
    assert (listing["type"], listing["path"], search["query"], search["path"]) == ("listFiles", "d", "q", "d")
    for script in ("cat f > g", "cat f; make", "rg --pre=x q"):
        assert command_actions(read_script(script), "/w") == [{"type": "unknown", "command": script}]


@pytest.mark.parametrize(
    ("script", "seen"),
    [
        ("nl -ba a.py | sed -n '1,200p'", ("read", "a.py", "/w/a.py")),
        ("cd sub && head -n 5 f | wc -l", ("read", "f", "/w/sub/f")),
        ("rg -n foo -g '*.py' src | head -50", ("search", "foo", "src")),
        ("grep -A 3 foo f", ("search", "foo", "f")),
        ("git grep -e foo lib", ("search", "foo", "lib")),
        ("find . -type f -name '*.py'", ("search", "*.py", ".")),
        ("rg --files -g '*.md' docs | sort", ("listFiles", "docs")),
        ("tree -L 2", ("listFiles", None)),
        *((acting, ("unknown",)) for acting in ("find . -delete", "sed -n 1p -i f", "ls | sort -o f", "cd a", "")),
    ],
)
def test_what_a_command_looks_at_is_told_apart_from_its_options_and_filters(script, seen):
    [action] = command_actions(read_script(script), "/w")
    assert tuple(value for key, value in action.items() if key != "command") == seen


@pytest.mark.parametrize(
    ("script", "suggested", "proposed"),
    [
        ("npm test a; npm test b", ["npm", "test"], ["npm", "test"]),
        ("python3 -m pytest a", ["python3", "-m", "pytest"], ["python3", "-m", "pytest"]),
        ("python3.12 -c 1", ["python3.12", "-c"], ["python3.12", "-c", "1"]),
        ("git pull", ["git"], ["git", "pull"]),
        ("make x && ls", ["make"], ["make", "x"]),
        ("make > log", ["make"], ["/bin/sh", "-c", "make > log"]),
    ],
)
def test_a_proposed_rule_fits_the_command_and_does_not_allow_everything(script, suggested, proposed):
    assert proposed_rule(["/bin/sh", "-c", script], read_script(script), suggested) == proposed


@pytest.mark.parametrize(
    "line", ["prefix_rule(", "import os", "prefix_rule([])", "prefix_rule([name])", 'prefix_rule(["a"], "maybe")']
)
def test_a_faulty_rule_is_named_by_its_line(line):
    with pytest.raises(ValueError, match="line 2"):
        parse_rules(f"\n{line}")


def test_programs_that_run_their_arguments_are_looked_behind_and_no_further():
    runners = ["sudo -u root -E", "doas", "timeout -k 1 5", "uv run --with x", "chroot /", "watch -n 1", "busybox"]
    runners += ["git bisect run", "xargs -I{}", "env -S", "find . -name a -exec true ';' -exec", "unknown bash -c"]
    runners += ["gtimeout 5", "mise exec --", "nix develop -c", "nix-shell --run", "fd a -x", "mapfile -C", "perf stat"]
    for runner in runners:
        assert ruling(f"{runner} reboot") == "refuse", runner
    mentions = ["sudo apt install", "timeout 5 grep", "xargs -0 grep", "find . -name", "command -v", "echo sh -c"]
    for mention in [*mentions, "fd", "mapfile -t", "nix-shell -p"]:
        assert ruling(f"{mention} reboot") == "run", mention


def test_what_is_unclear_is_asked_about_only_if_a_rule_could_apply():
    for script in ["$tool x", "make $target", 'eval "$(a)"', "curl x | sh", "if (", "make 'a", "eval " * 40 + "ls"]:
        assert (ruling(script), ruling(script, "never")) == ("ask", "refuse"), script
        assert ruling(script, "never", rules=RuleSet()) == "run", script
    for script in ["c=rm; $c -rf x", "o=-rf; rm $o x", "echo 'rm -f x' | sh", "ls\n\\rm -f x", "rm >log --forc x"]:
        assert ruling(script, "never", rules=RuleSet()) == "refuse", script


def test_everyday_scripts_are_understood():
    for script in [
        "python - <<'PY'\nprint('reboot')\nPY",
        "git commit -m \"$(cat <<'EOF'\nDon't `rm -f` (ever)\nEOF\n)\"",
        "cat > Makefile <<EOF\nclean:\n\trm -f \\$(OUT) $(date)\nEOF",
        '"$VENV/bin/python" -m pytest \\\n  -q 2>&1 | tail',
        'for f in *.o; do [ -f "$f" ] && rm "$f"; done',
        "make build/$name.o",
        "bash",
    ]:
        assert ruling(script, "never") == "run", script


def test_a_script_that_takes_too_long_to_read_is_not_understood(monkeypatch):
    monkeypatch.setattr("appserver.tools.shell.script.READING_SECONDS", 0.05)
    assert not read_script("cat <<E\n" + "$a " * 40_000 + "\nE").understood


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('prefix_rule(["a"], decison="forbidden")', "decison"),
        ('network_rule("a.test", "https", decison="deny")', "decison"),
        ('host_executable("a", ["bin/a"])', "absolute"),
        ('load("other.rules", "x")', "load"),
        ('open("/etc/passwd")', "open"),
        (r'x = f"éé\n{é}"', "line 1"),
        ("def f():\n    f()\nf()", "recursive"),
        ('x = "a" * 2000000000', "excessive"),
        ('x = ["a" * 10000000 + str(n) for n in range(1000)]', "time or memory"),
        ("for a in range(1 << 30):\n    for b in range(1 << 30):\n        pass", "time or memory"),
    ],
)
def test_rules_cannot_be_misspelt_touch_files_or_run_away(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_rules(text)


def test_rules_may_use_functions_and_pythons_spellings():
    text = 'def ban(name: str) -> None:\n    prefix_rule([f"{name}ctl"], "forbidden")\nban("system")'
    assert parse_rules(text).prefixes == [([["systemctl"]], "forbidden", None)]
    assert parse_rules('prefix_rule(\n\t["a" "b", u"c"],\n)').prefixes == [([["ab"], ["c"]], "allow", None)]


def test_where_a_rule_and_its_examples_disagree_the_stricter_holds():
    rules = parse_rules("""
prefix_rule(["git", "push"], "forbidden", match=["git push x", "git -C . push"])
prefix_rule(["npm"], not_match=[["npm", "publish"]])
prefix_rule(["make"], match=["/usr/bin/make a"], not_match=["cmake"])
host_executable(name="make", paths=["/usr/bin/make"])
""")
    scripts = ["git -C . push", "npm publish", "/usr/bin/make", "/tmp/make"]
    assert [ruling(script, rules=rules) for script in scripts] == ["refuse", "run", "run bare", "run"]
    assert len(rules.warnings) == 2


def test_a_whole_script_can_be_named_by_a_rule():
    rules = parse_rules('prefix_rule(["sh", "-c", "$a > b"])\nprefix_rule(["/bin/sh", "-c", "c > d"], "forbidden")')
    assert (ruling("$a > b", rules=rules), ruling("c > d", rules=rules)) == ("run bare", "refuse")
