"""Drive an app-server from Python. Only the names below are public; the manual is docs/library.md."""

from appserver.client.approvals import Approval, Decision
from appserver.client.client import Client, connect
from appserver.client.events import Event
from appserver.client.mirror import mirror_transcript
from appserver.client.process import ServerExited
from appserver.client.results import TurnFailed, TurnResult
from appserver.client.thread import Thread
from appserver.protocol.errors import RpcError

__all__ = [
    "Approval",
    "Client",
    "Decision",
    "Event",
    "RpcError",
    "ServerExited",
    "Thread",
    "TurnFailed",
    "TurnResult",
    "connect",
    "mirror_transcript",
]
