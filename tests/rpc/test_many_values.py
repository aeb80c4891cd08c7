"""A line of many small values is refused before it is parsed."""

import json

import pytest

from appserver.rpc.messages import Invalid, Response, RpcRequest, decode

MANY = [{}] * 30


def decoded(**message):
    return decode(json.dumps(message).encode(), max_values=20)


def test_ten_million_values_are_refused_and_the_server_goes_on(client):
    client.process.stdin.write(b'{"id":"big","method":"thread/list","params":{"x":[' + b"{}," * 10**7 + b"{}]}}\n")
    client.process.stdin.flush()
    assert "over 1,000,000 values" in client.until(lambda message: message.get("id") == "big")["error"]["message"]
    assert client.ask("thread/list")["data"] == []


def test_whoever_waits_for_the_line_is_told_wherever_its_id_stands():
    first, last = decoded(id=1, method="m", params={"id": 9, "x": MANY}), decoded(params=MANY, method="m", id="z")
    assert (type(first), first.id, type(last), last.id) == (Invalid, 1, Invalid, "z")
    answer = decoded(id=2, result={"x": MANY})
    assert type(answer) is Response and answer.id == 2 and "over 20 values" in answer.error.message
    assert decoded(method="m", params={"id": 9, "x": MANY}).id is None
    assert type(decoded(id=1, method="m", params=["a"] * 99)) is Invalid


@pytest.mark.parametrize("text", [",[{" * 99, '",' * 99, '\\",\\\\,' * 99, "\\"])
def test_marks_inside_strings_are_not_values(text):
    assert decoded(id=1, method="m", params=[text, "," * 99]) == RpcRequest(1, "m", [text, "," * 99])
