"""What a host needs of the Python library."""

import asyncio
import threading
from functools import partial

import pytest
from pydantic import BaseModel

from appserver.client import connect
from appserver.client.errors import ThreadArchived, ThreadBusy, ThreadEmpty, ThreadNotFound
from tests.harness.rig import call, say

beyond = pytest.mark.beyond


def library(rig):
    return connect([rig.binary, "app-server"], env=rig.env, cwd=rig.workspace)


@beyond
def test_library_returns_when_a_finished_prompt_is_sent_again(rig):
    async def host():
        async with library(rig) as client:
            thread = await client.resume_or_start()
            first = await thread.run("job", clientUserMessageId="job-1")
            again = await asyncio.wait_for(thread.run("job", clientUserMessageId="job-1"), 5)
            assert (again.turn_id, again.text) == (first.turn_id, first.text)

    asyncio.run(host())


@beyond
def test_library_serves_a_tool_parses_the_answer_and_counts_tokens(rig):
    class Verdict(BaseModel):
        urgent: bool

    def lookup(ticket: int) -> str:
        """Returns the text of a ticket."""
        return f"ticket {ticket + 1} is on fire"

    async def host():
        async with library(rig) as client:
            return await (await client.start(tools=[lookup])).run("triage", output=Verdict)

    rig.model.will(call("lookup", ticket=6), say('{"urgent": true}', tokens=4000))
    result = asyncio.run(host())
    assert "ticket 7 is on fire" in rig.model.saw() and "Returns the text of a ticket." in str(rig.model.requests[0])
    assert (result.output, result.usage.total_tokens, result.usage.requests) == (Verdict(urgent=True), 4010, 2)


@beyond
def test_library_obeys_options_in_snake_case(rig):
    async def host():
        async with library(rig) as client:
            await (await client.resume_or_start(approval_policy="untrusted")).run("go")

    rig.model.will(call("exec_command", cmd="touch unasked", login=False))
    asyncio.run(host())
    assert not (rig.workspace / "unasked").exists()


@beyond
@pytest.mark.anyio
@pytest.mark.parametrize("steps", [1, 20], ids=["at once", "as it waits"])
async def test_a_run_that_is_cancelled_twice_does_not_swallow_the_next_prompt(rig, steps):
    rig.model.default = lambda body: say("ok") if b"wanted" in body else say("first", threading.Event())
    async with library(rig) as client:
        thread = await client.start()
        task = asyncio.create_task(thread.run("given up"))
        for _ in range(2):
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
        await asyncio.gather(task, return_exceptions=True)
        result = await asyncio.wait_for(thread.run("wanted"), rig.timeout)
        given_up, turn = await thread.turns()
    assert (given_up.status, turn.turn_id) == ("interrupted", result.turn_id)
    assert [item["content"][0]["text"] for item in turn.items if item["type"] == "userMessage"] == ["wanted"]


async def cancelled(call):
    task = asyncio.create_task(call)
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


@beyond
@pytest.mark.anyio
@pytest.mark.parametrize("verb", ["start", "resume", "fork"])
async def test_threads_whose_start_was_cancelled_are_let_go(rig, verb):
    rig.configure(top="thread_unload_delay_secs = 0")
    async with library(rig) as client, asyncio.timeout(rig.timeout):
        thread = await client.start()
        await thread.run("hello")
        await thread.close()
        for _ in range(10):
            await cancelled(
                {"start": client.start, "resume": partial(client.resume, thread.id), "fork": thread.fork}[verb]()
            )
        await client.request("thread/read", {"threadId": thread.id})
        await (await client.start()).close()
        while (await client.request("thread/loaded/list", {}))["data"]:
            await asyncio.sleep(0.05)


@beyond
@pytest.mark.anyio
async def test_a_resume_that_follows_a_cancelled_one_stays_subscribed(rig):
    async with library(rig) as client, asyncio.timeout(rig.timeout):
        thread = await client.start()
        await thread.run("hello")
        await thread.close()
        await cancelled(client.resume(thread.id))
        assert (await (await client.resume(thread.id)).run("again")).text == "ok"


@pytest.mark.anyio
@pytest.mark.parametrize("server", ["ours", "the reference"])
async def test_refusals_have_types(rig, reference, server):
    program = rig.binary if server == "ours" else reference
    async with library(rig) as holder, connect([program, "app-server"], env=rig.env, cwd=rig.workspace) as client:
        held, archived = await holder.start(), await holder.start()
        for thread in held, archived:
            await thread.run("hello")
        await archived.archive()
        refused = {
            ThreadNotFound: client.resume("01900000-0000-7000-8000-000000000000"),
            ThreadBusy: client.resume(held.id),
            ThreadArchived: client.resume(archived.id),
            ThreadEmpty: client.request("thread/turns/list", {"threadId": (await client.start()).id}),
        }
        for kind, request in refused.items():
            with pytest.raises(kind) as caught:
                await request
            assert program == reference or caught.value.data["reason"].lower() == kind.__name__.lower()
