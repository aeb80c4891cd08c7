"""`appserver demo`: a real conversation with a real server, shown message by message."""

import argparse
import contextlib
import io
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from appserver.client.connection.process import OUR_SERVER
from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json, dumps, loads, to_text

CONFIG = """\
model = "demo"
model_provider = "demo"
sandbox_mode = "danger-full-access"

[model_providers.demo]
wire_api = "scripted"
script = "replies.jsonl"
"""
WATER = {"cmd": "echo Watering; sleep 30", "login": False, "yield_time_ms": 30_000}
REPLIES = [
    {"calls": [{"name": "exec_command", "arguments": {"cmd": "cat notes.txt", "login": False}}]},
    {"text": ["Your notes say", " to water", " the fern."], "delay": 0.15},
    {"calls": [{"name": "exec_command", "arguments": WATER}]},
    {"text": ["I began to water the fern", " before the crash,", " so I will not do it twice."], "delay": 0.15},
    {"calls": [{"name": "exec_command", "arguments": {"cmd": "rm notes.txt", "login": False}}]},
    {"text": ["All tidy."]},
]
# The members that tell the story. The real messages have more.
SHOWN = (
    "thread", "turn", "turns", "item", "items", "content", "input", "clientInfo", "userAgent", "name", "version",
    "threadId", "type", "status", "text", "delta", "command", "exitCode", "tokenUsage", "total", "totalTokens",
    "durable", "diff", "beforeTurnId", "applied", "files", "path", "kind",
)  # fmt: skip

SHOP = {
    "shop.py": "def total(prices):\n    return sum(prices[1:])\n",
    "test_shop.py": "from shop import total\n\nif (got := total([2, 3, 5])) != 10:\n"
    '    raise SystemExit(f"FAILED: total([2, 3, 5]) is {got}, not 10")\nprint("passed")\n',
}
TEST = {"name": "exec_command", "arguments": {"cmd": "python3 -B test_shop.py", "login": False}}
FIX = {"name": "edit_file", "arguments": {"path": "shop.py", "old_text": "prices[1:]", "new_text": "prices"}}
OUTSIDE = {"cmd": "uname -s", "sandbox_permissions": "require_escalated", "justification": "To show you a question."}
CHAT_REPLIES = [
    {"calls": [TEST], "delay": 0.4},
    {"calls": [FIX], "delay": 0.6},
    {"calls": [TEST], "delay": 0.4},
    {
        "text": "**Fixed.** `total` started at the second price, so every basket came out short.\n\n"
        "- `shop.py` now adds up all of the prices.\n- The test passes.",
        "delay": 0.04,
    },
    {
        "text": "I am a script, so whatever you asked, here is a risky step.",
        "calls": [{"name": "exec_command", "arguments": OUTSIDE}],
        "delay": 0.04,
    },
    {
        "text": "That was my last line. Try `/diff`, `/undo`, `!cat shop.py` or `/help`; `/new` starts me again.",
        "delay": 0.04,
    },
]


def add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--full", action="store_true", help="show every message whole")
    parser.add_argument("--chat", action="store_true", help="try the conversation instead, with a script for a model")
    parser.set_defaults(misuse=parser.error)


def demo_command(args: argparse.Namespace) -> int:
    if args.chat:
        return _chat(args)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    with tempfile.TemporaryDirectory(prefix="appserver-demo-") as scratch:
        home = Path(scratch)
        (home / "config.toml").write_text(CONFIG)
        (home / "replies.jsonl").write_bytes(b"\n".join(map(dumps, REPLIES)))
        (home / "work").mkdir()
        (notes := home / "work" / "notes.txt").write_text("Water the fern.\n")
        note(
            "A client spawns `appserver app-server`, and they exchange JSON-RPC, one message a line: → is the client,"
            " ← the server. The model here is a script, and the home a scratch folder. Messages are abridged, unless"
            " you pass --full."
        )
        with DemoClient.spawn(home, args.full) as client:
            note("A thread is a conversation. Its id is all that a client needs to keep. This one is durable.")
            thread_id = client.request("thread/start", durable=True)["thread"]["id"]
            note(
                "A turn is a prompt and all the work for it. The response comes once the prompt is on disk. Each item"
                " then starts, streams deltas and completes: the prompt, a command, the answer."
            )
            client.turn(thread_id, "What do my notes say?")
            note("A second turn, with a slow command.")
            client.turn(thread_id, "Do that.", until="item/commandExecution/outputDelta")
            note("Now SIGKILL, in the middle of it. The server gets no chance to save anything.")
            client.process.kill()
        note("A new server, on the same home.")
        with DemoClient.spawn(home, args.full) as client:
            note("Resuming loads the thread. All that was acknowledged is there, and the turn goes on by itself.")
            client.request("thread/resume", threadId=thread_id)
            ended = client.follow("turn/completed")["turn"]
            note(f"The killed turn has {ended['status']}. Its command had begun, so it was not run again.")
            show_undo(client, thread_id, notes)
        note("See docs/protocol.md for the rest.")
    return 0


def _chat(args: argparse.Namespace) -> int:
    from appserver.cli.commands.chat import converse, need_terminal
    from appserver.cli.startup import start_serving

    need_terminal(args)
    with tempfile.TemporaryDirectory(prefix="appserver-demo-") as scratch:
        home, project = Path(scratch).resolve() / "home", Path(scratch).resolve() / "shop"
        home.mkdir()
        project.mkdir()
        config = CONFIG.replace('sandbox_mode = "danger-full-access"', "model_context_window = 128000")
        (home / "config.toml").write_text(f'{config}\n[projects.{to_text(str(project))}]\ntrust_level = "trusted"\n')
        (home / "replies.jsonl").write_bytes(b"\n".join(map(dumps, CHAT_REPLIES)))
        for name, text in SHOP.items():
            (project / name).write_text(text)
        os.environ.update(CODEX_HOME=str(home), HOME=str(home.parent), APPSERVER_STORE="")
        with contextlib.chdir(project):
            note("The model here is a script, and the project a scratch folder. All else is real. Press Enter.")
            return converse(args, start_serving(args), draft="Why does the test fail? Fix it.", is_kept=False)


def show_undo(client: "DemoClient", thread_id: str, notes: Path) -> None:
    if not shutil.which("git"):
        note("With git installed, this demo would also undo the deletion of a file.")
        return
    note("Your files are kept safe too. In this turn the agent deletes one.")
    turn_id = client.turn(thread_id, "Tidy up.")
    note(f"{notes.name} is {'still there' if notes.exists() else 'gone'}. `appserver undo` sends this request:")
    client.request("thread/files/restore", threadId=thread_id, beforeTurnId=turn_id)
    note(f"{notes.name} is back: {notes.read_text()}")


def note(text: str) -> None:
    wrapped = textwrap.fill(
        text, min(100, shutil.get_terminal_size().columns), initial_indent="# ", subsequent_indent="# "
    )
    print(f"\n\x1b[1m{wrapped}\x1b[0m" if sys.stdout.isatty() else f"\n{wrapped}", flush=True)


class DemoClient:
    """About the smallest client there can be."""

    def __init__(self, process: "subprocess.Popen[bytes]", full: bool) -> None:
        self.process = process
        self._full = full
        self._ids = itertools.count(1)

    @classmethod
    @contextlib.contextmanager
    def spawn(cls, home: Path, full: bool) -> Iterator["DemoClient"]:
        env = os.environ | {"CODEX_HOME": str(home), "HOME": str(home), "APPSERVER_STORE": ""}
        pipe, work = subprocess.PIPE, home / "work"
        with subprocess.Popen(OUR_SERVER, bufsize=0, stdin=pipe, stdout=pipe, env=env, cwd=work) as process:
            client = cls(process, full)
            client.request("initialize", clientInfo={"name": "demo", "version": "1"})
            yield client

    def request(self, method: str, **params: object) -> Any:
        assert self.process.stdin
        request = {"id": next(self._ids), "method": method, "params": params}
        self._show("→", request)
        self.process.stdin.write(dumps(request) + b"\n")
        while (message := self._read()).get("id") != request["id"]:
            pass
        if "error" in message:
            raise RpcError(message["error"]["message"])
        return message["result"]

    def turn(self, thread_id: str, prompt: str, until: str = "turn/completed") -> str:
        started = self.request("turn/start", threadId=thread_id, input=[{"type": "text", "text": prompt}])
        self.follow(until)
        return str(started["turn"]["id"])

    def follow(self, method: str) -> Any:
        """The params of the next such notification, or else of the turn's end."""
        while (message := self._read()).get("method") not in (method, "turn/completed"):
            pass
        if error := message["params"].get("turn", {}).get("error"):
            raise RpcError(error["message"])
        return message["params"]

    def _read(self) -> Json:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise RpcError("the server exited")
        self._show("←", message := loads(line))
        return dict(message)

    def _show(self, arrow: str, message: Json) -> None:
        if self._full:
            print(arrow, to_text(message), flush=True)
        elif not message.get("method", "").startswith(("thread/readState", "thread/goal")):
            body = _abridged(message.get("params", message.get("result")))
            if arrow == "←":
                body.pop("threadId", None)
                body.get("thread", {}).pop("path", None)
            for noun in ("thread", "turn"):
                if "result" in message and noun in body:  # A response brings the id, so that is shown.
                    body[noun] = {"id": message["result"][noun]["id"], **body[noun]}
            label = " ".join(filter(None, (f"#{message['id']}" if "id" in message else "", message.get("method"))))
            print(f"{arrow} {label:34}{to_text(body)}", flush=True)


def _abridged(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: _abridged(member) for key, member in value.items() if key in SHOWN and member not in (None, [], "")
        }
    return list(map(_abridged, value)) if isinstance(value, list) else value
