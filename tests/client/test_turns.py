"""Running turns: results, events, and turns that end early."""

import asyncio
import json
import threading

import anyio
import pytest

from appserver.client import RpcError, TurnFailed, mirror_transcript
from tests.harness.rig import message, output, response, say
from tests.harness.steps import PATCHING_MODEL, function, patch, shell

pytestmark = pytest.mark.anyio

DELTA = "item/agentMessage/delta"
START_THREAD = 'reply(read(), thread={"id": "thread"})'


def thought(name, text):
    return output({"type": "reasoning", "id": name, "summary": [{"type": "summary_text", "text": text}]})


def phased(name, phase, text):
    content = [{"type": "output_text", "text": text}]
    return output({"type": "message", "role": "assistant", "id": name, "phase": phase, "content": content})


@pytest.fixture
def stalled(rig):
    """The model's next reply stops after its first piece."""
    gate = threading.Event()
    rig.model.will(say("half", gate, " done"))
    yield
    gate.set()


async def statuses(client, thread):
    turns = await client.request("thread/turns/list", {"threadId": thread.id, "sortDirection": "asc"})
    return [turn["status"] for turn in turns["data"]]


async def test_a_turn_streams_its_events_and_gives_its_answer(rig, connected):
    rig.model.will(say("Hel", "lo \u2028 wörld"))
    events = []
    async with connected() as client:
        result = await (await client.resume_or_start(None)).run("hi", on_event=events.append)
    assert (result.status, result.text, result.error) == ("completed", "Hello \u2028 wörld", None)
    assert "".join(event.params["delta"] for event in events if event.method == DELTA) == result.text
    assert (events[-1].method, events[-1].turn_id) == ("turn/completed", result.turn_id)
    assert [item["type"] for item in result.items] == ["userMessage", "agentMessage"]


async def test_messages_have_identities_that_do_not_depend_on_position(rig, connected):
    command = function("exec_command", {"cmd": "echo $((6 * 7)); exit 3"}, call_id="call_1")
    rig.model.will(
        response(thought("rs_1", "first thought"), phased("msg_a", "commentary", "Let me see."), command),
        response(thought("rs_2", "second thought"), *message("It is 42.")),
    )
    async with connected() as client:
        result = await (await client.resume_or_start(None)).run("what is it?")
    found = {m["identity"].removeprefix(f"{result.turn_id}:"): (m["role"], m["content"]) for m in result.messages}
    assert list(found) == ["prompt", "reasoning", "msg_a", "call_1", "assistant"]
    role, content = found.pop("call_1")
    assert role == "tool" and "echo $((6 * 7))" in content and content.endswith("[exit 3]\n42\n")
    assert found == {
        "prompt": ("user", "what is it?"),
        "reasoning": ("assistant", "first thought\n\nsecond thought"),
        "msg_a": ("assistant", "Let me see."),
        "assistant": ("assistant", "It is 42."),
    }


async def test_commentary_is_never_the_answer(rig, connected):
    rig.model.will(response(phased("a", "final_answer", "42"), phased("b", "commentary", "that was hard")))
    async with connected() as client:
        assert (await (await client.resume_or_start(None)).run("hi")).text == "42"


async def test_a_patch_is_a_message_with_its_path_and_diff(rig, connected):
    rig.model.will(patch("*** Add File: new.txt", "+hello"))
    async with connected() as client:
        result = await (await client.resume_or_start(None, model=PATCHING_MODEL)).run("write")
    assert result.messages[1]["content"] == f"add {rig.workspace / 'new.txt'}\nhello\n"


async def test_two_turns_with_the_same_words_stay_two_and_sending_them_again_changes_nothing(connected, tmp_path):
    path = tmp_path / "transcript.jsonl"
    async with connected() as client:
        thread = await client.resume_or_start(None)
        first, second = await thread.run("again"), await thread.run("again")
    assert mirror_transcript(path, first.messages, scope=thread.id) == 2
    assert mirror_transcript(path, second.messages + first.messages, scope=thread.id) == 2
    assert mirror_transcript(path, first.messages + second.messages, scope=thread.id) == 0


async def test_a_prompt_may_be_parts_and_params_reach_the_server(rig, connected):
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    async with connected() as client:
        result = await (await client.resume_or_start(None)).run(parts, model="another")
    assert result.messages[0]["content"] == "one\ntwo" and rig.model.requests[0]["model"] == "another"


async def test_a_failed_turn_raises_with_what_it_did_and_the_thread_goes_on(rig, connected):
    rig.model.will(shell("echo done"), 400)
    async with connected() as client:
        thread = await client.resume_or_start(None)
        with pytest.raises(TurnFailed) as caught:
            await thread.run("fail")
        assert (await thread.run("once more")).text == "ok"
    result = caught.value.result
    assert (result.status, result.text, result.error["message"]) == ("failed", "", str(caught.value))
    assert [message["role"] for message in result.messages] == ["user", "tool"]


async def test_a_refused_turn_raises_and_the_thread_goes_on(connected):
    async with connected() as client:
        thread = await client.resume_or_start(None)
        with pytest.raises(RpcError, match="maximum length"):
            await thread.run("x" * (2**20 + 1))
        assert (await thread.run("shorter")).text == "ok"


async def test_an_event_handler_may_interrupt_and_an_idle_thread_may_be_interrupted(connected, stalled):
    async with connected() as client:
        thread = await client.resume_or_start(None)
        await thread.interrupt()

        async def stop(event):
            if event.method == DELTA:
                await thread.interrupt()

        assert (await thread.run("slow", on_event=stop)).status == "interrupted"


@pytest.mark.parametrize("how", ["anyio", "asyncio", "handler"])
async def test_a_run_that_is_given_up_interrupts_its_turn_and_the_next_is_a_new_one(connected, stalled, how):
    async with connected() as client:
        thread = await client.resume_or_start(None)

        def give_up(event):
            if event.method == DELTA:
                {"anyio": scope.cancel, "asyncio": lambda: timeout.reschedule(0), "handler": lambda: 1 / 0}[how]()

        with pytest.raises(ZeroDivisionError if how == "handler" else TimeoutError):
            async with asyncio.timeout(None) as timeout:
                with anyio.CancelScope() as scope:
                    await thread.run("slow", on_event=give_up)
                raise TimeoutError
        assert (await thread.run("next")).text == "ok"
        assert await statuses(client, thread) == ["interrupted", "completed"]


async def test_an_interrupt_right_behind_the_prompt_is_not_lost(connected, stalled):
    async with connected() as client:
        thread = await client.resume_or_start(None)
        result, _ = await asyncio.gather(thread.run("slow"), thread.interrupt())
    assert result.status == "interrupted"


async def test_a_run_cancelled_before_its_turn_is_named_still_interrupts_it(puppet):
    script = f"""
        {START_THREAD}
        start = read()
        send(method="warning", params={{"message": "cancel now"}})
        reply(read())
        reply(start, turn={{"id": "turn"}})
        interrupt = read()
        reply(interrupt)
        ended("interrupted")
        reply(read(), method=interrupt["method"])
    """
    async with puppet(script) as client:
        thread = await client.resume_or_start(None)
        with client.events() as events:
            run = asyncio.create_task(thread.run("slow"))
            await anext(events)
        run.cancel()
        await client.request("cancelled")
        with pytest.raises(asyncio.CancelledError):
            await run
        assert await client.request("report") == {"method": "turn/interrupt"}


async def test_events_count_before_the_response_and_only_if_they_are_the_turns_own(puppet):
    script = f"""
        {START_THREAD}
        start = read()
        ended(turn="earlier")
        said("mine")
        said("late", turn="earlier")
        said("a sub-agent's", thread="child")
        ended("failed", thread="child")
        ended()
        reply(start, turn={{"id": "turn"}})
    """
    events = []
    async with puppet(script) as client:
        result = await (await client.resume_or_start(None)).run("hi", on_event=events.append)
    assert (result.status, result.text, len(result.items), len(events)) == ("completed", "mine", 1, 2)


async def test_threads_run_side_by_side(rig, connected):
    together = threading.Barrier(5, timeout=20)

    def echo(body):
        together.wait()
        return say("to ", json.loads(body)["input"][-1]["content"][0]["text"])

    rig.model.default = echo
    async with connected() as client:
        threads = [await client.resume_or_start(None) for _ in range(5)]
        results = await asyncio.gather(*(thread.run(thread.id) for thread in threads))
    assert [result.text for result in results] == [f"to {thread.id}" for thread in threads]


async def test_runs_on_one_thread_take_turns_even_through_two_handles(rig, connected):
    rig.model.will(say("zero"), say("one"), say("two"), say("three"))
    async with connected() as client:
        thread = await client.resume_or_start(None)
        await thread.run("0")
        twin = await client.resume_or_start(thread.id)
        results = await asyncio.gather(thread.run("1"), twin.run("2"), thread.run("3"))
    assert [[m["content"] for m in result.messages] for result in results] == [
        ["1", "one"],
        ["2", "two"],
        ["3", "three"],
    ]
