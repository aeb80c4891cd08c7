"""Profiles, workspace roots and environments: what they close stays closed, in every way that a thread goes on."""

import json
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from appserver.config.permissions import Permissions, from_mode, from_policy
from appserver.environment.path_access import access, access_rules, readable
from appserver.environment.sandbox.narrowing import narrowed
from appserver.rollout.format.stored_permissions import load_permissions, store_permissions
from appserver.support import globs
from tests.harness.rig import call
from tests.harness.sandboxes import succeeding
from tests.harness.steps import fork, patch, refusal, restart, shell, talk, told
from tests.harness.tools import perform, printed, write

GLOBS = {
    "extends": ":workspace",
    "filesystem": {"glob_scan_max_depth": 3, ":workspace_roots": {"**/*.env": "deny", "keys/*.{pem,key}": "deny"}},
}
LEVELS = ["deny", "read", "write"]


def with_profile(**profile):
    return {"permissions": "mine", "config": {"permissions": {"mine": profile}}}


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        (
            "/w/**/*.env",
            ["/w/.env", "/w/a/b/c.env", "/w/a.env/x", "/w/a\nb/c.env"],
            ["/wx/.env", "/w/env", "/w/a.envy"],
        ),
        ("/w/*/id_?", ["/w/a/id_1"], ["/w/a/b/id_1", "/w/id_1", "/w/a/id_"]),
        ("/w/{a,b*}.[k-m][!0-9]", ["/w/a.kx", "/w/bb.mx"], ["/w/c.kx", "/w/a.k1", "/w/a.k/"]),
        ("/w/[id]/key", ["/w/[id]/key", "/w/i/key"], ["/w/id/key"]),
        (globs.escape("/w/[a]*{b,c}+") + "/*", ["/w/[a]*{b,c}+/x"], ["/w/ab+/x"]),
    ],
)
def test_what_a_glob_matches(pattern, matching, others):
    regex = re.compile(globs.to_regex(pattern), re.DOTALL)
    assert list(filter(regex.match, matching + others)) == matching
    assert all(path.startswith(globs.split(pattern)[0] + "/") for path in matching)


def test_denied_globs_bind_every_tool_and_follow_the_thread(rig, client):
    hidden = [".env", "a/b/c.env", "keys/x.pem", "linked.env", "elsewhere/target"]
    write(rig.workspace, dict.fromkeys([*hidden[:3], hidden[4], "keys/x.txt", "a/b/c/deep.env", "../two/.env"], "GIF"))
    (rig.workspace / "linked.env").symlink_to("elsewhere/target")
    (rig.workspace / "null.env").symlink_to("/dev/null")
    write(rig.home, {"appserver/snapshots/copy": "GIF"})
    thread = client.thread(**with_profile(**GLOBS))
    allowed = ["grep GIF keys/x.txt", "grep GIF a/b/c/deep.env", "touch a/made"]
    attempts = [f"grep GIF {path}" for path in [*hidden, rig.home / "appserver/snapshots/copy"]]
    attempts += ["mv .env x", "mv keys moved", "unlink linked.env", "echo > .env"]
    assert succeeding(rig, client, thread, allowed + attempts) == allowed
    for reply in (call("view_image", path="a/b/c/deep.env"), call("view_image", path="linked.env")):
        assert "profile denies" in perform(rig, client, thread, reply)
    assert "profile denies" in perform(rig, client, thread, patch("*** Add File: new.env", "+x"))

    client = restart(rig, client)  # The profile was in the request's config, so only the stored thread has it now.
    client.ask("thread/resume", threadId=thread)
    assert succeeding(rig, client, thread, allowed + attempts, sandboxPolicy={"type": "workspaceWrite"}) == allowed
    assert succeeding(rig, client, thread, ["touch x", "grep GIF .env"], cwd=str(rig.root / "two")) == ["touch x"]


def test_a_review_writes_nowhere_and_keeps_every_denial(rig, client):
    write(rig.workspace, {"a/.env": "private-words", "notes": "public-words"})
    thread = client.thread(**with_profile(**GLOBS))
    rig.model.will(shell("cat notes a/.env; touch made"))
    client.finish(client.ask("review/start", threadId=thread, target={"type": "uncommittedChanges"})["turn"]["id"])
    assert "public-words" in told(rig) and "private-words" not in told(rig)
    assert not (rig.workspace / "made").exists()


def test_a_minimal_profile_reads_only_what_it_lists(rig, client):
    write(rig.root, {"private": "x", "shared/file": "x"})
    (rig.root / "link").symlink_to("shared")
    thread = client.thread(**with_profile(filesystem={":minimal": "read", ".": "write", "../link": "read"}))
    allowed = ["touch made", "cat /etc/passwd", "cat ../link/file"]
    attempts = ["cat ../private", f"ls {rig.home}/config.toml", "touch ../made", "touch /made", "touch ../link/made"]
    assert succeeding(rig, client, thread, allowed + attempts) == allowed
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread)
    assert succeeding(rig, client, thread, allowed + attempts) == allowed
    assert "profile denies" in perform(rig, client, thread, call("view_image", path="../private"))
    reader = fork(client, thread, config={"sandbox_mode": "read-only"})
    assert succeeding(rig, client, reader, ["cat made", "touch made", *attempts]) == ["cat made"]


def test_what_cannot_be_enforced_is_refused(rig, client):
    profiles = {
        "network.domains": {"network": {"enabled": True, "domains": {"example.invalid": "allow"}}},
        "network.mode": {"network": {"enabled": True, "mode": "limited"}},
        "network.enabled": {"extends": ":danger-full-access", "network": {"enabled": False}},
        "*.md": {"filesystem": {"*.md": "read"}},
        "[z-a]": {"filesystem": {"[z-a]": "deny"}},
        ":secrets": {"filesystem": {":secrets": "deny"}},
        "/a": {"filesystem": {"/a": ["deny"]}},
        "glob_scan_max_depth": {"filesystem": {"glob_scan_max_depth": 0}},
    }
    for cause, profile in profiles.items():
        assert f"cannot enforce `{cause}`" in refusal(client, "thread/start", **with_profile(**profile))[1]
    closed = with_profile(network={"domains": {"example.invalid": "allow"}})
    assert client.ask("thread/start", **closed)["sandbox"]["networkAccess"] is False
    old = {"type": "readOnly", "access": {"type": "restricted", "readableRoots": []}}
    assert "no longer supported" in refusal(client, "command/exec", command=["true"], sandboxPolicy=old)[1]


def test_a_stored_restriction_of_an_unknown_kind_is_not_traded_for_the_configured_sandbox(rig, client):
    started = client.ask("thread/start", sandbox="read-only")["thread"]
    client.turn(started["id"], "go")
    client.close()
    path = Path(started["path"])
    path.write_text(path.read_text().replace('"kind":"root"', '"kind":"moon"'))
    client = rig.start()
    assert "moon" in refusal(client, "thread/resume", threadId=started["id"])[1]
    assert client.ask("thread/resume", threadId=started["id"], sandbox="read-only")["sandbox"]["type"] == "readOnly"


def test_a_requests_config_beats_what_was_stored_and_changes_nothing_else(rig, client):
    def sandbox(thread, **config):
        return client.ask("thread/fork", threadId=thread, config=config)["sandbox"]

    opened = {"sandbox_workspace_write": {"network_access": True, "exclude_slash_tmp": True}}
    writing, _ = talk(client, "go", sandbox="workspace-write", config=opened)
    reading, _ = talk(client, "go", sandbox="read-only")
    client.close()
    client = rig.start("-c", "default_permissions=:danger-full-access")
    closed = sandbox(writing, **{"sandbox_workspace_write.network_access": False})
    assert (closed["type"], closed["networkAccess"], closed["excludeSlashTmp"]) == ("workspaceWrite", False, True)
    assert sandbox(reading, **opened)["type"] == sandbox(reading, sandbox_mode=None)["type"] == "readOnly"
    config = {"sandbox_mode": "read-only", "approval_policy": "on-request"}
    resumed = client.ask("thread/resume", threadId=writing, config=config)
    assert (resumed["sandbox"]["type"], resumed["approvalPolicy"]) == ("readOnly", "on-request")


def test_the_reference_and_we_read_each_others_globs(rig, reference):
    write(rig.workspace, {"a/.env": "x", "open": "x"})
    for first, second in [(reference, rig.binary), (rig.binary, reference)]:
        client = rig.start(binary=first)
        thread, _ = talk(client, "go", **with_profile(**GLOBS))
        client.turn(thread, "again", effort="low")
        client.close()
        client = rig.start(binary=second)
        client.ask("thread/resume", threadId=thread, config=with_profile(**GLOBS)["config"] | {"model": "scripted"})
        assert succeeding(rig, client, thread, ["grep x open", "grep x a/.env"]) == ["grep x open"]


def test_narrowing_allows_just_what_both_sides_do_and_survives_being_stored(tmp_path):
    cwd = f"{tmp_path}/work"
    names = ["work", "work/a", "work/a/b", "work/.git", "work/out", "other", "other/a", "other/.git"]
    write(tmp_path, {f"{name}/file": "" for name in names if name != "work/out"})
    (tmp_path / "work/out").symlink_to("../other")
    places = [f"{tmp_path}/{name}" for name in names]
    probes = [f"{place}/{file}" for place in places for file in ("file", "x.env")]
    dice = random.Random(7)

    def any_permissions():
        kind = dice.choice(["readOnly", "workspaceWrite", "workspaceWrite", "dangerFullAccess"])
        if kind == "dangerFullAccess":
            return from_mode("danger-full-access")
        more = {"excludeSlashTmp": dice.random() < 0.7} if kind == "workspaceWrite" else {}
        policy = from_policy({"type": kind, "networkAccess": dice.random() < 0.5, **more}).policy
        paths = tuple((place, dice.choice(LEVELS)) for place in dice.sample(places, dice.randrange(4)))
        return Permissions(policy, paths=paths, denied_globs=dice.choice([(), (f"{cwd}/**/*.env",)]))

    def levels(permissions):
        rules = access_rules(permissions, cwd) if permissions.sandboxed else {"/": "write"}
        found = [access(rules, str(Path(p).resolve())) if readable(permissions, cwd, p) else "deny" for p in probes]
        return [*map(LEVELS.index, found), permissions.network]

    for _ in range(100):
        parent, asked = any_permissions(), any_permissions()
        child = narrowed(parent, asked, cwd)
        stored = {key: value for key, value in store_permissions(child, cwd).items() if value is not None}
        again = load_permissions(json.loads(json.dumps(stored | {"cwd": cwd})))
        both = list(map(min, levels(parent), levels(asked)))
        assert levels(child) == both == levels(again), (parent, asked)


def test_a_parent_cannot_widen_its_childs_root_by_making_it_a_link(tmp_path):
    cwd = str(tmp_path / "work")
    write(tmp_path, {"work/file": "", "outside/file": ""})
    parent = from_policy({"type": "workspaceWrite", "excludeSlashTmp": True, "excludeTmpdirEnvVar": True})
    child = narrowed(parent, replace(from_mode("read-only"), paths=((f"{cwd}/docs", "write"),)), cwd)
    assert access(access_rules(child, cwd), f"{cwd}/docs/x") == "write"
    (tmp_path / "work/docs").symlink_to("../outside")
    assert access(access_rules(child, cwd), f"{tmp_path}/outside/file") == "read"


def test_a_closed_path_cannot_be_made_by_making_its_folders(rig, client):
    thread = client.thread(**with_profile(extends=":workspace", filesystem={".github/workflows/ci": "read"}))
    perform(rig, client, thread, shell("echo up; sleep 600", yield_time_ms=250))
    printed(client, "up")
    attempts = ["mkdir -p other/workflows", "mkdir -p .github/workflows/ci", "mv other .github/", "rmdir .github"]
    assert succeeding(rig, client, thread, attempts) == attempts[:1]
    client.close()
    assert [path.name for path in rig.workspace.iterdir()] == ["other"]
