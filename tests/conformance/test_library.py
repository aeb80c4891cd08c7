"""What a host needs of the Python library."""

import asyncio

import pytest
from pydantic import BaseModel

from appserver.client import connect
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
