"""Mirroring messages into a transcript."""

import codecs
import hashlib
import json
import os
import subprocess
import sys
from datetime import datetime

import pytest

from appserver.client import mirror_transcript

HEADER = '{"type":"session","version":3,"id":"s"}'


@pytest.fixture
def path(tmp_path):
    return tmp_path / "transcript.jsonl"


def said(text, **fields):
    return {"role": "user", "content": text, **fields}


def old(text, **fields):
    return json.dumps({"type": "message", **fields, "message": said(text, idempotencyKey=f"s:{text}")})


def entries(path, junk=()):
    """The entries of a transcript, which must have its header and be one chain."""
    lines = [line for line in path.read_bytes().decode("utf-8-sig").splitlines() if line and line not in junk]
    header, *found = map(json.loads, lines)
    assert (header["type"], header["version"]) == ("session", 3)
    ids = [entry["id"] for entry in found]
    assert [entry["parentId"] for entry in found] == [None, *ids[:-1]] and len(set(ids)) == len(ids)
    return found


def stored(path, field="content", junk=()):
    return [entry["message"][field] for entry in entries(path, junk)]


def test_a_new_transcript_is_a_header_and_a_chain_in_folders_that_are_made_for_it(tmp_path):
    path = tmp_path / "a" / "b" / "transcript.jsonl"
    assert mirror_transcript(str(path), [said("one", identity="t:1"), said("two", identity="t:2")], scope="s") == 2
    assert mirror_transcript(path, iter([said("three", identity="t:3")]), scope="s") == 1
    first, *_ = entries(path)
    assert list(first) == ["type", "id", "parentId", "timestamp", "message"] and first["type"] == "message"
    assert first["message"] == said("one", identity="t:1", idempotencyKey="s:t:1")
    assert datetime.fromisoformat(first["timestamp"]).tzinfo
    assert stored(path) == ["one", "two", "three"]
    assert list(path.parent.iterdir()) == [path] and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("content", "encoded"),
    [
        ("plain", '"plain"'),
        ('é 🙂 / \x7f \x85 \u2028 " \\ \n \x1b', '"é 🙂 / \x7f \x85 \u2028 \\" \\\\ \\n \\u001b"'),
        ("cut \ud83d", '"cut \\ud83d"'),
        ([{"type": "text", "text": "a"}], '[{"type":"text","text":"a"}]'),
        (None, "null"),
    ],
    ids=["plain", "escapes", "half a pair", "parts", "null"],
)
def test_without_an_identity_the_key_is_a_digest_of_role_and_content(path, content, encoded):
    message = {"content": content, "timestamp": 1, "role": "user"}
    digest = hashlib.sha256(f'{{"role":"user","content":{encoded}}}'.encode()).hexdigest()
    mirror_transcript(path, [message], scope="s")
    assert (stored(path, "idempotencyKey"), stored(path)) == ([f"s:user:{digest[:16]}"], [content])
    assert mirror_transcript(path, [message | {"timestamp": 2, "identity": None}], scope="s") == 0


def test_a_known_key_is_skipped_at_any_position_but_not_in_another_scope(path):
    one, two = said("same", identity="1"), said("same", identity="2")
    mirror_transcript(path, [one, one, two], scope="s")
    before = path.read_bytes()
    assert mirror_transcript(path, [two, one | {"content": "edited"}], scope="s") == 0 and path.read_bytes() == before
    mirror_transcript(path, [one], scope="other")
    assert stored(path, "idempotencyKey") == ["s:1", "s:2", "other:1"]


def test_the_hook_changes_or_blocks_a_message_but_never_its_key_or_the_callers_copy(path, tmp_path):
    def redact(message):
        seen.append(message["content"][0])
        message["content"][0] = "redacted"
        return None if seen[-1] == "block" else message | {"idempotencyKey": "mine", "identity": "mine"}

    seen, messages = [], [said(["secret"]), said(["block"])]
    assert mirror_transcript(path, messages, scope="s", before_write=redact) == 1
    assert stored(path) == [["redacted"]] and messages == [said(["secret"]), said(["block"])]
    mirror_transcript(tmp_path / "plain", messages[:1], scope="s")
    assert stored(path, "idempotencyKey") == stored(tmp_path / "plain", "idempotencyKey")
    assert mirror_transcript(path, messages, scope="s", before_write=redact) == 0
    assert seen == ["secret", "block", "block"]


def test_with_nothing_to_write_nothing_is_made(tmp_path):
    path = tmp_path / "folder" / "transcript.jsonl"
    assert mirror_transcript(path, [], scope="s") == 0
    assert mirror_transcript(path, [said("x")], scope="s", before_write=lambda message: None) == 0
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("bad", "error"),
    [({"content": "x"}, ValueError), (said("x", at=object()), TypeError), (said("x", at=float("nan")), ValueError)],
)
def test_a_bad_message_writes_none_of_its_batch(path, bad, error):
    with pytest.raises(error):
        mirror_transcript(path, [said("good"), bad], scope="s")
    assert not path.exists()


@pytest.mark.parametrize("header", [HEADER, '{"type":"session","version":1}', '{"type":"session"}', ""])
def test_older_entries_get_only_what_they_lack_whatever_the_header_says(path, header):
    rows = [old("a"), old("b", id="kept"), old("c", parentId="kept"), '{"type":"note","n":123456789012345678901234567}']
    path.write_text("\n".join([header, *rows]) + "\n")
    assert mirror_transcript(path, [said("a", identity="a"), said("new")], scope="s") == 1
    *migrated, new = entries(path)
    assert all(entry | json.loads(row) == entry for entry, row in zip(migrated, rows, strict=True))
    assert new["message"]["content"] == "new"


def test_a_migration_keeps_branches_header_fields_other_lines_the_mode_and_a_link(path, tmp_path):
    branch, junk = old("b", id="b", parentId=None).encode(), [b"not json \xff ", b"[1]"]
    path.write_bytes(b"\n".join([b'{"type":"session","version":2,"cwd":"/w"}', old("a").encode(), *junk, branch]))
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    assert mirror_transcript(link, [], scope="s") == 0
    header, first, *rest = path.read_bytes().splitlines()
    assert json.loads(header) == {"type": "session", "version": 3, "cwd": "/w"} and json.loads(first)["id"]
    assert rest == [*junk, branch] and link.is_symlink() and path.stat().st_mode & 0o777 == 0o640


def test_a_migration_that_fails_leaves_the_file_as_it_was(path, monkeypatch):
    def full(fd):
        raise OSError("disk full")

    path.write_text(before := f"{HEADER}\n{old('a')}\n")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="disk full"):
        mirror_transcript(path, [said("new")], scope="s")
    assert path.read_text() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("fields", [{}, {"id": "a", "parentId": None}], ids=["older", "current"])
def test_a_byte_order_mark_crlf_and_blank_lines_read_like_a_clean_file(path, fields):
    path.write_bytes(codecs.BOM_UTF8 + f"{HEADER}\r\n\r\n{old('a', **fields)}\r\n\r\n".encode())
    assert mirror_transcript(path, [said("a", identity="a"), said("new")], scope="s") == 1
    assert stored(path) == ["a", "new"]


def test_a_file_cut_at_any_byte_loses_nothing_and_is_made_whole_by_sending_again(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    messages = [said("one"), said("two")]
    mirror_transcript(path, messages, scope="s")
    whole = path.read_text()
    for size in range(len(whole)):
        path.write_text(whole[:size])
        mirror_transcript(path, messages, scope="s")
        torn = [] if whole[size] == "\n" else [whole[:size].rpartition("\n")[2]]
        assert stored(path, junk=torn) == ["one", "two"] and whole[:size] in path.read_text()


@pytest.mark.parametrize("text", ["# My notes\n", '[\n{"role": "user"}\n]\n', '{"role": "user"}\n', '{\n"a": 1\n}\n'])
def test_a_file_of_another_kind_is_refused_and_left_alone(path, text):
    path.write_text(text)
    with pytest.raises(ValueError, match="is not a transcript"):
        mirror_transcript(path, [said("new")], scope="s")
    assert path.read_text() == text


WRITER = """
import sys
from appserver.client import mirror_transcript
print(flush=True)
sys.stdin.read()
for n in range(20):
    names = [f"shared {n}", f"{sys.argv[2]} {n}"]
    mirror_transcript(sys.argv[1], [{"role": "user", "content": name} for name in names], scope="s")
"""


@pytest.mark.parametrize("older", [0, 300], ids=["new file", "older file"])
def test_several_processes_mirror_into_one_file_at_once(path, older):
    before = [str(n) for n in range(older)]
    if before:
        path.write_text("\n".join([HEADER, *map(old, before)]))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path, name], **pipes) for name in "abcd"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait(60) for writer in writers] == [0] * 4
    expected = before + [f"{name} {n}" for name in ("shared", *"abcd") for n in range(20)]
    assert sorted(stored(path)) == sorted(expected)
