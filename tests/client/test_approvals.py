"""What the server asks of the client."""

import json
import sys

import anyio
import pytest

from appserver.client import ServerExited
from tests.harness import tiny_mcp
from tests.harness.rig import response, say
from tests.harness.steps import PATCHING_MODEL, function, outputs, patch, shell

pytestmark = pytest.mark.anyio


def answering(decision, asked):
    async def handler(approval):
        asked.append(approval)
        return decision

    return handler


async def careful(client, **params):
    return await client.resume_or_start(None, approvalPolicy="untrusted", **params)


async def test_with_no_handler_commands_and_patches_are_declined(rig, connected):
    rig.model.will(shell("touch made"), patch("*** Add File: made", "+x"))
    async with connected() as client:
        result = await (await careful(client, model=PATCHING_MODEL)).run("go")
    assert [item["status"] for item in result.items if "status" in item] == ["declined", "declined"]
    assert result.status == "completed" and not (rig.workspace / "made").exists()
    assert "[declined]" in result.messages[1]["content"]


@pytest.mark.parametrize(
    ("decision", "questions", "runs", "status"),
    [
        ("accept", 2, 2, "completed"),
        ("acceptForSession", 1, 2, "completed"),
        ("decline", 2, 0, "completed"),
        ("cancel", 1, 0, "interrupted"),
    ],
)
async def test_each_decision_has_its_effect(rig, connected, decision, questions, runs, status):
    rig.model.will(shell("mktemp -p ."), shell("mktemp -p ."))
    asked = []
    async with connected(on_approval=answering(decision, asked)) as client:
        thread = await careful(client)
        result = await thread.run("go")
    assert (len(asked), len(list(rig.workspace.iterdir())), result.status) == (questions, runs, status)
    assert (asked[0].kind, asked[0].thread_id) == ("commandExecution", thread.id)
    assert "mktemp -p ." in asked[0].description


async def test_a_plain_function_is_shown_the_changes_of_a_patch(rig, connected):
    rig.model.will(patch("*** Add File: new.txt", "+hello"))
    asked = []
    async with connected(on_approval=lambda approval: asked.append(approval) or "accept") as client:
        await (await careful(client, model=PATCHING_MODEL)).run("go")
    [approval], path = asked, rig.workspace / "new.txt"
    assert (approval.kind, approval.description) == ("fileChange", f"add {path}")
    assert approval.params["changes"][0]["diff"] == path.read_text() == "hello\n"


@pytest.mark.parametrize(
    ("decision", "questions", "status"),
    [("accept", 2, "completed"), ("acceptForSession", 1, "completed"), ("decline", 2, "failed")],
)
async def test_mcp_tool_calls_are_approvals_too(rig, connected, decision, questions, status):
    args = json.dumps([tiny_mcp.__file__, str(rig.root / "mcp.log")])
    rig.configure(tables=f'[mcp_servers.tiny]\ncommand = "{sys.executable}"\nargs = {args}\nrequired = true')
    rig.model.will(*(response(function("change", {"value": "it"}, namespace="mcp__tiny")) for _ in range(2)))
    asked = []
    async with connected(on_approval=answering(decision, asked)) as client:
        result = await (await careful(client, sandbox="read-only")).run("go")
    assert [approval.kind for approval in asked] == ["mcpToolCall"] * questions
    assert "change" in asked[0].description and '{"value":"it"}' in asked[0].description
    assert [item["status"] for item in result.items if item["type"] == "mcpToolCall"] == [status] * 2
    assert result.messages[1]["content"].endswith("change:it") == (status == "completed")


async def test_a_sub_agent_is_asked_about_but_its_turn_is_not_taken_for_the_parents(rig, connected):
    def play(body):
        request = json.loads(body)
        done = outputs(request)
        if '"delegate"' not in json.dumps(request["input"]):
            return say("the child's answer") if done else shell("touch made")
        if not done:
            return response(function("spawn_agent", {"message": "work"}, namespace="multi_agent_v1"))
        if len(done) == 1:
            child = json.loads(done[0]["output"])["agent_id"]
            return response(function("wait_agent", {"targets": [child]}, namespace="multi_agent_v1"))
        return say("the parent's answer")

    rig.model.default = play
    asked, events = [], []
    async with connected(on_approval=answering("accept", asked)) as client:
        thread = await careful(client)
        result = await thread.run("delegate", on_event=events.append)
    assert result.text == "the parent's answer" and {event.thread_id for event in events} == {thread.id}
    assert result.messages[2]["content"].endswith("the child's answer")
    assert asked[0].thread_id != thread.id and (rig.workspace / "made").exists()


async def test_a_waiting_handler_holds_up_no_other_thread_and_is_cancelled_by_an_interrupt(rig, connected):
    rig.model.will(shell("touch made"))
    withdrawn = anyio.Event()

    async def dither(approval):
        try:
            assert (await (await careful(client)).run("meanwhile")).text == "ok"
            await thread.interrupt()
            await anyio.sleep_forever()
        finally:
            withdrawn.set()

    async with connected(on_approval=dither) as client:
        thread = await careful(client)
        assert (await thread.run("go")).status == "interrupted"
        with anyio.fail_after(20):
            await withdrawn.wait()
    assert not (rig.workspace / "made").exists()


@pytest.mark.parametrize(
    ("handler", "error", "text"),
    [(lambda approval: 1 / 0, ZeroDivisionError, "division"), (lambda approval: True, ValueError, "returned True")],
)
async def test_a_broken_handler_approves_nothing_and_its_error_ends_the_block(rig, connected, handler, error, text):
    rig.model.will(shell("touch made"))
    with pytest.raises(error, match=text):
        async with connected(on_approval=handler) as client:
            await (await careful(client)).run("go")
    assert not (rig.workspace / "made").exists()


async def test_a_waiting_handler_does_not_outlive_the_server(puppet):
    script = """
        read()
        send(id=0, method="item/commandExecution/requestApproval", params={"threadId": "t", "command": "ls"})
        sys.exit()
    """
    with anyio.fail_after(20), pytest.raises(ServerExited):
        async with puppet(script, on_approval=lambda approval: anyio.sleep_forever()) as client:
            await client.request("anything")


@pytest.mark.parametrize(
    ("method", "answer"),
    [
        ("item/permissions/requestApproval", {"permissions": {}}),
        ("item/fileChange/requestApproval", {"decision": "decline"}),
        ("item/tool/requestUserInput", {"answers": {}}),
        ("mcpServer/elicitation/request", {"action": "decline"}),
        ("item/tool/call", -32601),
        ("not/invented/yet", -32601),
        (7, -32600),
    ],
)
async def test_every_other_request_is_refused_even_by_a_handler_that_accepts_all(puppet, method, answer):
    script = f"""
        report = read()
        send(id="asked", method={method!r}, params={{"threadId": "thread", "itemId": "never started"}})
        reply(report, **read())
    """
    async with puppet(script, on_approval=lambda approval: "accept") as client:
        given = await client.request("report")
    assert given["id"] == "asked" and (given["result"] if "result" in given else given["error"]["code"]) == answer
