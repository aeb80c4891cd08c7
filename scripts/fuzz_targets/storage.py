"""Stored threads, the terms that they are searched for, and the URL of a store."""

import contextlib
import sqlite3
from pathlib import Path

import atheris
import orjson

from appserver.config.secrets import without_password
from appserver.protocol.errors import RpcError
from appserver.rollout.format.header import Header
from appserver.rollout.format.records import MALFORMED
from appserver.rollout.log import MemoryLog
from appserver.rollout.message_search import Searchable, caseless, utterances
from appserver.rollout.rollout import Rollout
from appserver.rollout.summary import summarize
from appserver.rollout.wire_turns import shown_turn
from appserver.rpc.messages import encode
from appserver.store.files import search_index as index
from appserver.store.postgres import search_grams
from appserver.store.postgres.connections import Address
from appserver.support.jsons import packed
from scripts.fuzz_targets.inputs import target, texts, with_an_odd_member

DATA = Path(__file__).parents[2] / "tests/data"
ROLLOUTS = [path.read_bytes().splitlines() for path in sorted(DATA.rglob("rollout-*.jsonl"))]
INDEX = sqlite3.connect(":memory:")
INDEX.executescript(index.SCHEMA + index.TRIGRAMS)


@target()
def rollout(data):
    """Damages a real rollout: odd values in place of members, and lines that are torn, moved or doubled."""
    choices = atheris.FuzzedDataProvider(data)
    lines = list(choices.PickValueInList(ROLLOUTS))
    while choices.remaining_bytes():
        at, other = (choices.ConsumeIntInRange(0, len(lines) - 1) for _ in range(2))
        match choices.ConsumeIntInRange(0, 7):
            case 0:
                lines[at] = lines[at][: choices.ConsumeIntInRange(0, len(lines[at]))] + choices.ConsumeBytes(2)
            case 1:
                lines[at] = lines[other]
            case _:
                with contextlib.suppress(ValueError):
                    lines[at] = orjson.dumps(with_an_odd_member(orjson.loads(lines[at]), choices))
    header = Header("id", 0, "id")
    with contextlib.suppress(*MALFORMED):
        header = Header.parse(orjson.loads(lines[0])["payload"], "id")
    opened = Rollout(header, MemoryLog(b"\n".join(lines)))
    opened.recover()
    encode([shown_turn(opened, turn, "full", True) for turn in opened.fold.history.turns])
    packed([summarize(opened), list(utterances(opened))])
    opened.fold.context.read(opened.payload_at, "scripted")
    encode(opened.fold.state())


@target('Straße "İ" 日本語 e\u0301\fSSE "', "a\0b\n c\fB\n c")
def search(data):
    """Neither store's index may rule out a text that holds the term."""
    text, term = texts(data, 2)
    found = list(Searchable(text).snippets(term)) if term else []
    if not found:
        return
    assert all(0 <= snippet.start < snippet.end <= len(snippet.text) for snippet in found)
    assert _members(search_grams.of_term(caseless(term))) <= _members(search_grams.of_text(caseless(text)))
    INDEX.execute("insert into threads_1 (id) values ('thread')")
    INDEX.execute("insert into owners_1 values (1, 'thread')")
    INDEX.execute("insert into trigrams_1 (rowid, text) values (1, ?)", [index._searchable([text])])
    assert index._candidates(INDEX, caseless(term)) == {"thread"}
    INDEX.rollback()


def _members(array):
    return set(array.strip("{}").split(",")) - {""}


@target("user\f@host:5432/name?sslmode=require", "\f%40a@[::1],b/c?password=d")
def address(data):
    """The password in a store's URL is never shown, whether or not the URL is valid."""
    user, rest = texts(data, 2)
    url = f"postgresql://{user}:hunter2{rest}"
    if "@" not in rest or "hunter2" in user + rest or set(user) & set("@/?"):
        return
    assert "hunter2" not in without_password(url)
    with contextlib.suppress(RpcError):
        assert "hunter2" not in Address(url).name
