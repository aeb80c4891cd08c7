import pytest

from appserver.protocol.responses_api import text_of
from tests.harness.asking import ask, request, result, user
from tests.harness.service import Plain

pytestmark = pytest.mark.anyio


@pytest.fixture
def scripted(connect, tmp_path):
    """Writes the script, and returns a function that asks a new provider each time, as after a restart."""

    def scripted(*lines):
        (tmp_path / "replies.jsonl").write_text("\r\n".join(lines), encoding="utf-8-sig")
        return lambda *context: ask(connect("scripted", script="replies.jsonl"), *context, model="")

    return scripted


async def test_the_context_says_which_reply_is_next(scripted):
    play = scripted(
        '{"reasoning": "Let me look.", "calls": [{"name": "run", "arguments": {"cmd": "ls"}}], "delay": 0.001}',
        "",
        '{"text": ["One ", "file."]}',
        '{"text": "Good  bye."}',
    )
    context = [user("mention call_script2_x")]
    first = await play(*context)
    assert (first.deltas("summary"), first.calls) == (["Let", " me", " look."], [("run", '{"cmd":"ls"}')])
    context += [*first.items, result(first.items[-1]["call_id"], "a.txt")]
    second = await play(*context)
    assert second.deltas("text") == ["One ", "file."] and second.completed.usage.total > 0
    context += [*second.items, user("bye")]
    third = await play(*context)
    assert text_of(third.items[0]["content"]) == "Good  bye."
    assert "has 3 replies, and this is request 4" in (await play(*context, *third.items)).error.message
    assert (await play()).calls == first.calls


async def test_an_error_is_played_once(scripted):
    play = scripted('{"text": "Half", "error": "Lost.", "retry": true}', '{"error": "No."}', '{"text": "Back"}')
    lost = await play()
    assert (lost.deltas("text"), lost.error.message, lost.error.retryable) == (["Half"], "Lost.", True)
    final = await play(*lost.items)
    assert (final.error.message, final.error.retryable) == ("No.", False)
    assert (await play(*lost.items, *final.items)).deltas("text") == ["Back"]


async def test_compaction_keeps_the_place_and_takes_no_reply(scripted, connect):
    play = scripted('{"text": "one"}', '{"text": "two"}')
    items = (await play()).items
    streamed = (await play(*items, {"type": "compaction_trigger"})).items
    posted, _ = await connect("scripted").compacted(request(*items))
    for history in streamed, posted:
        assert (await play(*history, user("go on"))).deltas("text") == ["two"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("{broken", "Invalid JSON"),
        ('{"txt": "a"}', "txt: Extra inputs"),
        ('{"text": 1}', "text: Input should be"),
        ('{"calls": [{}]}', "calls.0.name: Field required"),
        ('{"text": "a", "delay": -1}', "delay: Input should be"),
        ("{}", "a reply needs"),
        ('{"status": 200}', "status: Input should be"),
        ('{"status": 500, "text": "a"}', "a reply with `status` is no stream"),
        ('{"cut": true, "stall": true}', "a reply fails in one way"),
        ('{"text": "a", "retry_after": 1}', "`retry_after` needs"),
        ('{"status": 500, "retry": true}', "`retry` is only for"),
        ('{"text": "a", "when": ""}', "when: String should"),
    ],
)
async def test_a_bad_line_is_named(scripted, line, words):
    assert f"replies.jsonl:3: {words}" in (await scripted('{"text": "fine"}', "", line)()).error.message


async def test_a_missing_script_is_named(connect):
    assert "Set `script`" in (await ask(connect("scripted"))).error.message
    assert "absent.jsonl: No such file" in (await ask(connect("scripted", script="absent.jsonl"))).error.message


async def test_a_line_waits_for_its_prompt_and_is_played_once_in_each_thread(scripted):
    play = scripted('{"text": "any"}', '{"when": "rain", "text": "wet"}', '{"when": "sun", "text": "dry"}')
    note = user("<subagent_notification>sun</subagent_notification>")
    context = [user("sun?"), user("Will it rain?"), note]
    first = await play(*context)
    second = await play(*context, *first.items)
    assert (first.deltas("text"), second.deltas("text")) == (["wet"], ["any"])
    unmatched = (await play(*context, *first.items, *second.items)).error.message
    assert "matches the prompt 'Will it rain?'" in unmatched and unmatched.endswith("replies.jsonl:3: when 'sun'")
    assert (await play(user("rain"))).deltas("text") == ["wet"]


async def test_a_name_and_the_lines_played_outlive_a_compaction(scripted):
    play = scripted(
        '{"when": "open", "calls": [{"name": "run"}, {"name": "run", "opens": "repl"}]}',
        '{"when": "open", "calls": [{"name": "run", "arguments": {"to": ["$repl"], "cmd": "$HOME"}}]}',
    )
    calls = (await play(user("open"))).items
    outputs = [
        result(call["call_id"], f"Process running with session ID {n}\nOutput:\n") for n, call in enumerate(calls, 7)
    ]
    bookmark = (await play(user("open"), *calls, *outputs, {"type": "compaction_trigger"})).items
    assert (await play(user("open"), *bookmark)).calls == [("run", '{"to":[8],"cmd":"$HOME"}')]
    ended = result(calls[1]["call_id"], "Process exited with code 0\nOutput:\nProcess running with session ID 9\n")
    assert "replies.jsonl:2: no earlier call" in (await play(user("open"), *calls, ended)).error.message


async def test_token_counts_can_be_given(scripted):
    play = scripted('{"text": "a", "usage": {"input": 100, "cached": 40, "output": 7, "reasoning": 2}}')
    usage = (await play()).completed.usage
    assert (usage.input, usage.cached, usage.output, usage.reasoning, usage.total) == (100, 40, 7, 2, 107)


@pytest.mark.parametrize("status", [400, 401, 402, 404, 413, 429, 500, 503])
async def test_a_status_means_what_a_real_services_does(scripted, service, connect, status):
    service.will(Plain(status, {"error": {"message": "No."}}, {"retry-after": "7"}))
    real = (await ask(connect())).error
    played = (await scripted(f'{{"status": {status}, "error": "No.", "retry_after": 7}}')()).error
    assert (played.info, played.retryable, played.retry_after) == (real.info, real.retryable, 7)
