"""What a connection keeps of each `command/exec` that is running."""

from dataclasses import dataclass, field

import anyio

from appserver.protocol.commands import ExecParams
from appserver.support.process import Process


@dataclass
class Command:
    """A command that a client can address by its `processId`, from the moment that its request is read."""

    params: ExecParams
    process: Process | None = None
    settled: anyio.Event = field(default_factory=anyio.Event)  # It has started, or it never will.
