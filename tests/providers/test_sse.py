import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appserver.providers.sse import EventSplitter

CASES = {
    b"event: x\ndata: 1\n\n: comment\n\nid: 7\ndata:2\n\n": [b"1", b"2"],
    b"\xef\xbb\xbfdata: 1\r\n\r\ndata: 2\r\rdata: 3\n\r\n": [b"1", b"2", b"3"],
    b"data: a\r\ndata\r\ndata:  b\r\n\r\n\r\n": [b"a\n\n b"],
    "data: \u2028\x85\x0b\x0c\x1c\n\n".encode(): ["\u2028\x85\x0b\x0c\x1c".encode()],
    b"database: no\n\ndata: unfinished": [b"unfinished"],
    b"data: half finished\r": [b"half finished"],
}


def split(*chunks):
    splitter = EventSplitter()
    return [payload for chunk in chunks for payload in splitter.feed(chunk)] + splitter.close()


@pytest.mark.parametrize("stream", CASES)
def test_a_stream_reads_the_same_at_every_split(stream):
    for at in range(len(stream) + 1):
        assert split(stream[:at], b"", stream[at:]) == CASES[stream]
    assert split(*(bytes([byte]) for byte in stream)) == CASES[stream]


lines = st.binary(max_size=8).map(lambda line: line.translate(None, b"\r\n"))


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(lines, min_size=1, max_size=3)), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.data())
def test_any_events_survive_any_splits(events, newline, data):
    stream = b"".join(newline.join([b": hi", *(b"data: " + line for line in event), b"", b""]) for event in events)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    chunks = [stream[start:end] for start, end in itertools.pairwise([0, *cuts, len(stream)])]
    assert split(*chunks) == [b"\n".join(event) for event in events]


@pytest.mark.parametrize("piece", [b"x" * 10, b"data: 123\n"])
def test_an_event_that_never_ends_is_refused(piece):
    splitter = EventSplitter(limit=100)
    assert len(splitter.feed(b"data: small\n\n" * 50)) == 50
    with pytest.raises(ValueError, match="longer than 100 bytes"):
        for _ in range(12):
            splitter.feed(piece)
