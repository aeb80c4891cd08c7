"""A torn, padded, doubled or garbled record costs that record alone."""

import json
from collections import Counter
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appserver.protocol.base import validator
from appserver.protocol.threads import WireThread
from appserver.rollout.summary import summarize
from appserver.rollout.wire_turns import shown_turn
from appserver.store.files.file_rollout import FileRollout
from appserver.store.files.layout import RolloutFile
from tests.harness.steps import install, listed
from tests.rollout.story import FROZEN, context, marks, thaw

EXPECTED = json.loads((FROZEN / "expected.json").read_text())
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
# Those without a revert, whose loss would bring turns back.
threads = st.sampled_from(["paginated", "extended", "parent", "sub-agent", "archived", "crashed-stream"])
WRONG = [None, True, -1, 1.5, 2**63, "", "x\0", [], [None], {}, {"type": 1}]


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Opens these lines as a thread's rollout. Returns the thread as a client has it, and the model's context."""
    home, wire = tmp_path_factory.mktemp("home"), validator(WireThread)

    def open_as(name, lines):
        path = home / EXPECTED[name]["thread"]["path"].rpartition("/")[2]
        path.write_bytes(b"".join(lines))
        rollout = FileRollout(home, RolloutFile.at(str(path)))
        thread = summarize(rollout).thread | {
            "turns": [shown_turn(rollout, t, "full") for t in rollout.fold.history.turns]
        }
        wire.validate_python(thread | {"turns": [turn | {"items": []} for turn in thread["turns"]]}, strict=True)
        told = [item.decode() for item in rollout.fold.context.read(rollout.payload_at, "scripted")]
        calls = [item["call_id"] for item in told if item["type"] in ("function_call", "custom_tool_call")]
        assert calls == [item["call_id"] for item in told if item["type"].endswith("_output") and item.get("call_id")]
        return thread, told

    return open_as


@cache
def lines_of(name):
    return (FROZEN / "home" / EXPECTED[name]["thread"]["path"]).read_bytes().splitlines(keepends=True)


def assert_only_this_is_lost(opened, name, position, damaged):
    lines = lines_of(name)
    (whole, told), (thread, left) = (
        opened(name, lines),
        opened(name, [*lines[:position], damaged, *lines[position + 1 :]]),
    )
    record = json.loads(lines[position])
    at_stake = Counter(marks(record))
    if call_id := record["payload"].get("call_id"):  # An output means nothing without its call.
        at_stake += Counter(marks([item for item in told if item.get("call_id") == call_id]))
    if record["type"] == "appserver_text":  # The message is whole but for this piece.
        at_stake["streaming"] += 1
    assert Counter(marks(whole["turns"])) - Counter(marks(thread["turns"])) <= at_stake
    assert Counter(marks(told)) - Counter(marks(left)) <= at_stake
    assert {turn["id"] for turn in whole["turns"]} <= {turn["id"] for turn in thread["turns"]}


def places(value, path=()):
    members = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [found for key, member in members for found in [(*path, key), *places(member, (*path, key))]]


def with_member(line, path, value):
    record = holder = json.loads(line)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return json.dumps(record).encode() + b"\n"


@seeded
@given(st.sampled_from(sorted(EXPECTED)), st.floats(0, 1))
def test_a_rollout_cut_at_any_byte_opens_with_every_whole_line(opened, name, fraction):
    data = b"".join(lines_of(name))
    cut = data[: round(len(data) * fraction)]
    end = data.rfind(b"\n", 0, len(cut) + 1) + 1
    (thread, told), (whole, expected) = opened(name, [cut]), opened(name, [data[:end]])
    assert (thread["turns"], told) == (whole["turns"], expected)


@seeded
@given(threads, st.data())
def test_a_torn_or_garbled_line_costs_that_line_alone(opened, name, data):
    position = data.draw(st.integers(0, len(lines_of(name)) - 1))
    line = lines_of(name)[position]
    start = data.draw(st.integers(0, len(line) - 2))
    ending = st.sampled_from([b"", b"\n", b"\0" * 50, b"\xff\xfe" + line[start:], b"\n" + line[start + 1 :]])
    assert_only_this_is_lost(opened, name, position, line[:start] + data.draw(ending))


def test_a_token_count_too_large_to_encode_costs_its_record_alone(tmp_path):
    *earlier, last = [line for line in lines_of("paginated") if b"session_meta" in line or b'"token_count"' in line]
    huge = with_member(last, ("payload", "info", "total_token_usage", "total_tokens"), 1e308)
    path = tmp_path / EXPECTED["paginated"]["thread"]["path"].rpartition("/")[2]
    path.write_bytes(b"".join([*earlier, huge]))
    fold = FileRollout(tmp_path, RolloutFile.at(str(path))).fold
    before = json.loads(earlier[-1])["payload"]["info"]["total_token_usage"]["total_tokens"]
    assert (fold.usage["total"]["totalTokens"], len(fold.damaged)) == (before, 1)


@seeded
@given(threads, st.sampled_from(WRONG), st.data())
def test_a_member_of_the_wrong_type_costs_its_record_at_most(opened, name, wrong, data):
    position = data.draw(st.integers(0, len(lines_of(name)) - 1))
    line = lines_of(name)[position]
    path = data.draw(st.sampled_from(places(json.loads(line))))
    assert_only_this_is_lost(opened, name, position, with_member(line, path, wrong))


@seeded
@given(st.sampled_from(sorted(EXPECTED)), st.data())
def test_padding_and_doubled_lines_cost_nothing(opened, name, data):
    lines = lines_of(name)
    position = data.draw(st.integers(0, len(lines) - 1))
    earlier = lines[data.draw(st.integers(0, position)) : position]
    extra = st.sampled_from(
        [b"\0" * 4096, b"\n \r\n", b"\xef\xbb\xbf", b"[]\n", b"".join(earlier), b"\0".join(earlier)]
    )
    assert opened(name, [*lines[:position], data.draw(extra), *lines[position:]]) == opened(name, lines)


@pytest.mark.parametrize("ending", [b"\r\n", b"\r", b"\n\n", b"  \n"])
def test_other_line_endings_read_alike(opened, ending):
    lines = lines_of("paginated")
    assert opened("paginated", [line[:-1] + ending for line in lines]) == opened("paginated", lines)


def test_an_item_that_would_break_the_schema_is_left_out_of_its_turn(opened):
    lines = [line.replace(b'"exit_code":0', b'"exit_code":"0"') for line in lines_of("paginated")]
    kinds = [item["type"] for item in opened("paginated", lines)[0]["turns"][0]["items"]]
    assert kinds == ["userMessage", "fileChange", "reasoning", "agentMessage"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda line: b"",
        lambda line: line[:70],
        lambda line: b"\0" * len(line),
        lambda line: with_member(line, ("payload", "timestamp"), 7),
        lambda line: with_member(line, ("payload", "history_mode"), ["paginated"]),
        lambda line: with_member(line, ("payload", "dynamic_tools"), [{"name": None}, 3]),
    ],
    ids=["missing", "torn", "zeroed", "timestamp", "mode", "tools"],
)
def test_a_thread_with_a_damaged_header_is_listed_read_and_continued(rig, client, damage):
    thaw(rig)
    for name in ("paginated", "legacy"):
        expected, (header, *rest) = EXPECTED[name]["thread"], lines_of(name)
        (rig.home / expected["path"]).write_bytes(b"".join([damage(header), *rest]))
        assert expected["id"] in listed(client)
        thread = client.ask("thread/resume", threadId=expected["id"], cwd=str(rig.workspace))["thread"]
        assert (thread["historyMode"], thread["turns"]) == (name, expected["turns"])
        assert context(rig, client, thread["id"]) == EXPECTED[name]["context"]


def test_resuming_says_so_when_a_thread_is_not_whole(rig, client):
    threads = install(rig, "paginated")
    next(rig.home.rglob(f"*{threads['main']['id']}.jsonl")).unlink()
    client.ask("thread/resume", threadId=threads["fork"]["id"], cwd=str(rig.workspace))
    assert f"rollout {threads['main']['id']}, which is missing" in client.expect("warning")["params"]["message"]
    client.ask("thread/resume", threadId=thaw(rig)["crashed-command"]["thread"]["id"], cwd=str(rig.workspace))
    assert client.expect("warning")["params"]["message"].startswith("Damaged records in ")
