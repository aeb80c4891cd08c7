"""Has this version write eventful threads, and freezes them under tests/ for later versions to open.

    python -m scripts.freeze_store          a database, as tests/store/schema-N
    python -m scripts.freeze_store NAME     a home of turns that were cut off, as tests/data/NAME

Run it just before the release that brings in a schema or new records. What has been frozen is never made again.
"""

import contextlib
import gzip
import json
import shutil
import sys
import threading
from pathlib import Path

from appserver.store.postgres.schema import VERSION
from tests.harness.database import Postgres
from tests.harness.frozen import FROZEN_DATABASES, PAY, everything, unfinished
from tests.harness.rig import Client, Rig, say, text
from tests.harness.steps import fork, hold, shell, talk
from tests.harness.stores import PostgresRig
from tests.rollout.story import DATA, compact, delegate, work

ROOT = Path("/tmp/frozen")  # Threads record their folder, so it has a name that says nothing of the machine.


def write_threads(rig: Rig, client: Client) -> dict[str, str]:
    ids = {"paginated": work(rig, client), "legacy": work(rig, client, historyMode="legacy")}
    ids["fork"] = fork(client, ids["paginated"])
    compact(rig, client, ids["paginated"])
    client.ask("thread/revert", threadId=ids["fork"], beforeTurnId=client.turns(ids["fork"])[1]["id"])
    client.turn(ids["fork"], "[after-revert] nul \0 数据库")
    client.ask("thread/name/set", threadId=ids["fork"], name="名字")
    ids["parent"] = client.thread()
    ids["sub-agent"] = delegate(rig, client, ids["parent"])
    client.ask("thread/goal/set", threadId=ids["parent"], objective="[goal]", status="paused")
    ids["archived"], _ = talk(client, "[archived]")
    client.ask("thread/archive", threadId=ids["archived"])
    ids["queued"] = client.thread()
    turn, _ = hold(rig, client, ids["queued"], "[held]")
    client.ask("thread/queue/add", threadId=ids["queued"], clientUserMessageId="later", input=text("[queued]"))
    client.ask("turn/interrupt", threadId=ids["queued"], turnId=turn)
    client.finish(turn)
    ids["crashed"] = client.thread()
    hold(rig, client, ids["crashed"], "[crashed]")
    client.kill()
    return ids


def write_durable(rig: Rig) -> tuple[dict[str, str], dict[str, str]]:
    """The threads whose turns have ended, and those whose turns are yet to go on."""
    client, job = rig.start(), {"durable": True, "approvalPolicy": "untrusted"}
    ended = {"continued": client.thread(**job, labels={"job": "continued"})}
    rig.model.will(shell("echo [continued]", login=False))
    turn = client.begin(ended["continued"], "[work]")["id"]
    client.expect("item/commandExecution/requestApproval")
    client.close()
    client = rig.start()
    client.ask("thread/resume", threadId=ended["continued"])
    client.write({"id": client.expect("item/commandExecution/requestApproval")["id"], "result": {"decision": "accept"}})
    client.finish(turn)
    ended["stopped"] = client.thread(durable=True)
    turn, _ = hold(rig, client, ended["stopped"], "[stopped]")
    client.ask("turn/interrupt", threadId=ended["stopped"], turnId=turn)
    client.finish(turn)

    config = {"shell_environment_policy.set.WORD": "paid"}
    left = {"waiting": client.thread(**job, labels={"job": "waiting"}, config=config)}
    rig.model.will(shell(PAY, login=False))
    client.begin(left["waiting"], "[waiting]")
    client.expect("item/commandExecution/requestApproval")
    left["begun"], left["limited"] = client.thread(durable=True), client.thread(durable=True)
    rig.model.will(shell("echo begun | tee -a ledger; sleep 60", login=False, yield_time_ms=30_000))
    client.forget()
    client.begin(left["begun"], "[begun]")
    client.expect("item/commandExecution/outputDelta")
    rig.model.will(shell("true", login=False), say("So far", threading.Event()))
    client.begin(left["limited"], "[limited]", limits={"requests": 3})
    client.expect("item/agentMessage/delta")
    client.ask("thread/read", threadId=left["limited"])  # On PostgreSQL, this waits for its records to be sent.
    client.kill()
    return ended, left


def move(rig: Rig) -> None:
    ROOT.mkdir()
    rig.root = Path(shutil.move(rig.root, ROOT / "rig"))
    rig.home, rig.workspace = rig.root / "home", rig.root / "workspace"
    rig.variables |= {"HOME": str(rig.root), "CODEX_HOME": str(rig.home)}


def expected(rig: Rig, ids: dict[str, str], left: dict[str, str]) -> str:
    client = rig.start()
    shown = {"unfinished": unfinished(client, left), "shown": everything(rig, client, ids)}
    return json.dumps({"ids": ids, "left": left} | shown, ensure_ascii=False).replace(str(rig.home), "$HOME") + "\n"


def freeze_database(server: str) -> None:
    with contextlib.closing(Postgres()) as postgres, PostgresRig(server, postgres.emptied(), lease=3) as rig:
        move(rig)
        ids = write_threads(rig, rig.start())
        ended, left = write_durable(rig)
        # They have run out, whatever the clock says where the database is opened.
        postgres.sql("update appserver.threads set leased_until = 'epoch' where running is not null", rig.url)
        dump = gzip.compress(postgres.dump(rig.url).encode(), mtime=0)
        shown = expected(rig, ids | ended, left)
    (folder := FROZEN_DATABASES / f"schema-{VERSION}").mkdir()
    (folder / "dump.sql.gz").write_bytes(dump)
    (folder / "expected.json").write_text(shown)


def freeze_home(server: str, folder: Path) -> None:
    with Rig(server) as rig:
        move(rig)
        ended, left = write_durable(rig)
        folder.mkdir()
        shutil.copytree(rig.home / "sessions", folder / "home" / "sessions")
        (folder / "expected.json").write_text(expected(rig, ended, left))


def main() -> None:
    server = str(Path(sys.executable).with_name("appserver"))
    try:
        if sys.argv[1:]:
            freeze_home(server, DATA / sys.argv[1])
        else:
            freeze_database(server)
    finally:
        ROOT.rmdir()


if __name__ == "__main__":
    main()
