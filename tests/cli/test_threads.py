"""`appserver threads`."""

import json
import re

import pytest

from tests.harness.rig import say
from tests.harness.steps import talk
from tests.rollout.story import command, thaw

HOSTILE = "a\x1b]0;title\x07b\x9b2Jc\rd\u202ee"


@pytest.fixture
def ids(rig):
    return {name: expected["thread"]["id"] for name, expected in thaw(rig).items()}


def found(rig, *words):
    return [thread["id"] for thread in json.loads(command(rig, "threads", "--json", *words).stdout)]


def test_threads_are_listed_one_a_line_most_recently_used_first(rig, client):
    first, second = (talk(client, prompt)[0] for prompt in ("two\nlines", "other"))
    client.ask("thread/name/set", threadId=second, name="Named")
    client.turn(first, "again")
    rows = [
        re.fullmatch(r"(\S+)  [\d-]+ [\d:]+  (\S+)  (\S+) +\d+ +\?  (.*)", line)
        for line in command(rig, "threads").stdout.splitlines()
    ]
    assert [row.groups() for row in rows] == [
        (thread[-8:], str(rig.workspace), "scripted", title)
        for thread, title in ((first, "two lines"), (second, "Named"))
    ]
    cut = command(rig, "threads", "-n", "1")
    assert len(cut.stdout.splitlines()) == 1 and "--limit 0" in cut.stderr


def test_a_list_can_be_searched_and_filtered(rig, ids):
    assert set(found(rig, "--cwd", "/workspace")) == {ids[name] for name in ids.keys() - {"archived", "sub-agent"}}
    assert found(rig, "--search", "DELEG") == [ids["parent"]]
    assert found(rig, "-s", "everything") == [ids["fork"], ids["paginated"]]
    assert found(rig, "--archived") == [ids["archived"]]
    assert command(rig, "threads", "--cwd", ".").stdout == "No threads match.\n"


def test_a_search_finds_what_was_said_in_any_turn_and_shows_where(rig, client):
    rig.model.will(say("first"), say("Die Straße is (closed*)"))
    thread, (_, second) = talk(client, "one", "two")
    talk(client, "other")
    assert found(rig, "-s", "STRASSE") == [thread] and found(rig, "-s", "absent") == []
    row, where = command(rig, "threads", "-s", "(closed*").stdout.splitlines()
    assert row.startswith(thread[-8:]) and where == "    turn 2: Die Straße is (closed*)"
    assert [hit["turnId"] for hit in json.loads(command(rig, "threads", "-s", "straße", "--json").stdout)] == [second]


def test_a_home_that_is_not_there_has_no_threads_and_is_not_made(rig):
    rig.home = rig.root / "absent"
    assert found(rig) == [] and not rig.home.exists()


def test_a_tree_has_each_turn_under_the_one_that_started_it(rig, client, ids):
    thread, (root,) = talk(client, "root")
    child = client.turn(thread, "child", parentTurnId=root, rootTurnId=root)["id"]
    client.turn(thread, "apart", rootTurnId="elsewhere")
    client.turn(thread, "grandchild", parentTurnId=child, rootTurnId=root)
    client.turn(thread, "cousin", rootTurnId=root)
    drawn = re.sub(r" \S{36}  completed +", " ", command(rig, "threads", thread).stdout).splitlines()
    assert drawn[1:] == ["├─ root", "│  ├─ child", "│  │  └─ grandchild", "│  └─ cousin", "└─ apart"]
    turn, spawned = json.loads(command(rig, "threads", ids["parent"], "--json").stdout)["turns"]
    assert (turn["depth"], spawned["depth"]) == (0, 1)
    assert (spawned["threadId"], spawned["prompt"], spawned["rootTurnId"]) == (ids["sub-agent"], "[count]", turn["id"])


def test_a_thread_is_found_by_a_part_of_its_id_and_a_doubtful_name_is_refused(rig, ids):
    assert command(rig, "threads", ids["legacy"][-8:].upper()).stdout.startswith(ids["legacy"])
    doubtful, unknown = command(rig, "threads", "Everything"), command(rig, "threads", "nothing")
    assert doubtful.returncode == 1 and ids["fork"] in doubtful.stderr and ids["paginated"] in doubtful.stderr
    assert (unknown.returncode, unknown.stdout) == (1, "") and "matches `nothing`" in unknown.stderr


def test_no_text_of_a_thread_can_drive_the_terminal(rig, client):
    (folder := rig.workspace / HOSTILE).mkdir()
    rig.model.will(say(HOSTILE))
    thread, _ = talk(client, HOSTILE, cwd=str(folder))
    client.ask("thread/name/set", threadId=thread, name=HOSTILE)
    exports = [["export", thread, "--format", kind] for kind in ("markdown", "json", "memories")]
    for words in (["threads"], ["threads", "--json"], ["threads", HOSTILE], ["threads", HOSTILE + "?"], *exports):
        ran = command(rig, *words)
        assert "title" in ran.stdout + ran.stderr
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", ran.stdout + ran.stderr), words
    assert json.loads(command(rig, "export", thread, "--json").stdout)["name"] == HOSTILE


def test_a_terminal_without_unicode_gets_the_characters_spelled_out(rig, client, monkeypatch):
    thread, _ = talk(client, "café")
    monkeypatch.setattr(type(rig), "env", rig.env | {"PYTHONIOENCODING": "ascii"})
    assert command(rig, "threads", thread).stdout.endswith("caf\\xe9\n")
    assert json.loads(command(rig, "threads", "--json").stdout)[0]["preview"] == "café"


def test_a_long_chain_of_turns_is_drawn_with_a_bounded_indent(rig, client):
    thread, turn = client.thread(), None
    for number in range(30):
        turn = client.turn(thread, f"p{number}", parentTurnId=turn)["id"]
    assert command(rig, "threads", thread).stdout.splitlines()[-1].startswith(" " * 24 + f"└─ {turn}")
    assert json.loads(command(rig, "threads", thread, "--json").stdout)["turns"][-1]["depth"] == 29
