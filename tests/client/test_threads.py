"""A thread's whole life, questions, and prompts that are sent again."""

import asyncio
import json
import os
import signal
import sys
import threading

import pytest

from appserver.client import RpcError, ServerExited, TurnFailed, connect
from tests.harness import tiny_mcp
from tests.harness.rig import call, response, say
from tests.harness.steps import function, shell

pytestmark = pytest.mark.anyio

DELTA = "item/agentMessage/delta"


async def test_a_threads_whole_life(rig, either):
    async with either() as client:
        with pytest.raises(RpcError):
            await client.resume("00000000-0000-7000-8000-000000000000")
        thread = await client.start(instructions="Be brief.", cwd=rig.workspace)
        assert await thread.turns() == []
        rig.model.will(say("A Giraffe."))
        first = await thread.run("What is it?")
        fork = await thread.fork()
        await fork.run("And then?")
        assert [item["type"] for item in (await thread.compact()).items] == ["contextCompaction"]
        assert [turn.text for turn in await fork.turns()] == ["A Giraffe.", "ok"]
        assert (await thread.turns())[0].messages == first.messages

        await thread.rename("zoo")
        await fork.delete()
        [listed] = await client.threads()
        assert (listed.id, listed.name, listed.preview) == (thread.id, "zoo", "What is it?")
        assert [(hit.id, hit.snippet) for hit in await client.threads(search="giraffe")] == [(thread.id, "A Giraffe.")]
        assert await client.threads("zebra") == await client.threads(limit=0) == []
        assert any(model.is_default for model in await client.models())

        await thread.close()
        with pytest.raises(RpcError, match="is closed"):
            await thread.run("anyone there?")
        await (await client.resume(thread.id)).archive()
        assert (await client.threads(), len(await client.threads(archived=True))) == ([], 1)
        await client.unarchive(thread.id)
        assert (await (await client.resume(thread.id)).run("back")).text == "ok"


async def test_a_steer_joins_the_running_turn_and_a_close_interrupts_it(rig, connected):
    gate = threading.Event()
    rig.model.will(say("half", gate), say("steered"), say("half", gate))
    async with connected() as client:
        thread = await client.start()
        with pytest.raises(RpcError, match="no active turn"):
            await thread.steer("too early")

        async def steer(event):
            if event.method == DELTA and event.params["delta"] == "half":
                await thread.steer("change of plan")

        assert (await thread.run("go", on_event=steer)).text == "steered" and "change of plan" in rig.model.saw()
        result, _ = await asyncio.gather(thread.run("slow"), thread.close())
        assert result.status == "interrupted"
    gate.set()


async def test_a_turns_own_tool_and_handler_cannot_make_it_wait_for_itself(rig, connected):
    async def recurse():
        return (await thread.run("inner")).text

    async def close(event):
        if event.method == "turn/started":
            await thread.close()

    rig.model.will(call("recurse"))
    async with connected() as client:
        thread = await client.start(tools=[recurse])
        assert (await thread.run("go")).text == "ok" and "use another thread" in rig.model.saw()
        await thread.run("again", on_event=close)
        assert await client.request("thread/unsubscribe", {"threadId": thread.id}) == {"status": "notSubscribed"}


async def test_files_are_diffed_undone_a_turn_at_a_time_and_redone(rig, connected):
    async with connected() as client:
        thread = await client.start()
        assert not (await thread.undo()).applied
        for name in "ab":
            rig.model.will(shell(f"echo {name} >{name}"))
            result = await thread.run("write")
        await thread.run("change nothing")
        assert (await thread.diff()).files == {"a": "add", "b": "add"}
        assert "+b" in (diff := await thread.diff(result.turn_id)).text and "+a" not in diff.text
        (rig.workspace / "b").write_text("mine")
        assert (await thread.undo()).conflicts == ["b"]
        assert (await thread.undo(force=True)).files == {"b": "delete"}
        assert (await thread.undo()).files == {"a": "delete"} and not list(rig.workspace.iterdir())
        assert (await thread.redo()).applied and (rig.workspace / "a").exists()


async def test_questions_and_forms_reach_the_handler(rig, either):
    args = json.dumps([tiny_mcp.__file__, str(rig.root / "mcp.log")])
    server = f'[mcp_servers.tiny]\ncommand = "{sys.executable}"\nargs = {args}\nrequired = true'
    rig.configure(features="default_mode_request_user_input = true", tables=server)
    options = [{"label": label, "description": "."} for label in ("Tea", "Coffee")]
    questions = [{"id": name, "header": "h", "question": f"{name}?", "options": options} for name in ("drink", "skip")]
    rig.model.will(
        call("request_user_input", questions=questions), response(function("ask", {}, namespace="mcp__tiny"))
    )
    asked = []

    async def answer(question):
        asked.append((question.text, question.options, question.form is not None))
        return {"colour": "teal"} if question.form else {"drink?": "Cocoa"}.get(question.text)

    async with either(on_question=answer, on_approval=lambda approval: "accept") as client:
        await (await client.start(approval_policy="on-request")).run("ask")
    labels = ["Tea", "Coffee"]
    assert asked == [("drink?", labels, False), ("skip?", labels, False), ("Which colour?", [], True)]
    assert "Cocoa" in rig.model.saw() and "teal" in rig.model.saw()


async def test_a_repeated_prompt_gives_its_first_result_and_runs_nothing(rig, either):
    rig.model.will(shell("echo worked"), say("first"), 400)
    async with either() as client:
        thread = await client.start()
        first, twin = await asyncio.gather(*(thread.run("job", client_user_message_id="1") for _ in range(2)))
        with pytest.raises(TurnFailed):
            await thread.run("doomed", client_user_message_id="2")
        fleeting = await client.start(ephemeral=True)
        assert len({(await fleeting.run("job", client_user_message_id="1")).turn_id for _ in range(2)}) == 1
    async with either() as client:
        thread = await client.resume(thread.id)
        again = await thread.run("job", client_user_message_id="1")
        with pytest.raises(TurnFailed):
            await thread.run("doomed", client_user_message_id="2")
    assert first.messages == twin.messages == again.messages and len(rig.model.requests) == 4


async def test_a_repeated_prompt_whose_server_was_killed_is_reported_as_interrupted(rig, connected):
    gate, pidfile = threading.Event(), rig.root / "pid"
    rig.model.will(shell("echo worked"), say("half", gate))

    def kill(event):
        if event.method == DELTA:
            os.kill(int(pidfile.read_text()), signal.SIGKILL)

    command = ["sh", "-c", 'echo $$ >"$0"; exec "$1" app-server', pidfile, rig.binary]
    with pytest.raises(ServerExited):
        async with connect(command, rig.env, rig.workspace) as client:
            thread = await client.start()
            await thread.run("job", client_user_message_id="1", on_event=kill)
    gate.set()
    async with connected() as client:
        result = await (await client.resume(thread.id)).run("job", client_user_message_id="1", output=int)
    assert (result.status, result.output, result.usage.cost_usd) == ("interrupted", None, None)
    assert "worked" in result.messages[1]["content"] and len(rig.model.requests) == 2
