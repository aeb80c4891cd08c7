"""Messages between two ends in one process."""

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

BATCHES = 4  # That may wait in each direction. Past them the sender waits, as it would at a full pipe.


class MemoryTransport:
    """One end of a bounded pipe."""

    def __init__(
        self, outgoing: MemoryObjectSendStream[list[bytes]], incoming: MemoryObjectReceiveStream[list[bytes]]
    ) -> None:
        self._outgoing = outgoing
        self._incoming = incoming

    @classmethod
    def pair(cls) -> tuple["MemoryTransport", "MemoryTransport"]:
        there, back = (anyio.create_memory_object_stream[list[bytes]](BATCHES) for _ in range(2))
        return cls(there[0], back[1]), cls(back[0], there[1])

    async def receive(self) -> list[bytes | None]:
        return [*await self._incoming.receive()]

    async def send(self, messages: list[bytes]) -> None:
        await self._outgoing.send(messages)

    def stop_sending(self) -> None:
        """The other end reads what was sent, and then meets the end of the stream."""
        self._outgoing.close()

    def close(self) -> None:
        self._outgoing.close()
        self._incoming.close()
