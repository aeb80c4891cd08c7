"""Wall-clock times, and ids that sort by them."""

import os
import re
import time
import uuid
from datetime import UTC, datetime

UUID = "[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}"

_last_tick = 0


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def iso(ms: int) -> str:
    return datetime.fromtimestamp(ms / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def from_iso(text: str) -> int:
    return round(datetime.fromisoformat(text).timestamp() * 1000)


def new_id() -> str:
    """A UUIDv7. Its 12 spare bits count, so that ids made in one millisecond still ascend."""
    global _last_tick
    _last_tick = max(now_ms() << 12, _last_tick + 1)
    ms, count = divmod(_last_tick, 1 << 12)
    return str(uuid.UUID(int=ms << 80 | 7 << 76 | count << 64 | 2 << 62 | int.from_bytes(os.urandom(8)) >> 2))


def time_of(an_id: str) -> int:
    """When a UUIDv7 was made, in milliseconds. 0 for any other id."""
    return uuid.UUID(an_id).int >> 80 if re.fullmatch(UUID, an_id) and an_id[14] == "7" else 0


def is_thread_id(text: str) -> bool:
    return re.fullmatch(UUID, text) is not None
