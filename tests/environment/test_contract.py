"""What every `Environment` does: this machine's, and another's through either executor."""

import contextlib
import os
import signal
import sys
from pathlib import Path

import anyio
import pytest
from codex_cli_bin import bundled_codex_path

from appserver.config.environments import add_executor
from appserver.config.layers import ConfigSource
from appserver.config.permissions import Permissions, from_mode, from_policy, lifted
from appserver.environment.environment import Edit, State
from appserver.environment.local import LocalEnvironment
from appserver.environment.remote.link import Link
from appserver.environment.remote.remote import RemoteEnvironment
from appserver.environment.thread_folder import ThreadFolder
from appserver.support.clock import new_id

pytestmark = pytest.mark.anyio
OURS = [str(Path(sys.executable).with_name("appserver"))]
THEIRS = ["bwrap", "--unshare-net", "--dev-bind", "/", "/", str(bundled_codex_path())]
ANYTHING = from_mode("danger-full-access")
WORKSPACE = from_policy({"type": "workspaceWrite", "excludeSlashTmp": True, "excludeTmpdirEnvVar": True})
every_kind = pytest.mark.parametrize("kind", ["local", "our executor", "the reference's executor"])


@contextlib.asynccontextmanager
async def opened(kind, root, monkeypatch):
    """The environment, and a folder to work in."""
    (home := root / "home").mkdir(), (work := root / "work").mkdir(), (root / ".ssh").mkdir()
    (root / ".ssh/id").write_text("MADE-UP-KEY")
    monkeypatch.setenv("HOME", str(root)), monkeypatch.setenv("CODEX_HOME", str(home))
    source = ConfigSource(home)
    async with source.resources.open():
        if kind == "local":
            environment = LocalEnvironment(ThreadFolder(home, new_id()))
        else:
            program, *args = [*(OURS if kind == "our executor" else THEIRS), "exec-server", "--listen", "stdio"]
            add_executor(source, {"id": "box", "program": program, "args": args, "env": {"CODEX_HOME": str(home)}})
            environment = RemoteEnvironment(Link(source, "box", new_id()))
        try:
            yield environment, work
        finally:
            await environment.close(keep_outputs=False)


def starting(environment, work, script, permissions=None, **options):
    variables = {"PATH": os.defpath, "GIVEN": "é"}
    confinement = permissions and (permissions, str(work))
    return environment.start(["/bin/sh", "-c", script], str(work), variables, confinement, **options)


async def run(*arguments, **options):
    heard = {"stdout": b"", "stderr": b""}

    async def hear(stream, data):
        heard[stream] += data

    async with starting(*arguments, **options) as process:
        return await process.run(hear), heard["stdout"], heard["stderr"]


async def until(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.02)


@every_kind
async def test_processes(kind, tmp_path, monkeypatch):
    async with opened(kind, tmp_path, monkeypatch) as (environment, work):
        said = await run(environment, work, 'echo "$GIVEN$HOME"; pwd; echo oops >&2; exit 3')
        assert said == (3, f"é\n{work}\n".encode(), b"oops\n")
        assert await run(environment, work, r"printf '\377\0' >&2; kill -9 $$", merge=True) == (137, b"\xff\0", b"")
        lines = b"".join(b"%d\n" % number for number in range(1, 500_001))
        assert await run(environment, work, "seq 500000") == (0, lines, b"")
        with pytest.raises(OSError, match="No such file"):
            await run(environment, work / "missing", ":")

        async with starting(environment, work, "read line; [ -t 0 ] && exit $line", terminal=(24, 80)) as process:
            await process.write(b"7\n")
            assert await process.wait() == 7
        async with starting(
            environment, work, "trap 'exit 9' INT; touch ready; while :; do sleep 0.1; done"
        ) as process:
            await until((work / "ready").exists)
            process.interrupt()
            assert await process.wait() == 9
        async with starting(environment, work, "echo $$ > draft; mv draft pid; exec sleep 600"):
            await until((work / "pid").exists)
        await until(lambda: not os.path.exists(f"/proc/{int((work / 'pid').read_text())}"))


@pytest.mark.parametrize("kind", ["local", "our executor"])
@pytest.mark.parametrize("name", ["INT", "QUIT"])
async def test_a_command_hears_the_signals_that_a_background_server_ignores(kind, name, tmp_path, monkeypatch):
    number = signal.Signals[f"SIG{name}"]
    before = signal.signal(number, signal.SIG_IGN)
    try:
        async with opened(kind, tmp_path, monkeypatch) as (environment, work):
            assert await run(environment, work, f"trap 'exit 9' {name}; kill -{name} $$") == (9, b"", b"")
    finally:
        signal.signal(number, before)


@every_kind
async def test_the_sandbox(kind, tmp_path, monkeypatch):
    async with opened(kind, tmp_path, monkeypatch) as (environment, work):
        assert await environment.sandbox_problem(WORKSPACE, str(work), pytest.fail) is None
        _, output, _ = await run(environment, work, "touch inside ../outside; cat ../.ssh/id; echo end", WORKSPACE)
        assert output == b"end\n" and (work / "inside").exists() and not (tmp_path / "outside").exists()
        (work / "private").write_text("HIDDEN")
        hiding = Permissions(WORKSPACE.policy, paths=((str(work / "private"), "deny"),))
        _, output, _ = await run(environment, work, "cat private; touch ../outside", lifted(hiding, str(work)))
        assert b"HIDDEN" not in output and (tmp_path / "outside").exists()
        (work / ".aws").symlink_to("../.ssh/id")
        for file in await environment.read(["private", "~/.ssh/id", ".aws"], hiding, str(work)):
            assert "denies" in file.problem and not file.target.state


@every_kind
async def test_reading(kind, tmp_path, monkeypatch):
    async with opened(kind, tmp_path, monkeypatch) as (environment, work):
        odd = os.fsdecode(b"caf\xc3\xa9 #?%41")
        (work / odd).write_bytes(b"\xff\0"), (tmp_path / "beyond").write_text("out"), (work / ".git").mkdir()
        (work / "link").symlink_to("../beyond")
        asked = [odd, "link", "new/file", ".git/config", ".git", "~/beyond"]
        plain, link, new, protected, folder, in_home = await environment.read(asked, WORKSPACE, str(work))
        assert (plain.path, plain.target.state.data, plain.target.allowed) == (str(work / odd), b"\xff\0", True)
        assert abs(plain.changed_ms - (work / odd).stat().st_mtime * 1000) < 2000
        assert (link.target.path, link.target.state.data, link.target.allowed) == (
            str(tmp_path / "beyond"),
            b"out",
            False,
        )
        assert link.entry.path == str(work / "link") and link.entry.state.is_link and link.entry.allowed
        assert new.target == (str(work / "new/file"), None, True) and not new.problem
        assert not protected.target.allowed and "folder" in folder.problem and in_home.target.state.data == b"out"


@every_kind
async def test_writing_is_all_or_nothing(kind, tmp_path, monkeypatch):
    async with opened(kind, tmp_path, monkeypatch) as (environment, work):
        (work / "kept").write_text("old"), (work / "gone").write_text("old"), (work / "kept").chmod(0o755)
        files = await environment.read(["kept", "gone", "deep/er/new"], WORKSPACE, str(work))
        kept, gone, new = (file.target for file in files)
        edits = [
            Edit(kept.path, kept.state, kept.state._replace(data=b"new")),
            Edit(gone.path, gone.state, None),
            Edit(new.path, None, State(b"made", None)),
        ]
        (work / "gone").write_text("the user's")
        with pytest.raises(OSError, match=r"Nothing was changed.*has changed since it was read"):
            await environment.write(edits)
        (work / "gone").write_text("old"), (work / "deep").symlink_to(tmp_path)
        with pytest.raises(OSError, match="Nothing was changed"):
            await environment.write(edits)
        assert (work / "kept").read_text() == "old" and (work / "gone").exists() and not (tmp_path / "er").exists()
        (work / "deep").unlink()
        await environment.write(edits)
        assert (work / "kept").read_text() == "new" and os.access(work / "kept", os.X_OK)
        assert (work / "deep/er/new").read_text() == "made" and not (work / "gone").exists()


@pytest.mark.parametrize("kind", ["local", "our executor"])
async def test_what_the_references_wire_lacks(kind, tmp_path, monkeypatch):
    async with opened(kind, tmp_path, monkeypatch) as (environment, work):
        (work / os.fsdecode(b"\xff")).write_text("odd"), (work / "link").symlink_to(os.fsdecode(b"\xff"))
        [file] = await environment.read(["link"], ANYTHING, str(work))
        await environment.write([Edit(file.target.path, file.target.state, State(b"even", None))])
        assert (work / "link").read_text() == "even"
        await environment.keep_output("long", b"one ")
        path = await environment.keep_output("long", b"two")
        assert (await run(environment, work, f"cat {path}", WORKSPACE))[1] == b"one two"
        async with starting(environment, work, "cat > typed", stdin=True) as process:
            await process.write(b"all")
            process.close_stdin()
            assert await process.wait() == 0 and (work / "typed").read_text() == "all"
        (tmp_path / ".profile").write_text("export FROM_PROFILE=yes")
        variables = {"HOME": str(tmp_path), "PATH": os.defpath}
        assert (await environment.shell_snapshot("/bin/sh", variables, None, pytest.fail)).variables["FROM_PROFILE"]
        _, output, _ = await run(environment, work, "head -c 30000000 /dev/zero")
        assert len(output) == 30_000_000


@every_kind
async def test_a_glob_hides_files_though_its_folder_is_a_link(kind, tmp_path, monkeypatch):
    async with opened(kind, tmp_path, monkeypatch) as (environment, work):
        (link := tmp_path / "link").symlink_to(work), (work / "a.env").write_text("HIDDEN")
        hiding = Permissions(WORKSPACE.policy, denied_globs=(f"{link}/**/*.env",))
        for file in await environment.read(["a.env", str(work / "a.env")], hiding, str(link)):
            assert not file.target.state and "denies" in file.problem
