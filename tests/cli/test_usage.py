"""`appserver usage`, and the tokens and cost that `threads` and `export` show."""

import json
import time

from appserver.cli.terminal.formatting import rounded
from tests.harness.rig import say
from tests.harness.steps import fork, talk
from tests.rollout.story import command


def spending(input_tokens, cached, output_tokens):
    *steps, completed = say("ok")
    completed["response"]["usage"] = {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
    }
    return [*steps, completed]


def usage(rig, *words):
    return json.loads(command(rig, "usage", "--json", *words).stdout)


def test_counts_keep_three_figures():
    assert [rounded(n) for n in (0, 999, 1000, 12_345, 999_600, 2_400_000)] == ["0", "999", "1k", "12.3k", "1M", "2.4M"]


def test_tokens_are_totalled_once_and_priced_where_the_price_is_known(rig, client):
    assert usage(rig)["rows"] == [] and usage(rig)["total"]["costUsd"] is None
    rig.configure(top=f'openai_base_url = "{rig.model.url}/v1"')
    client.ask("account/login/start", type="apiKey", apiKey="made-up")
    rig.model.will(spending(100_000, 80_000, 10_000), spending(50, 0, 5))
    priced, _ = talk(client, "priced", model="gpt-5", modelProvider="openai")
    unpriced, _ = talk(client, "unpriced")
    fork(client, priced)

    cost = 0.135  # Per million, gpt-5 lists $1.25 in, $0.125 cached and $10 out.
    by_model = usage(rig, "--by", "model")
    rows = [(row["model"], row["totalTokens"], row["cachedInputTokens"], row["costUsd"]) for row in by_model["rows"]]
    assert rows == [("gpt-5", 110_000, 80_000, cost), ("scripted", 55, 0, None)]
    assert (by_model["total"]["costUsd"], by_model["total"]["knownCostUsd"]) == (None, cost)
    assert [row["thread"] for row in usage(rig, "--by", "thread", "--since", "1h")["rows"]] == [priced, unpriced]

    _, *days, total = command(rig, "usage").stdout.splitlines()
    assert days[0].startswith(time.strftime("%Y")[:2]) and "━" * 16 in days[0]
    assert total.split() == ["total", "2", "100k", "80%", "10k", "$0.14+"]
    rows = {line.split()[0]: line.split()[3:] for line in command(rig, "threads").stdout.splitlines()}
    assert rows[priced[-8:]] == [str(rig.workspace), "gpt-5", "110k", "$0.14", "priced"]
    assert rows[unpriced[-8:]] == [str(rig.workspace), "scripted", "55", "?", "unpriced"]
    assert (
        "110,000 tokens in 1 request, with 80% of the input cached. Cost: $0.14."
        in command(rig, "export", priced).stdout
    )


def test_a_price_in_the_config_applies_to_requests_that_were_made_before_it_was_set(rig, client):
    rig.model.will(spending(1_000_000, 500_000, 100_000))
    talk(client, "unpriced so far")
    rig.configure(tables="prices.scripted = {input = 2, cached_input = 1, output = 10}")
    assert usage(rig)["total"]["costUsd"] == 2.5
