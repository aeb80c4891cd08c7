"""`appserver export`."""

import json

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
