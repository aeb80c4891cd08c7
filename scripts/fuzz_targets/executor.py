"""What a server reads from an executor: its greeting, its answers, and its news of a process."""

import contextlib
from pathlib import Path
from unittest.mock import patch

import anyio

from appserver.config.environments import add_executor
from appserver.config.layers import ConfigSource
from appserver.config.permissions import from_mode
from appserver.environment import wire
from appserver.environment.environment import Edit, FileFacts, Place, ShellSnapshot, State
from appserver.environment.remote.connection import Connection, Dropped
from appserver.environment.remote.link import Link
from appserver.environment.remote.project import read_project
from appserver.environment.remote.remote import RemoteEnvironment
from appserver.rpc.messages import encode
from appserver.snapshots.service import Allowance, SnapshotError
from appserver.support.jsons import loads
from appserver.support.tasks import in_worker
from scripts.fuzz_targets.inputs import damaged, target

MAX_CONNECTIONS = 6
HOME = Path("/nonexistent")
CONFIG = ConfigSource(HOME, system=HOME).load("/w", remote=True)
CONFINEMENT = from_mode("workspace-write"), "/w"
FILE = State(b"---\nname: a\ndescription: b\n---\n", 0o100644)
PLACE = Place("/w/a", FILE, True)
CHUNK = {"seq": 1, "stream": "stdout", "chunk": wire.to_base64(b"A=b\0")}
INFO = {"shell": {"path": "/bin/bash"}, "cwd": "file:///w", "userHomeDir": "file:///h", "platformOs": "linux"}
STRETCH = {"cwd": "/w", "before": "a", "after": "b"}
PLAIN = {
    "initialize": {"sessionId": "s", "environmentInfo": INFO},
    "news": [
        {"method": "process/output", "params": CHUNK},
        {"method": "process/exited", "params": {"seq": 3, "exitCode": 0}},
    ],
    "process/start": {"sandboxType": "linuxSeccomp"},
    "process/read": {"chunks": [CHUNK | {"seq": 2}], "nextSeq": 5, "exited": True, "exitCode": 0, "closed": True},
    "fs/canonicalize": {"path": "file:///w"},
    "fs/getMetadata": {"size": 1, "modifiedAtMs": 1, "isFile": True, "isDirectory": False, "isSymlink": True},
    "fs/readFile": {"dataBase64": wire.to_base64(FILE.data)},
    "fs/walk": {"entries": [{"path": "file:///w/.agents/skills/a/SKILL.md"}]},
    "fs/writeFile": {},
}
WELCOME = {"version": wire.VERSION, **wire.pack(wire.Welcome({"A": "\udcff"}, {"sh": "/bin/sh"}, ("/p", "/q"), 0))}
OURS = {
    "initialize": PLAIN["initialize"] | {"appserver": WELCOME},
    **{name: PLAIN[name] for name in ("news", "process/read")},
    **{
        wire.OURS + name: wire.pack(answer)
        for name, answer in {
            "start": None,
            "read": [FileFacts("/w/a", PLACE, PLACE)],
            "write": None,
            "try_sandbox": ("problem", {"/": "read", "/\udcff": "write"}),
            "shell_snapshot": ShellSnapshot({"A": "b"}, {"f": "f() { :; }"}, {"B": ("c", "B=c")}, ("o",), "warning"),
            "keep_output": "/h/output",
            "snapshots/close_late": {"after": "b", "disputed": ["a"]},
            "snapshots/live_diff": ("diff", ["/w/a"]),
        }.items()
    },
}


@target("\0", "\1")
def executor(data):
    """The first byte chooses ours or the reference's. The link drops once a process has begun, so it is read again."""
    anyio.run(_use, damaged(data[1:], OURS if data and data[0] % 2 else PLAIN))


async def _use(answers):
    connections = []

    async def talk(connection, *_):
        connections.append(connection)
        while len(connections) <= MAX_CONNECTIONS and (requests := await connection._outbox.take()):
            for request in map(loads, requests):
                connection._hear([encode(message) for message in _replies(request, answers, link.listeners)])
                if request["method"].endswith("start") or _leaves_running(request, answers):
                    await anyio.lowlevel.checkpoint()
                    raise Dropped("cut")
        raise PermissionError("enough")

    async def run():
        async with environment.start(["a"], "/w", {}, CONFINEMENT) as process:
            encode(await process.wait())

    snapshots_calls = (
        lambda: encode(snapshots.close_late("/w", "owner", Allowance(1, 1, 1))),
        lambda: encode(snapshots.live_diff([STRETCH], "/w", {}).text),
    )
    source = ConfigSource(HOME)
    with patch.object(Connection, "_over_socket", talk):
        async with source.resources.open():
            add_executor(source, {"id": "box", "url": "ws://127.0.0.1:1"})
            environment = RemoteEnvironment(link := Link(source, "box"))
            snapshots = environment.snapshots()
            for step in (
                environment.variables,
                lambda: environment.sandbox_problem(*CONFINEMENT, encode),
                lambda: environment.shell_snapshot("/bin/bash", {}, CONFINEMENT, encode),
                lambda: environment.keep_output("a", b"a"),
                lambda: environment.read(["a"], *CONFINEMENT),
                lambda: environment.write([Edit("/w/a", FILE, FILE)]),
                lambda: read_project(environment, CONFIG, "/w"),
                *(lambda call=call: in_worker(call) for call in snapshots_calls),
                run,
            ):
                with contextlib.suppress(OSError, SnapshotError):
                    await step()
            await environment.close(keep_outputs=False)


def _replies(request, answers, processes):
    if "id" not in request:
        return
    if request["method"] in answers:
        yield {"id": request["id"], "result": answers[request["method"]]}
    else:
        yield {"id": request["id"], "error": {"code": wire.NOT_FOUND, "message": "missing"}}
    if request["method"].endswith("start") and isinstance(answers.get("news"), list):
        for news in answers["news"]:
            has_params = isinstance(news, dict) and isinstance(news.get("params"), dict)
            yield news | {"params": {"processId": next(iter(processes), "")} | news["params"]} if has_params else news


def _leaves_running(request, answers):
    """Nothing more would come, and the server would rightly wait."""
    answer = answers.get("process/read")
    return request["method"] == "process/read" and not (isinstance(answer, dict) and answer.get("closed"))
