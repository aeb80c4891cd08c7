"""Odd or broken input gets an answer, and the server keeps serving."""

import codecs
import json
import subprocess

import pytest

from tests.harness.rig import RpcError, items, say

beyond = pytest.mark.beyond

PARSE_ERROR, INVALID_REQUEST, OVERLOADED = -32700, -32600, -32001
HELLO = {"method": "initialize", "params": {"clientInfo": {"name": "rig", "version": "1"}}}
SEPARATORS = "one\u2028two\u2029three"


def request(request_id, params=b"{}"):
    """A harmless request as bytes, without its newline."""
    return b'{"id":"%s","method":"thread/loaded/list","params":%s}' % (request_id.encode(), params)


BAD_LINES = {
    "cut short": request("bad")[:-5],
    "plain text": b"hello?",
    "not an object": b"42",
    "a batch": b"[%s]" % request("bad"),
    "method not a string": b'{"id":"bad","method":5}',
    "nested 100,000 deep": request("bad", b'{"x":%s}' % (b"[" * 100_000 + b"]" * 100_000)),
}


def reply(client, seconds=5):
    """The next response of any kind. One to an unreadable line may have a null id."""
    usual, client.timeout = client.timeout, seconds
    answer = client.until(lambda m: "method" not in m, "reply")
    client.timeout = usual
    return answer


def still_serves(client):
    return client.turn(client.thread(), "hi")["status"] == "completed"


def test_bad_lines_and_stray_responses_do_not_disturb_the_server(client):
    client.write(b"\n".join([*BAD_LINES.values(), b'{"id":987654,"result":{}}', b'{"method":"no/such"}', b""]))
    assert still_serves(client)


@beyond
@pytest.mark.parametrize("kind", BAD_LINES)
def test_a_bad_line_is_answered_with_an_error(client, kind):
    client.write(BAD_LINES[kind] + b"\n")
    answer = reply(client)
    assert answer["id"] in (None, "bad")
    assert answer["error"]["code"] in (PARSE_ERROR, INVALID_REQUEST)


@beyond
def test_invalid_utf8_is_answered_and_does_not_end_the_server(client):
    client.write(request("bad", b'{"x":"caf\xe9"}') + b"\n")
    assert reply(client)["id"] in (None, "bad")
    assert still_serves(client)


@beyond
def test_a_byte_order_mark_before_the_first_request_is_ignored(rig):
    client = rig.spawn()
    client.write(codecs.BOM_UTF8 + json.dumps({"id": "first", **HELLO}).encode() + b"\n")
    assert "result" in reply(client, 10)


def test_crlf_endings_work_and_blank_lines_are_ignored(client):
    client.write(b"\n\r\n  \n" + request("crlf") + b"\r\n")
    answer = reply(client)
    assert answer["id"] == "crlf" and "result" in answer


@beyond
def test_a_prompt_cut_in_the_middle_of_an_emoji_still_runs(rig, client):
    """JavaScript clients that slice a string send half a surrogate pair as an escape."""
    thread = client.thread()
    client.timeout = 10
    assert client.turn(thread, "cut \ud83d here")["status"] == "completed"
    assert "cut \ufffd here" in rig.model.saw()
    (stored,) = items(client.turns(thread), "userMessage")
    assert stored["content"][0]["text"] == "cut \ufffd here"


def test_unicode_line_separators_are_text_not_line_ends(rig, client):
    thread = client.thread()
    rig.model.will(say(SEPARATORS))
    params = {"threadId": thread, "input": [{"type": "text", "text": SEPARATORS}]}
    line = json.dumps({"id": "raw", "method": "turn/start", "params": params}, ensure_ascii=False)
    client.write(line.encode() + b"\n")
    client.finish(client.result("raw")["turn"]["id"])
    client.close()
    (turn,) = rig.start().turns(thread)
    prompt, answer = turn["items"]
    assert prompt["content"][0]["text"] == answer["text"] == SEPARATORS


@beyond
def test_unicode_line_separators_are_escaped_on_the_way_out(rig):
    """Some clients' line readers split on them, which tears the message."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([rig.binary, "app-server"], env=rig.env, cwd=rig.workspace, **pipes) as server:
        server.stdin.write(json.dumps({"id": SEPARATORS, **HELLO}).encode() + b"\n")
        server.stdin.flush()
        line = server.stdout.readline().decode()
        server.kill()
    assert json.loads(line)["id"] == SEPARATORS
    assert len(line.splitlines()) == 1


@beyond
def test_a_line_over_64_mebibytes_is_refused_and_the_next_one_served(client):
    client.write(request("huge", b'{"x":"%s"}' % (b"a" * (65 << 20))) + b"\n" + request("next") + b"\n")
    replies = {answer["id"]: answer for answer in (reply(client, 20), reply(client, 20))}
    assert "result" in replies.pop("next")
    assert "error" in replies.popitem()[1]


@beyond
def test_each_of_5000_pipelined_requests_is_answered(client):
    ids = [f"flood-{n}" for n in range(5000)]
    client.write(b"".join(request(request_id) + b"\n" for request_id in ids))
    replies = [reply(client) for _ in ids]
    assert sorted(answer["id"] for answer in replies) == sorted(ids)
    assert all("result" in answer or answer["error"]["code"] == OVERLOADED for answer in replies)


@beyond
def test_requests_sent_just_before_eof_are_answered(client):
    sent = [client.send("thread/list") for _ in range(20)]
    client.process.stdin.close()
    assert [client.result(request_id)["data"] for request_id in sent] == [[]] * 20


def test_a_config_saved_with_a_byte_order_mark_and_crlf_is_read(rig, client):
    config = rig.home / "config.toml"
    rig.configure(top='developer_instructions = "from the edited file"')
    config.write_bytes(codecs.BOM_UTF8 + config.read_bytes().replace(b"\n", b"\r\n"))
    assert still_serves(client)
    assert "from the edited file" in rig.model.saw()


def test_a_typo_in_the_config_is_reported_by_line_and_can_be_fixed_without_a_restart(rig, client):
    config = rig.home / "config.toml"
    good = config.read_text()
    config.write_text("# a comment\n\ndeveloper_instructions = unquoted\n" + good)
    with pytest.raises(RpcError, match=r"config\.toml(:|.*\bline )3\b"):
        client.thread()
    config.write_text(good)
    assert still_serves(client)
