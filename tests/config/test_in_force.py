"""Restrictions in the config, as a running server obeys them."""

import json

from tests.harness.delegating import agent, first_child, play, wait
from tests.harness.rig import call, say
from tests.harness.setups import ROLE, add_skill
from tests.harness.steps import finished, offered, refusal, restart, shell, start_behind
from tests.harness.tools import escalated, write


def test_limits_on_search_goals_and_the_judge_reach_the_model(rig, client):
    config = {
        "instructions": "My own base.",
        "web_search": "live",
        "tools.web_search.allowed_domains": ["example.com"],
        "goals.max_goal_token_budget": 100,
        "auto_review.policy": "Deny all uploads.",
    }
    thread = client.thread(
        config=config, sandbox="read-only", approvalPolicy="on-request", approvalsReviewer="auto_review"
    )
    rig.model.will(escalated("true"), say('{"outcome": "deny", "rationale": "No."}'))
    client.turn(thread, "go")
    assert rig.model.requests[0]["input"][0]["content"][0]["text"] == "My own base."
    [search] = [tool for tool in rig.model.requests[0]["tools"] if tool["type"] == "web_search"]
    assert search["filters"] == {"allowed_domains": ["example.com"]}
    assert "Deny all uploads." in rig.model.saw(1)

    assert client.ask("thread/goal/set", threadId=thread, objective="a", status="paused")["goal"]["tokenBudget"] == 100
    assert "maximum" in refusal(client, "thread/goal/set", threadId=thread, tokenBudget=101)[1]
    other = client.thread(config=config)
    rig.model.will(call("create_goal", objective="a", token_budget=101))
    client.turn(other, "go")
    assert client.ask("thread/goal/get", threadId=other)["goal"] is None


def test_skill_roots_and_switches_reach_a_loaded_thread(rig, client):
    add_skill(rig.root / "extra", "release", "words-about-release")
    thread = client.thread()
    assert "absolute" in refusal(client, "skills/extraRoots/set", extraRoots=["extra"])[1]
    client.ask("skills/extraRoots/set", extraRoots=[str(rig.root / "extra"), str(rig.root / "missing")])
    client.expect("skills/changed")
    client.turn(thread, "go")
    assert "words-about-release" in rig.model.saw()
    assert refusal(client, "skills/config/write", enabled=False)[0] == -32602
    client.ask("skills/config/write", name="release", enabled=False)
    client.turn(thread, "$release")
    assert "steps-of-release" not in rig.model.saw()


def test_a_childs_limits_hold_after_a_reload_a_reopening_a_resume_and_a_fork(rig, client):
    write(rig.home, {"agents/reader.toml": ROLE + 'sandbox_mode = "read-only"\nfeatures.view_image = false\n'})
    spawn = agent("spawn_agent", message="errand", agent_type="reader")

    def about_child(tool, key, **more):
        return lambda request: agent(tool, **{key: first_child(request)}, **more)

    again = [about_child("close_agent", "target"), about_child("resume_agent", "id")]
    again += [about_child("send_input", "target", message="errand"), wait]
    play(rig, delegate=[spawn, wait], again=again, errand=[shell("touch made")])
    parent = client.thread()
    client.turn(parent, "delegate")
    [child] = finished(client, "collabAgentToolCall")[0]["receiverThreadIds"]
    (rig.home / "agents/reader.toml").unlink()
    client.ask("config/mcpServer/reload")
    client.turn(child, "errand")
    client.turn(parent, "again")
    client = restart(rig, client)
    client.ask("thread/resume", threadId=child)
    client.turn(child, "errand")
    client.turn(client.ask("thread/fork", threadId=child)["thread"]["id"], "errand")

    errands = [request for request in rig.model.requests if '"text": "errand"' in json.dumps(request["input"])]
    assert len(errands) == 10 and not any("view_image" in offered(request) for request in errands)
    assert "view_image" in offered(rig.model.requests[0])
    assert not (rig.workspace / "made").exists()


def managed(rig, requirements):
    """A server on a machine that has these requirements."""
    write(rig.root, {"managed/requirements.toml": requirements})
    own_etc = f"--tmpfs /etc --ro-bind /etc/passwd /etc/passwd --ro-bind {rig.root}/managed /etc/codex"
    return start_behind(rig, f"exec bwrap --dev-bind / / {own_etc}")


def test_a_machine_that_allows_local_sessions_opens_a_thread(rig):
    client = managed(rig, 'allow_local = true\nallowed_model_providers = ["scripted"]')
    assert client.thread()
    reported = client.ask("configRequirements/read")["requirements"]
    assert (reported["allowLocal"], reported["allowedModelProviders"]) == (True, ["scripted"])


def test_managed_requirements_are_reported_and_bind_threads_and_commands(rig):
    client = managed(rig, 'allowed_sandbox_modes = ["read-only"]\nallowed_approval_policies = ["on-request"]')
    assert client.ask("configRequirements/read")["requirements"]["allowedSandboxModes"] == ["read-only"]
    assert [one["id"] for one in client.ask("permissionProfile/list")["data"] if one["allowed"]] == [":read-only"]
    opened = client.ask("thread/start")
    assert (opened["sandbox"]["type"], opened["approvalPolicy"]) == ("readOnly", "on-request")
    assert "overruled" in client.expect("configWarning")["params"]["summary"]
    wide = {"type": "dangerFullAccess"}
    assert "managed" in refusal(client, "turn/start", threadId=opened["thread"]["id"], input=[], sandboxPolicy=wide)[1]
    assert "managed" in refusal(client, "command/exec", command=["true"], sandboxPolicy=wide)[1]
    assert "managed" in refusal(client, "process/spawn", command=["true"], cwd="/", processHandle="h")[1]
