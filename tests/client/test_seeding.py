"""What a fresh thread is told of its host's conversation, and what a resumed one is not."""

import uuid

import pytest

from appserver.client.client import HEADING, seeded

pytestmark = pytest.mark.anyio


def user(content):
    return {"role": "user", "content": content}


def assistant(content, *tools):
    calls = [{"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}} for name in tools]
    return {"role": "assistant", "content": content, "tool_calls": calls}


HISTORY = [user("my name is Ada"), assistant("Hello, Ada"), user("who am I?")]


def earlier(*history):
    return seeded("", [*history, user("now")]).removeprefix(f"{HEADING}\n\n")


def test_the_instructions_come_first_and_system_rows_and_the_prompt_are_left_out():
    history = [{"role": "system", "content": "old rules"}, {"role": "developer", "content": "older"}, *HISTORY]
    assert seeded("Be brief.", history) == f"Be brief.\n\n{HEADING}\n\nuser: my name is Ada\n\nassistant: Hello, Ada"
    assert len(history) == 5


@pytest.mark.parametrize("history", [[], [user("now")], [{"role": "system", "content": "rules"}, user("now")]])
def test_with_nothing_earlier_the_instructions_stay_bare(history):
    assert seeded("Be brief.", history) == "Be brief."


def test_only_a_final_user_message_is_taken_for_the_prompt():
    assert seeded("", HISTORY[:2]).endswith("assistant: Hello, Ada")
    assert earlier(user("now")) == "user: now"


def test_tool_calls_are_named_and_their_results_previewed():
    rows = earlier(assistant(None, "a", "b"), {"role": "tool", "content": "x" * 5000}, assistant("Then", "c"))
    assert rows.split("\n\n") == [
        "assistant called tools: a, b",
        f"tool result: {'x' * 400}…",
        "assistant: Then",
        "assistant called tools: c",
    ]


@pytest.mark.parametrize(
    ("calls", "named"),
    [
        ({"tool_calls": [{"type": "custom", "custom": {"name": "a"}}, {"name": "b"}]}, "a, b"),
        ({"function_call": {"name": "a", "arguments": "{}"}}, "a"),
        ({"tool_calls": ["a", None, {"function": "a"}]}, "unnamed, unnamed, unnamed"),
        ({"tool_calls": 7}, "unnamed"),
    ],
)
def test_calls_of_any_shape_are_seeded(calls, named):
    assert earlier({"role": "assistant", **calls}) == f"assistant called tools: {named}"


def test_content_may_be_a_list_of_parts():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    asked = user([{"type": "text", "text": "look"}, image, "and this"])
    refused = assistant([{"type": "refusal", "refusal": "no"}])
    assert earlier(asked, refused) == "user: look\n[image_url]\nand this\n\nassistant: no"


def test_the_last_32000_characters_are_kept_and_the_instructions_are_never_cut():
    instructions, ending = "i" * 40_000, "\n\nassistant: newest"
    text = seeded(instructions, [user("oldest" + "é" * 50_000), assistant("newest"), user("now")])
    assert text == f"{instructions}\n\n{HEADING}\n\n{'é' * (32_000 - len(ending))}{ending}"


def test_half_a_surrogate_pair_is_replaced():
    assert earlier(user("cut \ud83d")) == "user: cut ?"


async def test_a_fresh_thread_is_seeded_and_a_resumed_one_keeps_that_one_seed(rig, connected):
    async with connected() as client:
        fresh = await client.resume_or_start(None, instructions="Be brief.", history=HISTORY)
        await fresh.run("who am I?")
    assert (fresh.resumed, fresh.resume_error, fresh.instructions) == (False, None, "Be brief.")
    [opening] = [item for item in rig.model.requests[0]["input"] if "my name is Ada" in str(item)]
    assert opening["role"] == "developer" and rig.model.saw().count("who am I?") == 1

    async with connected() as client:
        again = await client.resume_or_start(fresh.id, instructions="Be brief.", history=[user("unseen"), *HISTORY])
        await again.run("and now?")
    assert (again.id, again.resumed, again.instructions) == (fresh.id, True, "Be brief.")
    assert [rig.model.saw().count(text) for text in ("Be brief.", "my name is Ada", "unseen")] == [1, 1, 0]


async def test_a_resume_sends_only_the_bare_instructions(puppet):
    script = """
        resume = read()
        reply(resume, thread={"id": "saved"})
        reply(read(), **resume["params"])
    """
    async with puppet(script) as client:
        await client.resume_or_start("saved", instructions="Be brief.", history=HISTORY, model="m")
        sent = await client.request("report")
    assert sent == {"threadId": "saved", "developerInstructions": "Be brief.", "excludeTurns": True, "model": "m"}


@pytest.mark.parametrize("saved", [str(uuid.UUID(int=1)), "nonsense"])
async def test_a_refused_resume_starts_a_seeded_thread_and_says_why(rig, connected, saved):
    async with connected() as client:
        thread = await client.resume_or_start(saved, instructions="Be brief.", history=HISTORY)
        await thread.run("who am I?")
    assert thread.id != saved and not thread.resumed and thread.resume_error.code == -32600
    assert thread.instructions == "Be brief." and "my name is Ada" in rig.model.saw()
