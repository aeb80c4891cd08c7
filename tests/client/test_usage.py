"""What a turn spends, and the limits on that."""

import subprocess
import sys
import threading

import pytest

from appserver.client import RpcError, TurnFailed, TurnUsage
from tests.harness.delegating import play, spawn, wait
from tests.harness.rig import message, response, say
from tests.harness.steps import function, shell

pytestmark = pytest.mark.anyio


def row(model="gpt-4o", cost=None):
    counts = {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100}
    return {"provider": "openai", "model": model, "requests": 1, "costUsd": cost, **counts}


def test_a_cost_is_the_servers_or_the_list_price_and_never_a_guess():
    listed, reported, unknown = (TurnUsage.of([each]) for each in (row(), row(cost=0.5), row("no-such-model")))
    assert (listed.cost_usd, reported.cost_usd, (listed + reported).cost_usd) == (0.0035, 0.5, 0.5035)
    assert (unknown.cost_usd, (listed + unknown).cost_usd, TurnUsage().cost_usd) == (None, None, None)
    assert (TurnUsage() + listed + unknown).total_tokens == 2200
    assert TurnUsage.of([row(cost=0.0)]).cost_usd == 0


def test_libraries_are_imported_only_when_they_are_used():
    script = """
import sys, appserver.client.connection.link
assert not {"appserver.client.client", "appserver.client.transcript"} & sys.modules.keys()
from appserver.client import *
assert not {"pydantic", "wsproto", "genai_prices"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


async def test_usage_is_the_turns_own_with_its_sub_agents(rig, either):
    play(rig, delegate=[spawn("work"), wait, say("done", tokens=100)], work=[say("worked", tokens=1000)])
    async with either() as client:
        thread = await client.start()
        await thread.run("earlier")
        usage = (await thread.run("delegate")).usage
        assert (usage.requests, usage.input_tokens, usage.output_tokens, usage.total_tokens) == (4, 1116, 4, 1120)
        assert usage.cost_usd is None
        assert (await thread.compact()).usage.requests == 1


@pytest.mark.parametrize("limit", [{"max_requests": 3}, {"max_tokens": 25}, {"limits": {"requests": 3}}], ids=str)
async def test_a_runaway_turn_stops_at_its_limit_and_the_thread_goes_on(rig, either, limit):
    gate = threading.Event()  # The reference may begin a fourth request before the interrupt reaches it.
    rig.model.will(*(response(function("missing", {"n": n})) for n in range(3)))
    rig.model.default = lambda body: say(gate, "ok")
    async with either() as client:
        thread = await client.start()
        with pytest.raises(TurnFailed, match=r"limit of (3 requests|25 tokens)") as caught:
            await thread.run("loop", **limit)
        result = caught.value.result
        assert (result.usage.requests, result.error["codexErrorInfo"]) == (3, "sessionBudgetExceeded")
        gate.set()
        assert (await thread.run("go on", max_requests=1)).status == "completed"


async def test_the_references_sub_agents_are_stopped_too(rig, on_reference):
    play(rig, delegate=[spawn("work"), wait], work=[shell(f"sleep 0.0{n}") for n in range(50)])
    async with on_reference() as client:
        with client.events() as events:
            with pytest.raises(TurnFailed, match="limit of 4 requests"):
                await (await client.start()).run("delegate", max_requests=4)
            ended = (event.params["turn"]["status"] async for event in events if event.method == "turn/completed")
            assert [await anext(ended), await anext(ended)] == ["interrupted"] * 2


async def test_the_reference_is_stopped_if_its_provider_reports_no_usage(rig, on_reference):
    def uncounted(body):
        steps = response(*(step for _ in range(10) for step in message("more")), function("missing", {}))
        del steps[-1]["response"]["usage"]
        return steps

    rig.model.default = uncounted
    async with on_reference() as client:
        with pytest.raises(TurnFailed, match="reports no usage"):
            await (await client.start()).run("loop", max_requests=3)


async def test_a_price_in_the_config_gives_a_cost_that_the_history_keeps(rig, connected):
    rig.configure(tables="prices.scripted = {input = 1000, output = 2000}")
    async with connected() as client:
        thread = await client.start()
        usage = (await thread.run("hi")).usage
        [stored] = await thread.turns()
    assert usage == stored.usage and usage.cost_usd == stored.usage.cost_usd == 0.011


async def test_a_limit_that_cannot_be_kept_is_refused(rig, on_reference):
    async with on_reference() as client:
        with pytest.raises(ValueError, match="would ignore `max_turn_requests`"):
            await client.start(config={"max_turn_requests": 3})
        with pytest.raises(TypeError, match="give it to `run`"):
            await client.start(max_requests=3)
        thread = await client.start()
        with pytest.raises(RpcError, match="would ignore `limits`"):
            await client.request("turn/start", {"threadId": thread.id, "input": [], "limits": {"requests": 1}})
        for limit in {"max_requests": 0}, {"max_tokens": "9"}, {"limits": {"dollars": 1}}:
            with pytest.raises(ValueError, match=r"at least 1|not dollars"):
                await thread.run("go", **limit)
    assert not rig.model.requests
