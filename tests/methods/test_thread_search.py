"""Finding what was said."""

import shutil
import time

import pytest

from appserver.rollout.message_search import Searchable
from tests.harness.rig import say
from tests.harness.steps import listed, refusal, restart, shell, talk, with_one_turn


def found(client, term, **params):
    return [hit["thread"]["id"] for hit in client.ask("thread/search", searchTerm=term, **params)["data"]]


def test_a_term_is_text_in_any_script_and_case(rig, client):
    said = 'Straße ΣΊΣΥΦΟΣ 数据库 café 100% a_b "quoted" NEAR(x) -not * back\\slash nul\0byte 😀'
    thread, _ = talk(client, said)
    talk(client, "100 ab quoted NEAR not")
    hits = [
        "STRASSE",
        "σίσυφος",
        "数据",
        "库",
        "cafe\u0301",
        "100%",
        "a_b",
        '"quoted"',
        "near(x",
        "-not",
        "*",
        "k\\s",
        "l\0b",
        "😀",
    ]
    assert [term for term in hits if found(client, term) != [thread]] == []
    assert [
        term for term in ("%%", "a_c", "quoted OR x", '"', "café 1000") if found(client, term) not in ([], [thread])
    ] == []
    assert found(client, "quoted OR x") == found(client, "%%") == []
    assert refusal(client, "thread/search", searchTerm=" ")[0] == -32600


def test_the_index_follows_turns_reverts_archives_and_deletes_made_anywhere(rig, client):
    other = rig.start()
    rig.model.will(shell("echo walrus", login=False), say("about a narwhal"))
    thread, _ = talk(client, "first")
    assert (found(other, "narwhal"), found(other, "walrus")) == ([thread], [])
    second = client.turn(thread, "now a platypus")["id"]
    assert found(other, "platypus") == found(other, "narwhal") == [thread]
    client.ask("thread/revert", threadId=thread, beforeTurnId=second)
    assert (found(other, "platypus"), found(client, "narwhal")) == ([], [thread])
    client.ask("thread/archive", threadId=thread)
    assert (found(other, "narwhal"), found(other, "narwhal", archived=True)) == ([], [thread])
    client.ask("thread/delete", threadId=thread)
    assert [path for path in rig.home.rglob("*") if path.is_file() and b"narwhal" in path.read_bytes()] == []


@pytest.mark.parametrize("linked", ["sessions", "sessions/*/*/*", "sessions/*/*/*/*.jsonl"])
def test_the_index_follows_a_rollout_behind_a_symbolic_link(rig, client, linked):
    thread, _ = talk(client, "first")
    [path] = rig.home.glob(linked)
    path.symlink_to(path.rename(rig.root / "elsewhere"))
    other = rig.start()
    assert (found(other, "first"), found(other, "platypus")) == ([thread], [])
    client.turn(thread, "now a platypus")
    assert found(other, "platypus") == [thread]


def test_the_index_follows_a_home_whose_threads_are_put_back_from_a_backup(rig, client):
    thread, _ = talk(client, "first")
    shutil.copytree(rig.home / "sessions", rig.root / "backup")
    client.turn(thread, "now a platypus")
    client = restart(rig, client)
    assert found(client, "platypus") == [thread]
    (rig.home / "sessions").rename(rig.root / "old")
    (rig.root / "backup").rename(rig.home / "sessions")
    assert (found(client, "first"), found(client, "platypus")) == ([thread], [])


def test_results_come_in_pages_whatever_has_happened_to_the_index(rig, client):
    threads = [talk(client, f"common {n}")[0] for n in range(5)]
    assert found(client, "common") == threads[::-1]
    client = restart(rig, client)
    (rig.home / "appserver/texts.sqlite").write_bytes(b"not a database" * 100)
    page = client.ask("thread/search", searchTerm="common", limit=3, sortDirection="asc")
    rest = found(client, "common", cursor=page["nextCursor"], sortDirection="asc")
    assert ([hit["snippet"] for hit in page["data"]], rest) == (["common 0", "common 1", "common 2"], threads[3:])


def test_occurrences_give_the_turn_the_item_and_a_range_in_utf_16(rig, client):
    rig.model.will(say("😀 Otter,\n\nand OTTER"))
    thread, [turn, _] = talk(client, "an otter?", "none here")
    first = client.ask("thread/searchOccurrences", threadId=thread, searchTerm="otter", limit=2)
    rest = client.ask("thread/searchOccurrences", threadId=thread, searchTerm="otter", cursor=first["nextCursor"])
    hits = first["data"] + rest["data"]
    ranges = [(hit["snippet"], *hit["snippetMatchRange"].values()) for hit in hits]
    assert ranges == [("an otter?", 3, 8), ("😀 Otter, and OTTER", 3, 8), ("😀 Otter, and OTTER", 14, 19)]
    [listed_turn] = client.ask("thread/turns/list", threadId=thread, cursor=hits[0]["turnCursor"], limit=1)["data"]
    assert (listed_turn["id"], listed_turn["items"][0]["id"], rest["nextCursor"]) == (turn, hits[0]["itemId"], None)


def test_a_snippet_marks_its_match_after_letters_that_fold_to_two():
    [snippet] = Searchable("ß" * 100 + " Maße " + "x" * 200).snippets("MASSE")
    assert snippet.text[snippet.start : snippet.end] == "Maße"
    assert snippet.text.startswith("... ß") and snippet.text.endswith("x ...")


def test_a_thread_written_by_a_clock_that_ran_ahead_does_not_stay_on_top(rig, client):
    wrong, path = with_one_turn(client)
    client.close()
    path.write_text(path.read_text().replace(time.strftime('"%Y-', time.gmtime()), '"2199-'))
    client = rig.start()
    later, _ = talk(client, "later")
    for key in ("created_at", "updated_at", "recency_at"):
        assert listed(client, sortKey=key) == [later, wrong]
    client.ask("thread/resume", threadId=wrong)
    client.turn(wrong, "by the right clock")
    assert listed(client, sortKey="updated_at") == [wrong, later]
    client.turn(later, "again")
    assert listed(client, sortKey="updated_at") == [later, wrong]
