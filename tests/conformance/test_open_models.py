"""What open models do in place of a clean reply: calls as text, thinking in tags, silence and circles."""

import json

import pytest

from tests.harness.vendors import chat, chat_call, ok, on

XML = "<function=exec_command>\n<parameter=cmd>\ntouch made\n</parameter>\n</function>"
JSON = '{"name": "exec_command", "arguments": {"cmd": "touch made"}}'
TAGGED = f"<tool_call>\n{JSON}\n</tool_call>"


def replying(rig, serve, *replies, name="vendor", model="open-coder"):
    script = iter(replies)
    server = serve(lambda *request: next(script, chat()))
    return server, *on(rig, server, "chat", model, name=name)


def spelt(text, field="content"):
    """A character at a time, so that every tag is split."""
    return chat(*({field: character} for character in text))


def said(client, kind="agentMessage"):
    items = [event["item"] for event in client.events("item/completed") if event["item"]["type"] == kind]
    return [(item["text"] if "text" in item else "".join(item["content"])).strip() for item in items]


@pytest.mark.parametrize(
    "written",
    [
        f"{XML}\n</tool_call>",
        TAGGED,
        f"[TOOL_CALLS][{JSON}]",
        '[TOOL_CALLS]exec_command[ARGS]{"cmd": "touch made"}',
        '<function=exec_command>{"cmd": "touch made"}</function>',
        "<tool_call>exec_command\n<arg_key>cmd</arg_key>\n<arg_value>touch made</arg_value>\n</tool_call>",
        '<minimax:tool_call><invoke name="exec_command"><parameter name="cmd">touch made</parameter>'
        '<parameter name="login">false</parameter></invoke></minimax:tool_call>',
    ],
)
def test_a_call_written_in_tags_does_not_end_the_turn_in_silence(rig, serve, written):
    server, client, thread = replying(rig, serve, spelt(f"Making it.\n\n{written}"))
    ok(client.turn(thread, "Make the file."))
    assert (rig.workspace / "made").exists() and said(client) == ["Making it.", "ok"]
    assert server.bodies[1]["messages"][-2]["tool_calls"][0]["function"]["name"] == "exec_command"


def test_a_reply_that_is_only_a_call_in_json_is_run(rig, serve):
    _, client, thread = replying(rig, serve, spelt(JSON))
    ok(client.turn(thread, "Make the file."))
    assert (rig.workspace / "made").exists() and said(client) == ["ok"]


def test_an_empty_reply_after_a_tool_does_not_end_the_turn_in_silence(rig, serve):
    first = chat(chat_call("exec_command", cmd="ls"), finish="tool_calls")
    thinking = chat({"reasoning_content": f"I will make it. <tool_call>{XML}</tool_call>"})
    server, client, thread = replying(rig, serve, first, thinking, chat({"reasoning_content": "Hm."}))
    ok(client.turn(thread, "Make the file."))
    assert (rig.workspace / "made").exists() and len(server.bodies) == 4 and said(client) == ["ok"]


@pytest.mark.parametrize(
    "written",
    [TAGGED.replace("exec_command", "shell"), TAGGED[:-16], f"{TAGGED}\nThat made it."],
    ids=["no such tool", "broken", "not at the end"],
)
def test_a_call_with_no_one_meaning_is_asked_for_again_and_is_never_the_answer(rig, serve, written):
    server, client, thread = replying(rig, serve, *[chat({"content": written})] * 2)
    assert "tool call as text" in client.turn(thread, "Make the file.")["error"]["message"]
    assert len(server.bodies) == 2 and not (rig.workspace / "made").exists()


@pytest.mark.parametrize(
    "text",
    [
        f"Like this:\n```xml\n{TAGGED}\n```",
        f"Write `{XML[:23]}` first.",
        "Qwen uses <tool_call> tags.",
        '{"name": "Ada"}',
    ],
)
def test_a_call_that_is_only_talked_about_is_an_answer(rig, serve, text):
    server, client, thread = replying(rig, serve, spelt(text))
    ok(client.turn(thread, "Explain."))
    assert (said(client), len(server.bodies)) == ([text], 1)
    assert "".join(event["delta"] for event in client.events("item/agentMessage/delta")) == text


@pytest.mark.parametrize("tool", [("exec_command", {"cmd": "cat notes"}), ("exec_command", {"cmd": "cat -n notes"})])
def test_a_call_that_is_quoted_from_a_file_does_not_run(rig, serve, tool):
    (rig.workspace / "notes").write_text(XML)
    reading = chat(chat_call(tool[0], **tool[1]), finish="tool_calls")
    server, client, thread = replying(rig, serve, reading, chat({"content": f"It says:\n{XML}"}))
    ok(client.turn(thread, "What do the notes say?"))
    assert len(server.bodies) == 2 and not (rig.workspace / "made").exists()


def test_thinking_in_tags_is_not_part_of_the_answer(rig, serve):
    _, client, thread = replying(rig, serve, spelt("<think>Two and <b>two.</think>\n\nFour, not <think>."))
    ok(client.turn(thread, "Answer."))
    assert (said(client, "reasoning"), said(client)) == (["Two and <b>two."], ["Four, not <think>."])


def test_minimaxs_thinking_is_not_shown_as_its_answer_and_goes_back_in_its_tags(rig, serve):
    thinking = {"content": "<think>\nLet me"}, {"content": " see.\n</think>\n\n"}
    replies = chat(*thinking, chat_call("exec_command", cmd="ls")), chat(*thinking, {"content": "Four."})
    server, client, thread = replying(rig, serve, *replies, name="minimax", model="MiniMax-M2")
    ok(client.turn(thread, "Two and two?"))
    assert said(client) == ["Four."]
    assert server.bodies[1]["messages"][-2]["content"] == "<think>\nLet me see.\n</think>\n\n"


@pytest.mark.parametrize("field", ["content", "reasoning_content"])
def test_a_reply_that_repeats_one_sentence_without_end_is_noticed(rig, serve, field):
    endless = chat(*[{field: "Now I will write up the result.\n"}] * 5000, {"content": "Done."})
    server, client, thread = replying(rig, serve, endless, chat(), endless, endless)
    ok(client.turn(thread, "Sum up."))
    assert "kept repeating" in client.turn(thread, "Again.")["error"]["message"]
    assert len(server.bodies) == 4 and "write up" not in json.dumps(server.bodies)


def test_a_long_table_is_no_circle(rig, serve):
    server, client, thread = replying(rig, serve, chat(*({"content": f"| row | {n} | same |\n"} for n in range(3000))))
    ok(client.turn(thread, "List them."))
    assert len(server.bodies) == 1


def test_an_output_schema_does_not_cost_a_local_model_its_tools(rig, serve):
    """A server that enforces a schema by a grammar leaves the model no way to write a call."""

    def answer(path, headers, body):
        if "response_format" in body:
            return chat({"content": '{"done": true}'})
        if any(message["role"] == "tool" for message in body["messages"]):
            return chat({"content": "I made it."})
        return chat(chat_call("exec_command", cmd="touch made"), finish="tool_calls")

    schema = {"type": "object", "properties": {"done": {"type": "boolean"}}, "required": ["done"]}
    listed = {"data": [{"id": "open-coder", "owned_by": "vllm", "max_model_len": 65536}]}
    client, thread = on(rig, serve(answer, pages={"/v1/models": listed}), "chat", "open-coder", name="gpu")
    ok(client.turn(thread, "Make the file, and report.", outputSchema=schema))
    assert (rig.workspace / "made").exists() and said(client)[-1] == '{"done": true}'


def test_a_gateway_that_cannot_list_models_does_not_delay_the_first_turn(rig, serve):
    """Each retry would wait longer than the one before."""
    server = serve(lambda *request: chat(), pages={"/v1/models": (501, {})})
    rig.configure(tables=f'[model_providers.gateway]\nbase_url = "{server.url}/v1"\nwire_api = "chat"')
    client = rig.start()
    ok(client.turn(client.thread(modelProvider="gateway", model="open-coder"), "Hello."))
    assert server.paths.count("/v1/models") == 1
