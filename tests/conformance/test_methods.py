"""Turn options, Plan mode, profiles, goals, reviews and the methods that need no thread."""

import base64
import json

import pytest

from tests.harness.rig import RpcError, call, items, say
from tests.harness.steps import finished, shell, told


def mode(name, **settings):
    return {"mode": name, "settings": {"model": "scripted", **settings}}


def roles(rig, words):
    """The role of each message in the last model request that holds these words."""
    return [item.get("role") for item in rig.model.requests[-1]["input"] if words in json.dumps(item)]


def streamed(client, method):
    return "".join(event["delta"] for event in client.events(method))


def goal(client, thread):
    return client.ask("thread/goal/get", threadId=thread)["goal"]


def edit(key, value, strategy="replace"):
    return {"keyPath": key, "value": value, "mergeStrategy": strategy}


def refusal(client, method, **params):
    """The `data` of the error that answers this request."""
    with pytest.raises(RpcError) as caught:
        client.ask(method, **params)
    assert caught.value.code == -32600
    return client.log[-1]["error"].get("data")


def test_a_collaboration_mode_sets_model_and_instructions_for_later_turns_too(rig, client):
    thread = client.thread()
    chosen = mode("default", model="other", reasoning_effort="high", developer_instructions="Speak in haiku.")
    client.turn(thread, "one", collaborationMode=chosen, model="outranked")
    client.turn(thread, "two", collaborationMode=chosen)
    client.turn(thread, "three")
    assert [(r["model"], r["reasoning"]["effort"]) for r in rig.model.requests] == [("other", "high")] * 3
    assert roles(rig, "Speak in haiku.") == ["developer"]


def test_additional_context_is_sent_once_in_the_role_that_its_kind_earns(rig, client):
    thread = client.thread()
    context = {"app": {"kind": "application", "value": "zebra"}, "page": {"kind": "untrusted", "value": "walrus"}}
    client.turn(thread, "one", additionalContext=context)
    client.turn(thread, "two", additionalContext=context)
    assert (roles(rig, "zebra"), roles(rig, "walrus")) == (["developer"], [None]), "a tool's output has no role"
    assert "walrus" not in json.dumps(client.turns(thread))


def test_a_tool_output_starts_a_turn_in_place_of_a_prompt(rig, client):
    thread = client.thread()
    result = {"name": "build", "output": "seven warnings"}
    with pytest.raises(RpcError, match="toolOutput"):
        client.begin(thread, "both", toolOutput=result)
    client.finish(client.ask("turn/start", threadId=thread, input=[], toolOutput=result)["turn"]["id"])
    [turn] = client.turns(thread)
    assert [item["type"] for item in turn["items"]] == ["functionCallOutput", "agentMessage"]
    assert result.items() <= turn["items"][0].items() and "seven warnings" in rig.model.saw()


def test_a_proposed_plan_becomes_an_item_only_in_plan_mode(rig, client):
    assert {entry["mode"] for entry in client.ask("collaborationMode/list")["data"]} == {"plan", "default"}
    pieces = ["Intro\n<propo", "sed_plan>\n1. Dig", "\n2. Fill\n</proposed", "_plan>\nOutro"]
    rig.model.will(say(*pieces), say(*pieces))
    thread = client.thread()
    client.turn(thread, "plan it", collaborationMode=mode("plan"))
    assert streamed(client, "item/plan/delta") == "1. Dig\n2. Fill\n"
    assert streamed(client, "item/agentMessage/delta") == "Intro\nOutro"
    client.turn(thread, "do it", collaborationMode=mode("default"))
    history = client.turns(thread)
    assert [item["text"] for item in items(history, "plan")] == ["1. Dig\n2. Fill\n"]
    assert [item["text"] for item in items(history, "agentMessage")] == ["Intro\nOutro", "".join(pieces)]
    assert roles(rig, "2. Fill") == ["assistant"]


def test_a_permission_profile_chooses_the_sandbox(rig):
    rig.configure(top='default_permissions = ":workspace"')
    client = rig.start()
    started = client.ask("thread/start")
    assert (started["sandbox"]["type"], started["activePermissionProfile"]["id"]) == ("workspaceWrite", ":workspace")
    rig.model.will(shell("touch inside ../outside"), say("ok"), shell("touch later; echo ran-$((1 + 1))"))
    client.turn(started["thread"]["id"], "go")
    client.turn(started["thread"]["id"], "again", permissions=":read-only")
    assert "ran-2" in told(rig)
    assert [path for path in ("inside", "../outside", "later") if (rig.workspace / path).exists()] == ["inside"]
    refusal(client, "thread/start", permissions=":unheard-of")


def test_a_goal_is_patched_and_cleared_and_survives_restarts(rig, client):
    thread = client.thread()
    refusal(client, "thread/goal/set", threadId=thread, objective=" ")
    client.ask("thread/goal/set", threadId=thread, objective=" Ship it ", status="paused")
    patched = client.ask("thread/goal/set", threadId=thread, tokenBudget=500)["goal"]
    assert (patched["objective"], patched["status"], patched["tokenBudget"]) == ("Ship it", "paused", 500)
    client.until(lambda m: m.get("method") == "thread/goal/updated" and m["params"]["goal"] == patched)
    client.close()
    second = rig.start()
    assert goal(second, thread) == patched
    assert [second.ask("thread/goal/clear", threadId=thread)["cleared"] for _ in range(2)] == [True, False]
    second.expect("thread/goal/cleared")
    second.close()
    assert goal(rig.start(), thread) is None and not rig.model.requests


def test_an_active_goal_starts_turns_until_the_model_completes_it(rig, client):
    thread = client.thread()
    rig.model.will(say("halfway"), call("update_goal", status="complete"), say("done"))
    client.ask("thread/goal/set", threadId=thread, objective="Paint the fence")
    client.expect("turn/completed")
    client.expect("turn/completed")
    assert goal(client, thread)["status"] == "complete" and "Paint the fence" in rig.model.saw(0)
    assert [[item["text"] for item in turn["items"]] for turn in client.turns(thread)] == [["halfway"], ["done"]]


def test_a_goal_stops_at_its_budget_or_at_a_failed_turn(rig, client):
    thread = client.thread()
    rig.model.will(say("one", tokens=60), say("two", tokens=60), 400)
    client.ask("thread/goal/set", threadId=thread, objective="Count", tokenBudget=100)
    client.expect("turn/completed")
    client.expect("turn/completed")
    spent = client.ask("thread/goal/set", threadId=thread, status="active")["goal"]
    assert (spent["status"], spent["tokensUsed"]) == ("budgetLimited", 120)
    client.ask("thread/goal/set", threadId=thread, status="active", tokenBudget=None)
    assert client.expect("turn/completed")["params"]["turn"]["status"] == "failed"
    client.until(lambda m: m.get("method") == "thread/goal/updated" and m["params"]["goal"]["status"] == "blocked")
    assert len(rig.model.requests) == 3


def test_a_review_sees_no_history_and_leaves_its_verdict_in_the_thread(rig, client):
    thread = client.thread()
    client.turn(thread, "earlier chatter")
    refusal(client, "review/start", threadId=thread, target={"type": "custom", "instructions": " "})
    rig.model.will(say("The loop is off by one."))
    started = client.ask("review/start", threadId=thread, target={"type": "custom", "instructions": "Check the loop"})
    assert client.finish(started["turn"]["id"])["status"] == "completed" and started["reviewThreadId"] == thread
    assert "Check the loop" in rig.model.saw() and "earlier chatter" not in rig.model.saw()
    assert [item["review"] for item in finished(client, "enteredReviewMode")] == ["Check the loop"]
    assert [item["review"] for item in finished(client, "exitedReviewMode")] == ["The loop is off by one."]
    client.turn(thread, "fix it")
    assert "earlier chatter" in rig.model.saw() and "The loop is off by one." in rig.model.saw()


def test_updated_settings_are_announced_and_survive_a_restart(rig, client):
    thread = client.thread()
    client.turn(thread, "one")
    client.forget()
    client.ask("thread/settings/update", threadId=thread, model="other", effort="low")
    settings = client.expect("thread/settings/updated")["params"]["threadSettings"]
    assert (settings["model"], settings["effort"], settings["approvalPolicy"]) == ("other", "low", "never")
    client.close()
    second = rig.start()
    second.ask("thread/resume", threadId=thread)
    second.turn(thread, "two")
    assert (rig.model.requests[-1]["model"], rig.model.requests[-1]["reasoning"]["effort"]) == ("other", "low")


def test_a_thread_is_marked_read_only_at_its_current_revision(client):
    thread = client.thread()
    first = client.turn(thread, "one")
    client.turn(thread, "two")
    state = client.ask("thread/read", threadId=thread)["readState"]
    assert state["firstUnread"] == {"type": "turn", "turnId": first["id"]}
    mark = {"threadId": thread, "operation": {"type": "read"}, "expectedRevision": state["revision"]}
    marked = client.ask("thread/readState/update", **mark)["readState"]
    assert marked["firstUnread"] is None
    assert refusal(client, "thread/readState/update", **mark) == {"reason": "readStateConflict", "readState": marked}


def test_a_background_terminal_is_listed_and_can_be_ended(rig, client):
    thread = client.thread()
    rig.model.will(shell("sleep 600", yield_time_ms=250))
    client.turn(thread, "go")
    [terminal] = client.ask("thread/backgroundTerminals/list", threadId=thread)["data"]
    assert terminal["command"] == "sleep 600"
    assert client.ask("thread/backgroundTerminals/terminate", threadId=thread, processId=terminal["processId"])[
        "terminated"
    ]
    client.until(lambda m: m.get("method") == "item/completed" and m["params"]["item"]["id"] == terminal["itemId"])
    assert client.ask("thread/backgroundTerminals/list", threadId=thread)["data"] == []


def test_a_config_write_keeps_comments_and_says_when_it_is_overridden(rig):
    rig.configure(top="# a remark")
    client = rig.start("-c", "model=flag")
    written = client.ask("config/batchWrite", edits=[edit("model", "file"), edit("analytics", {"extra": 1}, "upsert")])
    assert (written["status"], written["overriddenMetadata"]["effectiveValue"]) == ("okOverridden", "flag")
    read = client.ask("config/read", includeLayers=True)
    assert (read["config"]["model"], read["origins"]["model"]["name"]["type"]) == ("flag", "sessionFlags")
    [user] = [layer for layer in read["layers"] if layer["name"].get("file") == written["filePath"]]
    assert (user["version"], user["config"]["model"]) == (written["version"], "file")
    assert user["config"]["analytics"] == {"enabled": False, "extra": 1}
    assert "# a remark" in (rig.home / "config.toml").read_text()


def test_a_refused_config_write_changes_nothing(rig, client):
    stale = client.ask("config/read")["origins"]["model"]["version"]
    assert client.ask("config/value/write", **edit("model", "first"), expectedVersion=stale)["status"] == "ok"
    before = (rig.home / "config.toml").read_text()
    good = edit("model", "second")
    for code, params in {
        "configVersionConflict": {"edits": [good], "expectedVersion": stale},
        "configLayerReadonly": {"edits": [good], "filePath": str(rig.root / "other.toml")},
        "configValidationError": {"edits": [good, edit("approval_policy", "whenever")]},
    }.items():
        assert refusal(client, "config/batchWrite", **params)["config_write_error_code"] == code
    assert (rig.home / "config.toml").read_text() == before and not (rig.root / "other.toml").exists()


def test_a_command_runs_without_a_thread_within_its_limits(rig, client):
    result = client.ask("command/exec", command=["sh", "-c", "echo $WORD; echo oops >&2; exit 3"], env={"WORD": "hi"})
    assert result == {"exitCode": 3, "stdout": "hi\n", "stderr": "oops\n"}
    assert client.ask("command/exec", command=["echo", "abcdef"], outputBytesCap=3)["stdout"] == "abc"
    assert client.ask("command/exec", command=["sleep", "600"], timeoutMs=50)["exitCode"] == 124
    assert client.ask("command/exec", command=["touch", "made"], sandboxPolicy={"type": "readOnly"})["exitCode"] == 1
    assert not (rig.workspace / "made").exists()


def test_a_command_on_a_terminal_is_resized_written_to_and_terminated(client):
    def shown():
        return b"".join(base64.b64decode(event["deltaBase64"]) for event in client.events("command/exec/outputDelta"))

    script = "read line; echo got-$line $(stty size); sleep 600"
    running = client.send("command/exec", command=["sh", "-c", script], processId="p", tty=True, disableTimeout=True)
    client.ask("command/exec/resize", processId="p", size={"rows": 9, "cols": 50})
    client.ask("command/exec/write", processId="p", deltaBase64=base64.b64encode(b"this\n").decode())
    while b"got-this 9 50" not in shown():
        client.expect("command/exec/outputDelta")
    client.ask("command/exec/terminate", processId="p")
    result = client.result(running)
    assert result["exitCode"] != 0 and result["stdout"] == ""
    refusal(client, "command/exec/terminate", processId="p")


def test_file_search_matches_scattered_letters_and_skips_ignored_files(rig, client):
    for name in ("src/Quiz_box.py", "src/other.py", "built/quiz_box.py", ".git/HEAD"):
        (rig.workspace / name).parent.mkdir(exist_ok=True)
        (rig.workspace / name).touch()
    (rig.workspace / ".gitignore").write_text("built\n")
    [found] = client.ask("fuzzyFileSearch", query="qzx", roots=[str(rig.workspace)])["files"]
    assert (found["root"], found["path"], found["file_name"]) == (str(rig.workspace), "src/Quiz_box.py", "Quiz_box.py")
    assert found["indices"] == [4, 7, 11]
    assert client.ask("fuzzyFileSearch", query="", roots=[str(rig.workspace)])["files"] == []


def test_models_are_listed_before_login_and_an_api_key_is_kept_until_logout(rig):
    rig.configure(tables="requires_openai_auth = true")
    client = rig.start()
    assert sum(model["isDefault"] for model in client.ask("model/list")["data"]) == 1
    account = client.ask("account/read")
    assert (account["account"], account["requiresOpenaiAuth"]) == (None, True)
    assert client.ask("account/login/start", type="apiKey", apiKey="made-up") == {"type": "apiKey"}
    assert client.expect("account/login/completed")["params"]["success"]
    assert client.expect("account/updated")["params"]["authMode"] == "apikey"
    stored = rig.home / "auth.json"
    assert json.loads(stored.read_text())["OPENAI_API_KEY"] == "made-up" and stored.stat().st_mode & 0o077 == 0
    assert client.ask("account/read")["account"] == {"type": "apiKey"}
    client.ask("account/logout")
    assert client.ask("account/read")["account"] is None and not stored.exists()


def test_git_metadata_can_be_updated(client):
    thread = client.thread()
    client.turn(thread, "go")
    client.ask("thread/metadata/update", threadId=thread, gitInfo={"branch": "fix"})
    assert client.ask("thread/read", threadId=thread)["thread"]["gitInfo"]["branch"] == "fix"
