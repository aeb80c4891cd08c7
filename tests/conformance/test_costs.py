"""A cost is right, is marked as an estimate, or is shown as unknown."""

import json

import pytest

from appserver.client.usage import TurnUsage
from appserver.providers.events import Usage
from appserver.threads.state.budget import Budget
from tests.harness.rig import message, say
from tests.harness.steps import hold, shell
from tests.harness.vendors import launch
from tests.rollout.story import command

pytestmark = pytest.mark.beyond
PRICED = "prices.scripted = { input = 10, output = 30 }"


def counted(tokens_in, reply=None, **fields):
    *steps, completed = reply or say("ok")
    usage = {"input_tokens": tokens_in, "output_tokens": 10, "total_tokens": tokens_in + 10}
    return [*steps, {**completed, "response": {"id": "r", "usage": usage, **fields}}]


def uncounted(reply=None):
    return counted(0, reply, usage=None)


def as_openai(rig):
    rig.configure(top=f'openai_base_url = "{rig.model.url}/v1"\nmodel_context_window = 1000000')
    return launch(rig, 'model_provider="openai"', OPENAI_API_KEY="sk-made-up-000000000000")


def spend(rig, client, *replies, **params):
    thread = client.thread(**params)
    for reply in replies:
        rig.model.will(reply)
        client.turn(thread, "go")
    return thread


def bills(rig):
    return {row["thread"]: row for row in json.loads(command(rig, "usage", "--by", "thread", "--json").stdout)["rows"]}


def test_a_long_request_costs_the_same_beside_a_short_one(rig):
    client = as_openai(rig)
    sizes = [1000], [400_000], [1000, 400_000]
    short, long, both = (spend(rig, client, *map(counted, each), model="gpt-5.5") for each in sizes)
    rig.model.will(counted(1000, shell("true", login=False)), counted(400_000))
    in_one_turn = client.turn(client.thread(model="gpt-5.5"), "go")["usage"]
    cost = {thread: bill["costUsd"] for thread, bill in bills(rig).items()}
    assert cost[both] == pytest.approx(cost[short] + cost[long]) == TurnUsage.of(in_one_turn).cost_usd


def test_the_priority_tier_is_not_priced_as_the_standard_one(rig):
    client = as_openai(rig)
    usual = spend(rig, client, counted(100_000), model="gpt-5")
    fast = spend(rig, client, counted(100_000), model="gpt-5", serviceTier="fast")
    downgraded = spend(rig, client, counted(100_000, service_tier="default"), model="gpt-5", serviceTier="fast")
    rig.model.will(counted(100_000))
    turn = client.turn(once := client.thread(model="gpt-5"), "go", serviceTierForTurn="priority")
    cost = {thread: bill["costUsd"] for thread, bill in bills(rig).items()}
    assert [cost[thread] for thread in (usual, fast, downgraded, once)] == [0.1251, 0.2502, 0.1251, 0.2502]
    assert TurnUsage.of(turn["usage"]).cost_usd == 0.2502


def test_a_configured_price_is_for_its_own_tier(rig):
    rig.configure(tables=f'{PRICED}\nprices."scripted@flex" = {{ input = 1, output = 0 }}')
    client = rig.start()
    rig.model.default = lambda body: counted(1_000_000 // 10)
    turns = [client.turn(client.thread(serviceTier=tier), "go") for tier in (None, "flex", "priority")]
    assert [turn["usage"][0]["costUsd"] for turn in turns] == [1.0003, 0.1, None]


def test_a_request_whose_tokens_were_not_reported_is_not_free(rig):
    rig.configure(tables=PRICED)
    client = rig.start()
    one, two = spend(rig, client, counted(1000)), spend(rig, client, counted(1000), uncounted())
    billed = bills(rig)
    assert billed[two]["costUsd"] > 2 * billed[one]["costUsd"]
    assert (billed[one]["estimatedRequests"], billed[two]["estimatedRequests"]) == (0, 1)
    shown = command(rig, "usage")
    assert "~$" in shown.stdout and "estimated" in shown.stderr


def test_estimated_tokens_count_against_a_limit(rig, client):
    rig.model.default = lambda body: uncounted(shell(f"echo {len(rig.model.requests)}", login=False))
    turn = client.turn(client.thread(), "word " * 4000, limits={"tokens": 8000})
    assert turn["error"]["codexErrorInfo"] == "sessionBudgetExceeded"
    assert turn["usage"][0]["estimatedRequests"] == len(rig.model.requests) == 2


def test_an_answer_that_is_interrupted_or_breaks_off_is_estimated_and_a_refusal_is_free(rig, client):
    thread = client.thread()
    turn, gate = hold(rig, client, thread)
    client.ask("turn/interrupt", threadId=thread, turnId=turn)
    [interrupted] = client.finish(turn)["usage"]
    gate.set()
    denial = {"type": "response.failed", "response": {"error": {"code": "rate_limit_exceeded", "message": "no"}}}
    rig.model.will(message("word " * 400), 400, [denial])
    broken, refused, denied = (client.turn(thread, "go")["usage"][0] for _ in range(3))
    assert (interrupted["estimatedRequests"], broken["estimatedRequests"]) == (1, 1)
    assert interrupted["inputTokens"] > 100 and 400 <= broken["outputTokens"] <= 700
    assert refused["totalTokens"] == denied["totalTokens"] == 0
    stored = client.ask("thread/turns/list", threadId=thread, sortDirection="asc", includeUsage=True)["data"]
    assert stored[0]["usage"] == [interrupted]


@pytest.mark.parametrize("sizes", [(1000, 400_000), (400_000, 1000), (400_000, 400_000)])
def test_a_continued_turn_keeps_the_sizes_of_its_earlier_requests(sizes):
    whole, continued = Budget("whole", None, None), Budget("continued", None, None)
    for size in sizes:
        continued.restore(whole.usage)
        for budget in whole, continued:
            budget.begin_request("openai", "gpt-5.5")
            budget.charge("openai", "gpt-5.5", Usage(input=size, total=size))
        earlier, continued = continued, Budget("continued", None, None)
    assert earlier.usage == whole.usage and "rates" in whole.usage[0]
