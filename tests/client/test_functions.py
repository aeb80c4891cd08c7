"""The host's functions as tools."""

import asyncio
import datetime
import sys
import threading
from functools import partial
from typing import Annotated

import anyio
import pytest
from pydantic import BaseModel, Field

from appserver.client.function_tools import HostTool, host_tools
from tests.harness.rig import call, response
from tests.harness.steps import function, outputs

pytestmark = pytest.mark.anyio


class Place(BaseModel):
    city: str


def book(
    day: datetime.date, /, where: "Place", seats: Annotated[int, Field(description="How many.", gt=0)] = 1, schema=None
):
    """Book a trip.

    It cannot be cancelled.
    """
    return {"weekday": day.weekday(), "where": where, "seats": seats}


async def outcome(tool, arguments):
    result = await HostTool(tool).call(arguments)
    return result["success"], result["contentItems"][0]["text"]


async def test_a_signature_makes_the_schema_and_arguments_arrive_as_their_types():
    declared = HostTool(book).declaration
    schema = declared["inputSchema"]
    assert (declared["name"], declared["description"]) == ("book", "Book a trip.\n\nIt cannot be cancelled.")
    assert (list(schema["properties"]), schema["required"]) == (["day", "where", "seats", "schema"], ["day", "where"])
    assert schema["properties"]["seats"]["description"] == "How many."
    given = {"day": "2026-01-06", "where": {"city": "Oslo"}}
    assert await outcome(book, given) == (True, '{"weekday":1,"where":{"city":"Oslo"},"seats":1}')


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"day": "soon", "where": {"city": "Oslo"}}, "day: "),
        ({"day": "2026-01-06", "where": {}}, "where.city: "),
        ({"day": "2026-01-06", "where": {"city": "Oslo"}, "seats": 0}, "seats: "),
        ({"day": "2026-01-06", "where": {"city": "Oslo"}, "price": 0}, "price: "),
        (["2026-01-06"], "JSON object"),
    ],
)
async def test_bad_arguments_fail_the_call_and_are_named(arguments, named):
    success, text = await outcome(book, arguments)
    assert not success and named in text


async def test_what_a_partial_fixes_is_out_of_the_models_reach():
    def read(store, path: str, *, user: str):
        return f"{store} {path} {user}"

    tool = partial(read, "db", user="ada")
    assert list(HostTool(tool).declaration["inputSchema"]["properties"]) == ["path"]
    assert await outcome(tool, {"path": "a"}) == (True, "db a ada")
    assert not (await outcome(tool, {"path": "a", "user": "root"}))[0]


async def test_methods_exits_and_results_that_cannot_be_sent():
    class Desk:
        async def half(self):
            return "half \ud83d"

        def leave(self):
            sys.exit(2)

        async def orphan(self):
            raise asyncio.CancelledError

        def flood(self):
            return "x" * (9 << 20)

        def mumble(self):
            raise Mumbled

    class Mumbled(Exception):
        def __str__(self):
            return self.never_set

    success, text = await outcome(Desk().half, {})
    assert success and text.encode().startswith(b"half ")
    assert await outcome(Desk().leave, {}) == (False, "SystemExit: 2")
    assert await outcome(Desk().orphan, {}) == (False, "CancelledError: ")
    assert await outcome(Desk().mumble, {}) == (False, "Mumbled")
    assert "too long" in (await outcome(Desk().flood, {}))[1]


def test_what_cannot_be_a_tool_is_refused_at_once():
    def spread(*paths: str): ...
    def opaque(lock: threading.Thread): ...

    for tool, cause in (lambda: 1, "with a name"), (spread, "paths"), (opaque, "`opaque`"), ("book", "a function"):
        with pytest.raises(TypeError, match=cause):
            host_tools([tool])
    with pytest.raises(ValueError, match="two tools are named `book`"):
        host_tools([book, book])


async def test_tools_fail_alone_do_not_block_and_serve_a_resume_and_a_fork(rig, either):
    released = threading.Event()

    def divide(by: int) -> float:
        assert released.wait(20)  # Only the event loop sets it.
        return 6 / by

    def release(event):
        if event.method == "item/started" and event.params["item"]["type"] == "dynamicToolCall":
            released.set()

    rig.model.will(response(*(function("divide", {"by": by}) for by in (0, "x", 2))))
    async with either() as client:
        thread = await client.start(tools=[divide])
        result = await thread.run("go", on_event=release)
    assert [item["success"] for item in result.items if "success" in item].count(True) == 1
    assert "ZeroDivisionError" in rig.model.saw() and "Invalid arguments: by" in rig.model.saw()
    async with either() as client:
        resumed = await client.resume(thread.id, tools=[divide])
        for handle, by in (resumed, 4), (await resumed.fork(), 5):
            rig.model.will(call("divide", by=by))
            await handle.run("again")
            assert str(6 / by) in str(outputs(rig.model.requests[-1])[-1])


async def test_a_second_resume_does_not_run_a_tool_again_and_an_interrupt_cancels_it(rig, connected):
    calls, cancelled = [], anyio.Event()

    async def linger():
        calls.append(1)
        try:
            await client.resume(thread.id)
            await thread.interrupt()
            await anyio.sleep_forever()
        finally:
            cancelled.set()

    rig.model.will(call("linger"))
    async with connected() as client:
        thread = await client.start(tools=[linger])
        assert (await thread.run("go")).status == "interrupted"
        with anyio.fail_after(20):
            await cancelled.wait()
    assert calls == [1]
