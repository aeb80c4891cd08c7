"""Looking at stored data that an earlier release wrote."""

from pathlib import Path

from tests.harness.steps import answer, listed, shell
from tests.rollout.story import context

FROZEN_DATABASES = Path(__file__).parent.parent / "store"
PAY = "echo $WORD >> ledger"
TERMS = ("work", "[steer]", "after-revert", "数据", "counted", "nowhere")


def within(expected, found):
    """A later version may say more, but nothing else."""
    if isinstance(expected, dict) and isinstance(found, dict):
        return {key: within(expected[key], found[key]) for key in expected if key in found}
    if isinstance(expected, list) and isinstance(found, list) and len(expected) == len(found):
        return list(map(within, expected, found))
    return found


def unfinished(client, left):
    """What a server shows of the durable turns that were cut off, without going on with them."""
    found = {name: client.ask("thread/read", threadId=one, includeTurns=True) for name, one in left.items()}
    return found | {"requests": client.ask("thread/requests/list", labels={"job": "waiting"})["data"]}


def check_that_they_go_on(rig, client, frozen):
    """Each keeps what it was cut off with: its config and its question, its begun call, or its limit."""
    for name, thread_id in frozen["left"].items():
        if name == "limited":
            rig.model.will(shell("true"), shell("true"))
        client.ask("thread/resume", threadId=thread_id, cwd=str(rig.workspace), excludeTurns=True)
        if name == "waiting":
            answer(client, "item/commandExecution/requestApproval", decision="accept")
        [turn] = frozen["unfinished"][name]["thread"]["turns"]
        assert client.finish(turn["id"])["status"] == ("failed" if name == "limited" else "completed")
        assert ("outcome is unknown" in rig.model.saw()) == (name == "begun")
    assert (rig.workspace / "ledger").read_text() == "paid\n"


def everything(rig, client, ids):
    """All that a server shows of these threads, by name. It then gives each a turn, to see what the model is sent."""
    found = {
        "listed": client.ask("thread/list", limit=100, sourceKinds=["vscode", "subAgent"])["data"],
        "archived": listed(client, archived=True),
        "titled": listed(client, searchTerm="名"),
        "found": {term: client.ask("thread/search", searchTerm=term)["data"] for term in TERMS},
        "threads": {},
    }
    for name, thread_id in ids.items():
        shown = found["threads"][name] = client.ask("thread/read", threadId=thread_id, includeTurns=True)
        if name == "archived":
            client.ask("thread/unarchive", threadId=thread_id)
        client.ask("thread/resume", threadId=thread_id, cwd=str(rig.workspace), excludeTurns=True)
        shown["goal"] = client.ask("thread/goal/get", threadId=thread_id)["goal"]
        shown["queue"] = client.ask("thread/queue/list", threadId=thread_id)["data"]
        shown["context"] = context(rig, client, thread_id)
    return found
