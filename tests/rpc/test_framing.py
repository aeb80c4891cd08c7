"""Lines come out the same however their bytes arrive."""

from hypothesis import given, settings
from hypothesis import strategies as st

from appserver.support.lines import LineSplitter

LIMIT = 12
pieces = st.sampled_from([b"\n", b"\r\n", b"\r", b" ", b"\xef\xbb\xbf", b"\xe2\x80\xa8", b"\xff", b"{}", b"0123456789"])


def lines(*chunks):
    splitter = LineSplitter(LIMIT)
    return [line for chunk in chunks for line in splitter.feed(chunk)] + splitter.close()


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(pieces, max_size=20).map(b"".join))
def test_any_split_gives_the_same_lines(data):
    expected = [
        line.removeprefix(b"\xef\xbb\xbf").strip() if len(line) <= LIMIT else None for line in data.split(b"\n")
    ]
    expected = [line for line in expected if line != b""]
    assert lines(*(data[n : n + 1] for n in range(len(data)))) == expected
    for cut in range(len(data) + 1):
        assert lines(data[:cut], data[cut:]) == expected
