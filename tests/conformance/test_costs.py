"""A cost is right, is marked as an estimate, or is shown as unknown."""

import json

import pytest

from appserver.client.usage import TurnUsage
from tests.harness.rig import say
from tests.harness.steps import shell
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
