"""The server's requests, under ids that hold across connections."""

import itertools

from appserver.client.events import Event
from appserver.rpc.messages import RequestId, RpcRequest


class Asked:
    """A server that has restarted uses its ids again, and a late answer must never approve some other action.

    So the client sees ids of our own. A request that is asked again, with the same id and params, keeps its own.
    """

    def __init__(self) -> None:
        self._ids = itertools.count()
        self._open: dict[int, RpcRequest] = {}

    def admit(self, request: RpcRequest) -> RpcRequest:
        own_id = next((own_id for own_id, known in self._open.items() if known == request), None)
        if own_id is None:
            self._open[own_id := next(self._ids)] = request
        return request._replace(id=own_id)

    def server_id(self, own_id: int) -> RequestId | None:
        """None if the request has been withdrawn."""
        return self._open[own_id].id if own_id in self._open else None

    def translated(self, event: Event) -> Event | None:
        """The event as the client should see it, if at all. Requests that it settles are forgotten."""
        if event.method == "turn/completed":  # No other notification settles a tool's call.
            for own_id, request in list(self._open.items()):
                if request.method == "item/tool/call" and request.params.get("turnId") == event.turn_id:
                    del self._open[own_id]
        if event.method != "serverRequest/resolved":
            return event
        for own_id, request in self._open.items():
            if request.id == event.params.get("requestId"):
                del self._open[own_id]
                return Event(event.method, event.params | {"requestId": own_id})
        return None

    def withdraw_all_but(self, asked_again: list[RpcRequest]) -> list[Event]:
        """What is not asked again on a new connection was settled meanwhile. Returns the events that say so."""
        settled = {own_id: request for own_id, request in self._open.items() if request not in asked_again}
        for own_id in settled:
            del self._open[own_id]
        return [
            Event("serverRequest/resolved", {"threadId": request.params.get("threadId"), "requestId": own_id})
            for own_id, request in settled.items()
            if request.method != "item/tool/call"
        ]
