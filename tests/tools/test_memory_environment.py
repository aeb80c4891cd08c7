"""The file tools reach files only through their environment, so they work on one that has no disk."""

import base64
import posixpath
from types import SimpleNamespace

import pytest

from appserver.environment.environment import FileFacts, Place, State
from appserver.tools.builtin.apply_patch import ApplyPatch
from appserver.tools.builtin.edit_file import EditFile, WriteFile
from appserver.tools.builtin.read_file import ReadFile
from appserver.tools.builtin.view_image import ViewImage
from appserver.tools.call import HookView, ToolCall, ToolError
from appserver.tools.host import Host
from appserver.tools.patch.seen_files import Seen
from tests.harness.asking import PIXEL

pytestmark = pytest.mark.anyio
PROJECT = "/no/such/project"


class MemoryEnvironment:
    shell = "/bin/sh"

    def __init__(self, **files):
        self.files = {f"{PROJECT}/{name}": data for name, data in files.items()}
        self.trips = 0

    async def read(self, paths, permissions, cwd):
        self.trips += 1
        return [self._facts(posixpath.normpath(posixpath.join(cwd, path))) for path in paths]

    async def write(self, edits):
        self.trips += 1
        if any(self.files.get(path) != (before and before.data) for path, before, _ in edits):
            raise OSError("Nothing was changed: a file has changed since it was read.")
        self.files |= {path: after and after.data for path, _, after in edits}
        self.files = {path: data for path, data in self.files.items() if data is not None}

    def _facts(self, path):
        state = State(self.files[path], 0o100644) if path in self.files else None
        place = Place(path, state, allowed=path.startswith(f"{PROJECT}/"))
        return FileFacts(path, place, place)


async def plan_on(environment, tool, **arguments):
    async def patched(changes):
        pass

    values = SimpleNamespace(tool_set="full", tool_output_token_limit=1000)
    permissions = SimpleNamespace(sandboxed=True, hides=False)
    parts = {
        "config": SimpleNamespace(values=values, rule_folders=()),
        "settings": SimpleNamespace(
            model="scripted", has_environment=True, cwd=PROJECT, permissions=permissions, approval_policy="on-request"
        ),
        "provider": SimpleNamespace(without_key=str, abilities=lambda model: SimpleNamespace(window=100_000)),
        "publisher": SimpleNamespace(start=list, complete=list),
        "tool_state": SimpleNamespace(environment_for=lambda settings: environment, seen=Seen()),
        "patched": patched,
    }
    host = Host(**dict.fromkeys(Host._fields) | parts)
    return await tool.prepare(arguments).make_plan(host, ToolCall("call", None, tool.name, arguments, HookView("")))


async def run_on(environment, tool, **arguments):
    return await (await plan_on(environment, tool, **arguments)).perform()


def framed(*body):
    return "\n".join(["*** Begin Patch", *body, "*** End Patch"])


async def test_a_patch_of_many_files_is_one_read_and_one_write():
    memory = MemoryEnvironment(a=b"one\r\ntwo\r\n", b=b"bye\n")
    body = ["*** Update File: a", "*** Move to: d/a", "-two", "+2", "*** Delete File: b", "*** Add File: c", "+new"]
    assert "A c\nM d/a\nD b\n" in await run_on(memory, ApplyPatch, input=framed(*body))
    assert memory.files == {f"{PROJECT}/d/a": b"one\r\n2\r\n", f"{PROJECT}/c": b"new\n"} and memory.trips == 2


async def test_a_patch_is_judged_by_its_environment_and_applies_whole_or_not_at_all():
    memory = MemoryEnvironment(a=b"one\n")
    with pytest.raises(ToolError, match="no such file"):
        await run_on(memory, ApplyPatch, input=framed("*** Delete File: a", "*** Delete File: missing"))
    plan = await plan_on(memory, ApplyPatch, input=framed("*** Delete File: a", "*** Add File: ../out"))
    assert "/no/such/out" in plan.approval.reason
    memory.files[f"{PROJECT}/a"] = b"mine\n"
    with pytest.raises(ToolError, match="has changed"):
        await plan.perform()
    assert memory.files == {f"{PROJECT}/a": b"mine\n"} and plan.item["status"] == "failed"


async def test_a_file_is_written_edited_and_read():
    memory = MemoryEnvironment(**{"a.json": b'{\n\t"old": 1\n}\n'})
    await run_on(memory, WriteFile, path="a.json", content={"port": 80})
    await run_on(memory, EditFile, path="a.json", old_text=80, new_text=8080)
    assert await run_on(memory, ReadFile, path="a.json") == '1\t{\n2\t\t"port": 8080\n3\t}'


async def test_an_image_is_viewed():
    memory = MemoryEnvironment(pixel=base64.b64decode(PIXEL), words=b"words")
    assert (await run_on(memory, ViewImage, path="pixel"))[0]["image_url"] == f"data:image/png;base64,{PIXEL}"
    for path, cause in ("words", "not a PNG"), ("missing", "no such file"):
        with pytest.raises(ToolError, match=cause):
            await run_on(memory, ViewImage, path=path)
