"""The instructions that a model gets from the project's folders."""

import pytest

from tests.harness.rig import call
from tests.harness.steps import PATCHING_MODEL, compact, patch, prompts, restart, shell
from tests.harness.tools import perform, write

pytestmark = pytest.mark.beyond


def test_claude_md_is_read_where_there_is_no_agents_md(rig, client):
    write(rig.workspace, {"CLAUDE.md": "Use tabs in HOUSE-STYLE.\n"})
    client.turn(client.thread(), "Hello.")
    assert "HOUSE-STYLE" in rig.model.saw()
    write(rig.workspace, {"AGENTS.md": "Use spaces.\n"})
    client.turn(client.thread(), "Hello.")
    assert "HOUSE-STYLE" not in rig.model.saw()


def test_a_subfolders_instructions_arrive_once_with_the_first_file_that_is_read_there(rig, client):
    write(rig.workspace, {"billing/AGENTS.md": "Amounts are in CENTS-ONLY.\n", "billing/tax.py": "rate = 19\n"})
    rig.model.will(call("read_file", path="billing/tax.py"), call("read_file", path="billing/tax.py", limit=1))
    client.turn(thread := client.thread(), "Look at the tax.")
    assert "CENTS-ONLY" not in rig.model.saw(0) and rig.model.saw().count("CENTS-ONLY") == 1
    first, second, third = (request["input"] for request in rig.model.requests)
    assert second[: len(first)] == first and third[: len(second)] == second

    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread)
    perform(rig, client, thread, call("read_file", path="billing/tax.py"))
    assert rig.model.saw().count("CENTS-ONLY") == 1 and prompts(client.turns(thread)) == ["Look at the tax.", "go"]
    compact(client, thread)
    perform(rig, client, thread, call("read_file", path="billing/tax.py"))
    assert rig.model.saw().count("CENTS-ONLY") == 1


def test_commands_and_patches_bring_them_too_but_not_from_where_the_model_may_not_read(rig):
    folders = {"a/CLAUDE.md": "OUTER", "a/b/AGENTS.md": "INNER", "c/AGENTS.md": "EDITED", "d/AGENTS.md": "DENIED"}
    write(rig.workspace, folders | {"node_modules/e/AGENTS.md": "FOREIGN", "../AGENTS.md": "BESIDE"})
    read = ["a/b/x", "d/x", "node_modules/e/x", "../x"]
    write(rig.workspace, dict.fromkeys(read, "x"))
    rig.configure(
        tables=f'[permissions.p.filesystem]\n"{rig.workspace}" = "write"\n"{rig.workspace}/d/AGENTS.md" = "deny"'
    )
    client = rig.start()
    rig.model.will(shell("; ".join(f"cat {path}" for path in read)), patch("*** Add File: c/new", "+x"))
    client.turn(client.thread(model=PATCHING_MODEL, permissions="p"), "go")
    saw = rig.model.saw()
    assert saw.index("OUTER") < saw.index("INNER") < saw.index("EDITED")
    assert not any(word in saw for word in ("DENIED", "FOREIGN", "BESIDE"))


def test_the_prompt_names_rg_only_where_it_is_installed(rig):
    (programs := rig.root / "programs").mkdir()
    rig.variables["PATH"] = str(programs)
    for installed in False, True:
        client = rig.start()
        client.turn(client.thread(), "Hello.")
        assert ("`rg`" in rig.model.saw(), "`grep`" in rig.model.saw()) == (installed, not installed)
        (programs / "rg").touch(0o755)
