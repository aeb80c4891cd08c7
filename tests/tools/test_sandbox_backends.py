"""The proof that a back end must pass, and the macOS profile, which is read here by a small model of its language."""

import os
import re
import resource
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from appserver.config.permissions import Permissions, from_policy
from appserver.environment import path_access
from appserver.environment.sandbox import seatbelt, self_test
from appserver.environment.sandbox.launch import ThreadSandbox
from appserver.environment.sandbox.plan import make_plan
from appserver.support import globs
from tests.harness.sandboxes import stand_in, with_python
from tests.harness.steps import shell
from tests.harness.tools import perform, write

BWRAP = shutil.which("bwrap")
THE_COMMAND = 'while [ "$1" != -- ]; do shift; done; shift; '
WRITES_HERE = f'{BWRAP} --unshare-user --ro-bind / / --dev /dev --bind "$PWD" "$PWD"'
# It keeps `.git` from being made, and leaves nothing there afterwards.
CONFINES = 'mkdir .git; {} --ro-bind "$PWD/.git" "$PWD/.git" {} -- "$@"; rmdir .git'
# What conda-forge's Python lacks, being built against a C library that has neither call.
OLD_LIBC = "import os; vars(os).pop('memfd_create', None); vars(os).pop('pidfd_open', None)\n"
WORKSPACE = from_policy({"type": "workspaceWrite", "excludeSlashTmp": True, "excludeTmpdirEnvVar": True})


@pytest.fixture
def on_a_mac(monkeypatch, tmp_path):
    """Puts a shell script in the place of `sandbox-exec`."""
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(seatbelt, "PROGRAM", str(tmp_path / "sandbox-exec"))
    return lambda script: stand_in(tmp_path, "sandbox-exec", script)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "has no sandbox"),
        ("echo 'sandbox_apply: Operation not permitted' >&2; exit 71", "sandbox_apply"),
        ("exit 0", "cannot start"),
        (THE_COMMAND + 'exec "$@"', "write where it must not"),
        (THE_COMMAND + f'exec {WRITES_HERE} --unshare-net -- "$@"', "write where it must not"),
        (THE_COMMAND + CONFINES.format(WRITES_HERE, ""), "reach the network"),
    ],
)
async def test_a_back_end_that_does_not_confine_is_not_used(on_a_mac, tmp_path, script, cause):
    if script:
        on_a_mac(script)
    with pytest.raises(self_test.NoSandbox, match=cause) as refused:
        async with ThreadSandbox().launch(["touch", "made"], str(tmp_path), {}, (WORKSPACE, str(tmp_path))):
            pass
    assert "apt" not in refused.value.remedy and not (tmp_path / "made").exists()


@pytest.mark.anyio
async def test_a_mac_uses_sandbox_exec_once_it_has_passed(on_a_mac, tmp_path):
    record = f'printf "%s\\n" "$@" >> {tmp_path}/arguments; '
    on_a_mac(record + THE_COMMAND + CONFINES.format(WRITES_HERE, "--unshare-net"))
    (work := tmp_path / "work").mkdir()
    for name in ("first", "second"):
        launching = ThreadSandbox().launch(["touch", name], str(work), {"PATH": os.defpath}, (WORKSPACE, str(work)))
        async with launching as process:
            await process.wait()
    assert sorted(os.listdir(work)) == ["first", "second"]
    arguments = (tmp_path / "arguments").read_text().splitlines()
    assert arguments.count("(version 1)") == 3, "one proof, and two commands"
    assert any(re.fullmatch(rf"-DP\d+={work}", word) for word in arguments)


def allows(plan, operation, path):
    """The last rule that names the operation and has a filter that matches decides."""
    text, parameters = seatbelt.profile(plan)
    forms = [[]]
    for token in re.findall(r'[()]|#?"[^"]*"|[^\s()]+', text):
        if token == "(":
            forms.append([])
        else:
            done = forms.pop() if token == ")" else token.lstrip("#").strip('"')
            forms[-1].append(done)

    def holds(kind, *operands):
        if kind in ("require-all", "require-not"):
            return all(holds(*operand) for operand in operands) == (kind == "require-all")
        value = operands[0] if isinstance(operands[0], str) else parameters[operands[0][1]]
        if kind == "regex":
            return bool(re.search(value, path))
        return path == value or (kind == "subpath" and path.startswith(value.rstrip("/") + "/"))

    (rules,) = forms
    verdict = None
    for action, *rest in rules[1:]:
        filters = [part for part in rest if isinstance(part, list)]
        names = [part.replace("*", ".*") for part in rest if isinstance(part, str)]
        if any(name == "default" or re.fullmatch(name, operation) for name in names):
            verdict = action if not filters or any(holds(*one) for one in filters) else verdict
    return verdict == "allow"


def test_the_profile_says_what_our_own_tools_obey(tmp_path, monkeypatch):
    monkeypatch.setattr(path_access, "IGNORES_CASE", True)
    work = tmp_path / 'a "b") (allow default) [c]+\\'
    write(work, {"conf/keys/public": "", "deep/old.env": ""})
    paths = ((f"{work}/conf/keys", "deny"), (f"{work}/conf/keys/public", "read"))
    permissions = Permissions(WORKSPACE.policy, paths=paths, denied_globs=(globs.escape(str(work)) + "/**/*.env",))
    plan = make_plan(permissions, str(work))
    text, _ = seatbelt.profile(plan)
    assert str(tmp_path) not in text and "(allow default)" not in text
    expected = {
        "write": ["new", ".gitignore", "sub/.git/x", "conf/keyring", "env"],
        "read": ["../outside", ".git", ".GIT/hooks/x", ".Codex", "conf/keys/public"],
        "deny": ["conf/keys", "conf/KEYS/private", "deep/old.env", "later/new.ENV", ".env/inside"],
    }
    rules = path_access.access_rules(permissions, str(work))
    for how, names in expected.items():
        for path in (os.path.normpath(work / name) for name in names):
            assert allows(plan, "file-read-data", path) == (how != "deny"), path
            assert allows(plan, "file-write-create", path) == (how == "write"), path
            assert (
                path_access.access(rules, path) if path_access.readable(permissions, str(work), path) else "deny"
            ) == how
    removable = [name for name in ("", "/conf", "/deep", "/new") if allows(plan, "file-write-unlink", f"{work}{name}")]
    assert removable == ["/new"]
    assert not allows(plan, "network-outbound", "") and allows(plan._replace(network=True), "network-outbound", "")


def test_the_limit_on_open_files_is_raised_as_far_as_allowed():
    code = (
        "import resource as r; from appserver.cli.startup import *; r.setrlimit(r.RLIMIT_NOFILE, (256, 900));"
        "raise_open_file_limit(); print(r.getrlimit(r.RLIMIT_NOFILE))"
    )
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[1] >= 900
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "(900, 900)\n"


@pytest.mark.parametrize("rule", ["(deny system-fcntl", "kern.grade_cputype", "__KMP_REGISTERED_LIB_", "cfprefsd"])
def test_the_macos_profile_has_the_rules_that_programs_need(tmp_path, rule):
    assert rule in seatbelt.profile(make_plan(WORKSPACE, str(tmp_path)))[0]


def test_the_matches_of_a_glob_do_not_lengthen_a_macos_rule(tmp_path):
    write(tmp_path, {f"{number}.env": "" for number in range(300)} | {"target": ""})
    (tmp_path / "link.env").symlink_to("target")
    plan = make_plan(Permissions(WORKSPACE.policy, denied_globs=(f"{tmp_path}/*.env",)), str(tmp_path))
    text, _ = seatbelt.profile(plan)
    assert max(line.count("(param") for line in text.splitlines()) < 100 and "cfprefsd" not in text
    assert [name for name in ("7.env", "target", "x") if allows(plan, "file-read-data", f"{tmp_path}/{name}")] == ["x"]


def test_the_sandbox_works_on_a_python_without_memfd_create(rig, monkeypatch):
    with_python(rig, monkeypatch, OLD_LIBC)
    client = rig.start()
    perform(rig, client, client.thread(sandbox="workspace-write"), shell("echo made > made.txt", login=False))
    assert os.listdir(rig.workspace) == ["made.txt"]


@pytest.mark.parametrize("more", ["", "import ctypes; ctypes.CDLL = lambda *_: open('/')"], ids=["python", "kernel"])
def test_an_idle_child_does_not_keep_waking_the_server_without_pidfd(rig, monkeypatch, more):
    with_python(rig, monkeypatch, OLD_LIBC + more)
    client = rig.start()
    perform(rig, client, client.thread(), shell("sleep 600", login=False, yield_time_ms=1500))
    process = psutil.Process(client.process.pid)
    before = process.num_ctx_switches().voluntary
    time.sleep(1)
    assert process.num_ctx_switches().voluntary - before < 25
