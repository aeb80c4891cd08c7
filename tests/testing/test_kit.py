"""`appserver.testing` and the scripted provider, used as the author of a client's tests would use them."""

import json
import subprocess
import sys

import pytest

from appserver.client import ServerExited
from appserver.testing import Refused, Rig, normalised

OPEN = 'sandbox_mode = "danger-full-access"\napproval_policy = "never"\n'


@pytest.fixture
def kit():
    with Rig() as rig:
        rig.configure(OPEN)
        yield rig
        assert "Traceback" not in rig.stderr


def calling(name, opens=None, **arguments):
    namespace = "multi_agent_v1" if name.endswith("_agent") else None
    return {"calls": [{"name": name, "namespace": namespace, "arguments": arguments, "opens": opens}]}


def run(script, **arguments):
    return calling("exec_command", cmd=script, login=False, **arguments)


def completed(client, kind):
    return [event["item"] for event in client.events("item/completed") if event["item"]["type"] == kind]


def answers(client):
    return [item["text"] for item in completed(client, "agentMessage")]


def exported(kit, thread):
    path = kit.root / "recorded.jsonl"
    path.write_bytes(subprocess.check_output([kit.program, "export", "--format", "script", thread], env=kit.env))
    return path


def test_a_server_error_is_retried_in_silence_and_a_rate_limit_aloud(kit):
    kit.script({"status": 503, "retry_after": 0}, {"status": 429, "retry_after": 0.01}, "Back.")
    client = kit.start()
    turn = client.turn(client.thread(), "Hello.")
    [retry] = client.events("error")
    assert retry["willRetry"] and retry["error"]["codexErrorInfo"] == {
        "responseStreamDisconnected": {"httpStatusCode": 429}
    }
    assert turn["status"] == "completed" and answers(client) == ["Back."] and not completed(client, "reasoning")
    assert len(kit.model_requests) == 3 and len({json.dumps(request["input"]) for request in kit.model_requests}) == 1


def test_a_long_wait_for_the_provider_is_named_and_can_be_interrupted(kit):
    kit.script({"status": 429, "retry_after": 3600})
    client = kit.start()
    thread = client.thread()
    turn = client.begin(thread, "Hello.")
    assert (
        client.expect("error")["params"]["error"]["message"] == "Reconnecting... 1/5 in 3,600 s, as the provider asks"
    )
    client.ask("turn/interrupt", threadId=thread, turnId=turn["id"])
    assert client.finish(turn["id"])["status"] == "interrupted"


def test_a_last_failure_lasts_through_its_retries_and_is_not_met_again_after_a_crash(kit):
    kit.configure(OPEN + "model_providers.script = { request_max_retries = 1, stream_max_retries = 1 }")
    kit.script({"status": 500, "retry_after": 0.01})
    client = kit.start()
    thread = client.thread()
    assert client.turn(thread, "Hello.")["error"]["codexErrorInfo"] == "internalServerError"
    assert len(kit.model_requests) == 4
    kit.script("Back.")
    client = kit.restart()
    client.ask("thread/resume", threadId=thread)
    assert client.turn(thread, "Again.")["status"] == "completed"


@pytest.mark.parametrize(
    ("failure", "words"),
    [({"cut": True}, "closed before"), ({"stall": True}, "sent nothing"), ({"error": {"message": "Oops."}}, "Oops.")],
)
def test_a_broken_stream_is_asked_for_again(kit, failure, words):
    kit.configure(OPEN + "model_providers.script.stream_idle_timeout_ms = 50")
    kit.script({"text": "Half an", **failure}, "Whole.")
    client = kit.start()
    client.turn(thread := client.thread(), "Hello.")
    assert words in client.events("error")[0]["error"]["additionalDetails"]
    assert [item.get("text") for item in client.turns(thread)[0]["items"]] == [None, "Whole."]


def test_a_recording_replays_terminals_sub_agents_failures_and_interrupts_in_another_folder(kit):
    def converse(rig):
        client = rig.start()
        thread = client.thread()
        turns = [client.turn(thread, prompt) for prompt in ("go", "pay")]
        waiting = client.begin(thread, "wait")
        client.until(lambda message: message.get("params", {}).get("delta") == "Thinking")
        client.ask("turn/interrupt", threadId=thread, turnId=waiting["id"])
        turns += [client.finish(waiting["id"]), client.turn(thread, "bye")]
        assert [turn["status"] for turn in turns] == ["completed", "failed", "interrupted", "completed"]
        assert turns[1]["error"]["codexErrorInfo"] == "usageLimitExceeded"
        assert answers(client) == ["Child done.", "All done.", "Thinking", "Bye."]
        assert (rig.workspace / "typed").read_text() == "hello\n"
        (rig.workspace / "typed").unlink()
        return thread

    kit.script(
        run(f"head -1 > {kit.workspace}/typed", tty=True, yield_time_ms=250, opens="head"),
        calling("write_stdin", session_id="$head", chars="hello\n", yield_time_ms=20_000),
        calling("spawn_agent", message="go and count", opens="helper"),
        {"when": "and count", "text": "Child done."},
        calling("wait_agent", targets=["$helper"]),
        "All done.",
        {"status": 402},
        {"text": "Thinking", "stall": True},
        "Bye.",
    )
    script = exported(kit, converse(kit))
    with Rig() as again:
        again.configure(OPEN)
        again.script(script)
        converse(again)
    assert not (kit.workspace / "typed").exists()


@pytest.mark.anyio
async def test_the_library_meets_a_crash_and_resumes(kit):
    kit.script("One.", "Two.")
    async with kit.connect() as client:
        thread = await client.start()
        assert (await thread.run("first")).text == "One."
        kit.kill()
        with pytest.raises(ServerExited):
            await thread.run("lost")
    async with kit.connect() as client:
        assert (await (await client.resume(thread.id)).run("second")).text == "Two."


def test_a_refusal_has_its_code(kit):
    with pytest.raises(Refused, match="-32601: method not found") as refusal:
        kit.start().ask("no/such")
    assert refusal.value.code == -32601


def test_two_runs_are_equal_once_normalised():
    def conversation(pieces):
        with Rig() as rig:
            rig.configure(OPEN)
            rig.script({"reasoning": "Let me see.", **run("pwd; echo made > file")}, {"text": pieces, "delay": 0.01})
            client = rig.start()
            client.turn(thread := client.thread(), "Hello.")
            client.turns(thread)
            client.ask("thread/list")
            return normalised(client.log)

    first = conversation(["All ", "done."])
    assert first == conversation(["All done."])
    [delta] = [message["params"] for message in first if message.get("method") == "item/agentMessage/delta"]
    assert delta == {"threadId": "<thread-1>", "turnId": "<turn-1>", "itemId": "<item-4>", "delta": "All done."}
    assert '"aggregatedOutput": "<workspace>\\n"' in json.dumps(first)


def test_normalised_keeps_streams_apart_names_other_folders_and_changes_nothing_given():
    def chunk(stream, data):
        return {"method": "command/exec/outputDelta", "params": {"stream": stream, "deltaBase64": data}}

    given = [
        chunk("stdout", "YQ=="),
        chunk("stderr", "eA=="),
        chunk("stdout", "Yg=="),
        {"id": 1, "result": "/my/app/a"},
    ]
    before = json.dumps(given)
    assert normalised(given, {"app": "/my/app"}) == [chunk("stdout", "YWI="), given[1], {"id": 1, "result": "<app>/a"}]
    assert json.dumps(given) == before


def test_the_kit_needs_no_pytest():
    program = "import sys; sys.modules['pytest'] = None; from appserver.testing import Rig, normalised"
    subprocess.run([sys.executable, "-c", program], check=True)
