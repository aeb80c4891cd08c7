import pytest

from appserver.protocol.responses import text_of
from tests.harness.asking import ask, request, result, user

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
    ],
)
async def test_a_bad_line_is_named(scripted, line, words):
    assert f"replies.jsonl:3: {words}" in (await scripted('{"text": "fine"}', "", line)()).error.message


async def test_a_missing_script_is_named(connect):
    assert "Set `script`" in (await ask(connect("scripted"))).error.message
    assert "absent.jsonl: No such file" in (await ask(connect("scripted", script="absent.jsonl"))).error.message
