"""What searching costs, in the server's CPU time."""

import pytest

from tests.harness.steps import cpu_seconds


def occurrences(client, thread, term):
    found, cursor = [], None
    while cursor or not found:
        page = client.ask("thread/searchOccurrences", threadId=thread, searchTerm=term, limit=100, cursor=cursor)
        found, cursor = found + page["data"], page["nextCursor"]
        client.forget()
    return found


@pytest.mark.parametrize("marks", ["\u0301\u0316", "\u0f73\u0f73"], ids=["accents", "vowels that split in two"])
def test_a_prompt_full_of_accents_does_not_stall_a_search(client, marks):
    client.turn(client.thread(), "hello")
    client.ask("thread/search", searchTerm="hello")
    before = cpu_seconds(client)
    client.turn(client.thread(), "e" + marks * 35_000)
    client.ask("thread/search", searchTerm="hello")
    assert cpu_seconds(client) - before < 1


@pytest.mark.parametrize("sentence", ["the needle is here; ", "the needle is groß; "])
def test_paging_through_matches_does_not_cost_their_square(client, sentence):
    spent = []
    for count in 1000, 10_000:
        client.turn(thread := client.thread(), sentence * count)
        before = cpu_seconds(client)
        assert len(occurrences(client, thread, "needle")) == count
        spent.append(cpu_seconds(client) - before)
    assert spent[1] < 0.5 + 20 * spent[0]
