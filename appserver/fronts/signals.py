"""The signals that stop a one-shot command."""

import os
import signal

WINDING_DOWN = 0.3  # Seconds after a signal in which a turn may report its own end, before the core is hurried.


def stopping_signals() -> list[signal.Signals]:
    """SIGHUP is left alone if it is ignored, as it is under nohup."""
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]
    return [signal.SIGINT, signal.SIGTERM, *hangup]


def die_if_terminated(received: int | None) -> None:
    """Once all is stored, end as the sender of any signal but SIGINT expects: by that signal."""
    if received and received != signal.SIGINT:
        signal.signal(received, signal.SIG_DFL)
        os.kill(os.getpid(), received)
