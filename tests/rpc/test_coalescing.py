"""The merging rule, in both of the buffers that use it."""

import json

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st

from appserver.rpc.outbox import MAX_MERGED, Deltas, Outbox, Stream, notification
from appserver.threads.audience.replay import MAX_BYTES, MAX_EVENTS, ReplayBuffer, Sent

texts = st.builds(str.__mul__, st.sampled_from(["a", "é", "🙂\u2028"]), st.sampled_from([1, 2, 500, 2047, 2048, 5000]))
# A delta of one of two items, or with no text some other event.
events = st.lists(st.tuples(st.sampled_from("xy"), texts | st.none()), max_size=15)
seeded = settings(derandomize=True, database=None, deadline=None)


def merged(sent):
    """The rule, written the slow way."""
    result = []
    for item, text in sent:
        if (
            text
            and result
            and result[-1][0] == item
            and result[-1][1]
            and len((result[-1][1] + text).encode()) <= MAX_MERGED
        ):
            text = result.pop()[1] + text
        result.append((item, text))
    return result


@seeded
@given(st.lists(events, max_size=3))
def test_the_outbox_keeps_text_and_order_and_merges_only_what_waits(bursts):
    async def through():
        outbox, written = Outbox(), []
        for burst in bursts:
            for item, text in burst:
                if text:
                    outbox.put_delta(Stream("delta", {"itemId": item}), text, len(text.encode()))
                else:
                    outbox.put(notification("other", {"itemId": item}))
            outbox.put(b"end")
            while b"end" not in written:
                written += await outbox.take()
            written.pop()
        return [(params["itemId"], params.get("delta")) for params in (json.loads(line)["params"] for line in written)]

    assert anyio.run(through) == [event for burst in bursts for event in merged(burst)]


@seeded
@given(events)
def test_the_replay_buffer_keeps_text_and_order_up_to_its_bound(sent):
    buffer = ReplayBuffer()
    for item, text in sent:
        if text:
            buffer.add_delta(Stream("delta", {"itemId": item}), text, len(text.encode()))
        else:
            buffer.add(Sent(item, b"{}"))
    kept = [(e.stream.params["itemId"], e.text) if isinstance(e, Deltas) else (e.method, None) for e in buffer.events]
    assert kept == merged(sent)[len(merged(sent)) - len(kept) :]
    assert buffer.complete == (kept == merged(sent))


def test_the_oldest_events_go_past_the_count_or_the_bytes():
    for message, room in ((b"", MAX_EVENTS), (bytes(MAX_BYTES // 4), 4)):
        buffer = ReplayBuffer()
        for number in range(room + 1):
            assert buffer.complete
            buffer.add(Sent(str(number), message))
        assert (len(buffer.events), buffer.events[0].method, buffer.complete) == (room, "1", False)
