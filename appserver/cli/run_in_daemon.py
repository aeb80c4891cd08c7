"""Letting the home's daemon run this command line, on our own stdio. Each import here is paid at every start."""

import os
import sys

# The commands whose start is worth saving.
SERVERS = ("app-server", "acp")
HANDED_OVER = (*SERVERS, "exec", "e", "review")


def run_in_daemon(words: list[str]) -> None:
    """Exit as the command does, or return if this process has to run it itself."""
    home = os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex")
    path = os.path.join(home, "appserver/daemon/commands.sock")
    if not (os.path.exists(path) and any(word in HANDED_OVER for word in words)) or "--no-daemon" in words:
        return
    if any("/dev/fd/" in word or "/proc/self/" in word or "/dev/tty" in word for word in words):  # They are ours alone.
        return
    if any(map(os.isatty, (0, 1, 2))) and not any(word in SERVERS for word in words):
        return  # Job control works only on a process of the terminal's own session.

    import marshal
    import signal

    from appserver.rpc import daemon_socket

    os.umask(umask := os.umask(0))
    try:
        streams = [(stream.encoding, stream.errors) for stream in (sys.stdin, sys.stdout, sys.stderr)]
        request = marshal.dumps((daemon_socket.installation(), words, dict(os.environ), os.getcwd(), umask, streams))
    except (AttributeError, OSError):  # One of its streams is closed, or its folder has been deleted.
        return
    if not (door := daemon_socket.send(path, request, [0, 1, 2])) or not daemon_socket.is_taken(door):
        return
    last_signal = signal.SIGKILL

    def forward(number: int, _: object) -> None:
        nonlocal last_signal
        last_signal = signal.Signals(number)
        try:  # noqa: SIM105  contextlib is slow to import.
            door.send(bytes([number]))
        except OSError:
            pass

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN and "app-server" not in words
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, *([] if under_nohup else [signal.SIGHUP]):
        signal.signal(number, forward)
    try:
        status = door.recv(1)
    except OSError:
        status = b""
    if status:
        os._exit(status[0])
    if last_signal != signal.SIGKILL:  # Whatever served us has been killed, so we are too.
        signal.signal(last_signal, signal.SIG_DFL)
    os.kill(os.getpid(), last_signal)
