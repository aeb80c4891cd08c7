"""Has this version write a database of eventful threads, and freezes it under tests/store for later versions to open.

    python -m scripts.freeze_store

Run it once for each schema, just before the release that brings it in. A released schema's data is never made again.
"""

import contextlib
import gzip
import json
import sys
from pathlib import Path

from appserver.store.postgres.schema import VERSION
from tests.harness.database import Postgres
from tests.harness.frozen import FROZEN_DATABASES, everything
from tests.harness.rig import Client, Rig, text
from tests.harness.steps import fork, hold, talk
from tests.harness.stores import PostgresRig
from tests.rollout.story import compact, delegate, work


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


def main() -> None:
    server = str(Path(sys.executable).with_name("appserver"))
    with contextlib.closing(Postgres()) as postgres, PostgresRig(server, postgres.emptied()) as rig:
        ids = write_threads(rig, rig.start())
        client = rig.start()
        dump = postgres.dump(rig.url)
        expected = {"ids": ids, "shown": everything(rig, client, ids)}
    (folder := FROZEN_DATABASES / f"schema-{VERSION}").mkdir(exist_ok=True)
    (folder / "dump.sql.gz").write_bytes(gzip.compress(dump.encode(), mtime=0))
    (folder / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
