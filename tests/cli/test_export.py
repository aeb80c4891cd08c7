"""`appserver export`."""

import json
import re

from hypothesis import given, settings, strategies
from markdown_it import MarkdownIt

from appserver.cli.commands.export import _code, _literal, _quoted, _said
from tests.harness.rig import say
from tests.harness.steps import shell
from tests.rollout.story import command, marks, thaw


def test_markdown_has_every_turn_and_item_in_order(rig):
    threads = thaw(rig)
    for name in ("paginated", "extended"):
        printed = command(rig, "export", threads[name]["thread"]["id"]).stdout
        assert marks(printed.partition("## Turn 1")[2]) == [
            *("work", "ran", "patched", "musing", "done", "fail", "slow", "steer", "stop"),
            *("tools", "looked-up", "found", "plan", "dig", "hooked", "more", "late", "review", "verdict"),
        ]
        for part in ("## Turn 2 (failed)", "## Turn 4 (interrupted)", "`tiny.echo` (completed)", "search:** weather"):
            assert part in printed
    assert "completed: [counted]" in command(rig, "export", threads["parent"]["thread"]["id"]).stdout


def test_output_cannot_close_its_own_code_fence(rig, client):
    rig.model.will(shell("echo '```'", login=False))
    client.turn(thread := client.thread(), "go")
    printed = command(rig, "export", thread).stdout
    assert "\n````console\n" in printed and "\n```\n````\n" in printed


def test_json_is_the_thread_as_a_client_reads_it(rig, client):
    threads = thaw(rig)
    for name in ("legacy", "archived", "crashed-command"):
        thread = client.ask("thread/read", threadId=threads[name]["thread"]["id"], includeTurns=True)["thread"]
        assert json.loads(command(rig, "export", thread["id"], "--format", "json").stdout) == thread


def test_damage_is_reported_beside_what_is_left(rig):
    threads = thaw(rig)
    whole, torn = (command(rig, "export", threads[name]["thread"]["id"]) for name in ("legacy", "crashed-command"))
    assert whole.stderr == "" and "Damaged records in " in torn.stderr
    assert torn.returncode == 0 and "[waiting]" in torn.stdout


def test_memories_reach_back_past_a_compaction_and_leave_out_what_was_reverted(rig):
    thread = thaw(rig)["reverted-legacy"]["thread"]["id"]
    items = [json.loads(line) for line in command(rig, "export", thread, "--format", "memories").stdout.splitlines()]
    assert marks(items) == ["kept", "after", "last"]
    assert {item["role"] for item in items} == {"user", "assistant"}


def rendered(rig, client, *turns):
    """The export as a viewer that allows HTML shows it."""
    thread = client.thread()
    for prompt, answer in turns:
        rig.model.will(say(answer))
        client.turn(thread, prompt)
    return MarkdownIt().enable("table").render(command(rig, "export", thread).stdout)


def test_a_prompts_html_is_text_in_the_export(rig, client):
    page = rendered(rig, client, ("Why is <script>alert(1)</script> not shown?", "It is a **tag**, as `<b>` is."))
    assert "<script" not in page and "<p>Why is &lt;script&gt;alert(1)&lt;/script&gt; not shown?</p>" in page
    assert "<strong>tag</strong>, as <code>&lt;b&gt;</code> is" in page


def test_an_open_fence_does_not_swallow_the_next_turn_of_the_export(rig, client):
    page = rendered(rig, client, ("one", "Use this:\n```python\nprint(1 < 2)"), ("two", "ok"))
    assert "<h2>Turn 2</h2>" in page and '<code class="language-python">print(1 &lt; 2)\n</code>' in page


PIECES = [
    *("<b>", "<!--", "<a\nx=1>", "![a](b)", "[a](javascript:b)", "<javascript:b>", "[a]: b", "[a]", "|-|-|", "|"),
    *("`", "``", "```", "~~~", "\\", "\n", "\n\n", "\r", "    ", "\t", "> ", "- ", "1. ", "a", " ", "!", "*"),
]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(strategies.lists(strategies.sampled_from(PIECES), max_size=12).map("".join))
def test_nothing_that_was_said_acts_in_a_viewer(said):
    viewer = MarkdownIt().enable("table")
    viewer.validateLink = lambda url: True
    for block in (_said(said), _quoted(said), f"# {_literal(said)}", f"in {_code(said)}."):
        page = viewer.render(f"{block}\n\n## [a]")
        assert page.endswith("<h2>[a]</h2>\n") and not re.search("<b>|<!--|<a\n|<img|href=.javascript", page)
