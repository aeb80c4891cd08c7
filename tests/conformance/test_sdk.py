"""The official Python SDK, unmodified, driving the server through its public API."""

import asyncio
import base64
import contextlib
import json
import re
import signal
import threading

import pytest
from openai_codex import (
    ApprovalMode,
    AsyncCodex,
    Codex,
    CodexConfig,
    ExternalMessage,
    ImageInput,
    InvalidRequestError,
    LocalImageInput,
    MentionInput,
    Sandbox,
    SkillInput,
    TextInput,
)
from openai_codex.client import CodexClient
from openai_codex.models import UnknownNotification

from tests.harness.rig import call, say
from tests.harness.steps import soon

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"


@pytest.fixture
def config(rig):
    """Also the deadline: the SDK has no timeouts, so closing its clients is what frees a stuck check."""
    started = []
    start = CodexClient.start

    def close_all():
        for sdk_client in started:
            with contextlib.suppress(OSError):
                sdk_client.close()

    def expire(*_):
        close_all()
        pytest.fail(f"the SDK was still waiting after {rig.timeout} s")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CodexClient, "start", lambda self: (started.append(self), start(self)))
        previous = signal.signal(signal.SIGALRM, expire)
        signal.setitimer(signal.ITIMER_REAL, rig.timeout)
        yield CodexConfig(codex_bin=rig.binary, env=rig.env, cwd=str(rig.workspace))
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
        close_all()


@pytest.fixture
def codex(config):
    return Codex(config)


def kinds(items):
    return [item.root.type for item in items]


def listed(codex, **filters):
    return [thread.id for thread in codex.thread_list(**filters).data]


def held_turn(rig, thread):
    """A turn that has begun to reply, and whose replies stay open until the gate is set."""
    gate = threading.Event()
    rig.model.will(say("working", gate))
    rig.model.default = lambda body: say(gate, "ok")
    handle = thread.turn("start")
    stream = handle.stream()
    next(event for event in stream if event.method == "item/agentMessage/delta")
    return handle, stream, gate


def test_startup_names_the_server_and_lists_models(codex):
    assert codex.metadata.serverInfo.name and codex.metadata.serverInfo.version
    models = codex.models().data
    assert sum(model.is_default for model in models) == 1
    assert {m.id for m in models} <= {m.id for m in codex.models(include_hidden=True).data}


def test_a_custom_provider_needs_no_account(codex):
    state = codex.account()
    assert state.account is None and not state.requires_openai_auth


def test_api_key_login_reaches_the_next_process_until_logout(rig, config):
    rig.configure(tables="requires_openai_auth = true")
    with Codex(config) as codex:
        assert codex.account().account is None and codex.account().requires_openai_auth
        codex.login_api_key("made-up-for-this-check")
    with Codex(config) as codex:
        assert codex.account().account.root.type == "apiKey"
        codex.logout()
        assert codex.account().account is None


def test_run_collects_the_command_the_answer_and_usage(rig, codex):
    rig.model.will(call("exec_command", cmd="echo $((6 * 7))"), say("done", tokens=25))
    result = codex.thread_start().run("go")
    assert (result.status.value, result.final_response) == ("completed", "done")
    assert kinds(result.items) == ["userMessage", "commandExecution", "agentMessage"]
    assert (result.items[1].root.exit_code, result.items[1].root.aggregated_output.strip()) == (0, "42")
    assert (result.usage.last.total_tokens, result.usage.total.total_tokens) == (25, 35)
    assert result.started_at <= result.completed_at and result.duration_ms >= 0


def test_every_streamed_event_parses_into_an_sdk_type(rig, codex):
    rig.model.will(call("exec_command", cmd="echo hi"), say("he", "llo"))
    events = list(codex.thread_start().turn("go").stream())
    assert [e.method for e in events if isinstance(e.payload, UnknownNotification)] == []
    assert (events[0].method, events[-1].method) == ("turn/started", "turn/completed")
    assert "".join(e.payload.delta for e in events if e.method == "item/agentMessage/delta") == "hello"


def test_options_reach_the_model(rig, config):
    config.config_overrides = ('model="from-argv"',)  # Lands before the subcommand.
    thread = Codex(config).thread_start(base_instructions="BASE-RULE", developer_instructions="DEV-RULE")
    schema = {"type": "object", "properties": {}, "additionalProperties": False}
    rig.model.will(say("{}"))
    thread.run("one", output_schema=schema, source="check")  # `source` is behind the SDK's version gate.
    thread.run("two", model="from-turn", effort="high")
    thread.run("three")
    first, second, third = rig.model.requests
    assert [r["model"] for r in (first, second, third)] == ["from-argv", "from-turn", "from-turn"]
    assert "BASE-RULE" in json.dumps(first) and "DEV-RULE" in rig.model.saw(0)
    assert first["text"]["format"]["schema"] == schema and not (second.get("text") or {}).get("format")
    assert second["reasoning"]["effort"] == "high"


def test_every_kind_of_input_is_accepted(rig, codex):
    picture = rig.workspace / "pixel.png"
    picture.write_bytes(base64.b64decode(PIXEL))
    skill = rig.home / "skills" / "greet" / "SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: greet\ndescription: Greets.\n---\nSKILL-BODY\n")
    parts = [TextInput("héllo ☃"), ImageInput(f"data:image/png;base64,{PIXEL}"), LocalImageInput(str(picture))]
    result = codex.thread_start().run([*parts, SkillInput("greet", str(skill)), MentionInput("pixel", str(picture))])
    assert [part.root.type for part in result.items[0].root.content] == [
        "text",
        "image",
        "localImage",
        "skill",
        "mention",
    ]
    assert "héllo ☃" in rig.model.saw() and "SKILL-BODY" in rig.model.saw()
    assert rig.model.saw().count("data:image/") == 2


def test_an_external_message_reaches_the_model_as_tool_output(rig, codex):
    assert codex.thread_start().run(ExternalMessage("inbox", "OUTSIDE-TEXT")).final_response == "ok"
    carriers = [item["type"] for item in rig.model.requests[0]["input"] if "OUTSIDE-TEXT" in json.dumps(item)]
    assert carriers == ["function_call_output"]


def test_steering_and_a_second_turn_call_join_the_running_turn(rig, codex):
    thread = codex.thread_start()
    handle, _stream, gate = held_turn(rig, thread)
    assert handle.steer("STEERED").turn_id == handle.id
    joined = thread.turn("JOINED")
    gate.set()
    assert joined.id == handle.id and joined.run().status.value == "completed"
    # The request that the second message abandons may be recorded after the one that replaces it.
    assert any("STEERED" in seen and "JOINED" in seen for seen in map(rig.model.saw, range(len(rig.model.requests))))


def test_interrupt_ends_the_turn_and_the_thread_goes_on(rig, codex):
    thread = codex.thread_start()
    handle, stream, gate = held_turn(rig, thread)
    handle.interrupt()
    assert list(stream)[-1].payload.turn.status.value == "interrupted"
    gate.set()
    with pytest.raises(InvalidRequestError, match="no active turn"):
        handle.steer("too late")
    assert thread.run("again").final_response == "ok"


def test_failures_raise_and_leave_the_connection_usable(rig, codex):
    with pytest.raises(InvalidRequestError, match="no rollout found for thread id"):
        codex.thread_resume("00000000-0000-7000-8000-000000000000")
    thread = codex.thread_start()
    rig.model.will(400)
    with pytest.raises(RuntimeError):
        thread.run("fails")
    assert thread.run("works").final_response == "ok"


def test_a_new_process_resumes_and_forks_with_the_same_turn_ids(rig, config):
    with Codex(config) as codex:  # Leaving sends SIGTERM at once, so the turn must already be stored.
        thread = codex.thread_start()
        first = thread.run("REMEMBERED")
    codex = Codex(config)
    resumed = codex.thread_resume(thread.id, include_turns=False)
    fork = codex.thread_fork(thread.id, include_turns=True)
    fork.run("ONLY-IN-FORK")
    assert fork.id != resumed.id == thread.id and "REMEMBERED" in rig.model.saw()
    second = resumed.run("next")
    assert "REMEMBERED" in rig.model.saw() and "ONLY-IN-FORK" not in rig.model.saw()
    assert [turn.id for turn in resumed.read(include_turns=True).thread.turns] == [first.id, second.id]


def test_threads_can_be_named_paged_archived_and_restored(codex):
    (kept := codex.thread_start()).run("first words")
    (other := codex.thread_start()).run("other words")
    codex.thread_start(ephemeral=True).run("never listed")
    kept.set_name("Findable")
    assert (kept.read().thread.name, kept.read().thread.preview) == ("Findable", "first words")
    assert listed(codex, search_term="Findable") == [kept.id]
    # Without this flag the reference's cursor skips threads created within the same second.
    page = codex.thread_list(limit=1, use_state_db_only=True)
    assert [page.data[0].id, *listed(codex, cursor=page.next_cursor, use_state_db_only=True)] == [other.id, kept.id]
    codex.thread_archive(other.id)
    assert (listed(codex), listed(codex, archived=True)) == ([kept.id], [other.id])
    assert codex.thread_unarchive(other.id).id in listed(codex)


def test_compact_replaces_the_history_with_a_summary(rig, codex):
    thread = codex.thread_start()
    rig.model.will(say("LONG-ANSWER"), say("THE-SUMMARY"))
    thread.run("question")
    thread.compact()  # Returns at once, and the SDK offers nothing to wait on.
    assert soon(
        lambda: any(
            turn.status.value == "completed" and "contextCompaction" in kinds(turn.items)
            for turn in thread.read(include_turns=True).thread.turns
        ),
        rig.timeout,
    )
    thread.run("next")
    assert "THE-SUMMARY" in rig.model.saw() and "LONG-ANSWER" not in rig.model.saw()


def test_read_only_with_deny_all_blocks_a_write_that_full_access_allows(rig, codex):
    thread = codex.thread_start(sandbox=Sandbox.read_only, approval_mode=ApprovalMode.deny_all)
    rig.model.will(call("exec_command", cmd="touch a"), say("no"), call("exec_command", cmd="touch b"), say("yes"))
    thread.run("blocked")
    thread.run("allowed", sandbox=Sandbox.full_access)
    assert [name for name in "ab" if (rig.workspace / name).exists()] == ["b"]


def test_the_default_approval_mode_does_not_wave_an_escalation_through(rig, codex):
    """The SDK accepts every approval request, so `auto_review` must not be handed to the client."""
    rig.model.default = lambda body: say('{"outcome": "deny"}')
    rig.model.will(call("exec_command", cmd="touch a", sandbox_permissions="require_escalated", justification="why"))
    assert codex.thread_start(sandbox=Sandbox.read_only).run("go").status.value == "completed"
    assert not (rig.workspace / "a").exists()


def test_async_threads_run_at_the_same_time(rig, config):
    everyone = threading.Barrier(3, timeout=rig.timeout)

    def echo(body):
        everyone.wait()
        return say(re.search(r"NAME-\d", body.decode())[0])

    async def main():
        async with AsyncCodex(config) as codex:
            threads = [await codex.thread_start() for _ in range(3)]
            return await asyncio.gather(*(thread.run(f"NAME-{n}") for n, thread in enumerate(threads)))

    rig.model.default = echo
    assert [result.final_response for result in asyncio.run(main())] == ["NAME-0", "NAME-1", "NAME-2"]
