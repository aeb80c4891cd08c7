"""Reading and writing configuration."""

import hashlib
import json
import tomllib

from tests.harness.steps import refusal
from tests.harness.tools import write


def edit(key, value, strategy="replace"):
    return {"keyPath": key, "value": value, "mergeStrategy": strategy}


def test_a_read_names_the_layer_and_version_of_each_key(rig):
    user = f'model = "user"\nunheard_of = 1\n[projects."{rig.workspace}"]\ntrust_level = "trusted"\n'
    write(rig.root, {"home/config.toml": user, "workspace/.codex/config.toml": 'model = "project"'})
    write(rig.home, {"appserver/config.toml": 'service_tier = "own"'})
    client = rig.start("-c", "review_model=flag")
    read = client.ask("config/read", cwd=str(rig.workspace), includeLayers=True)
    assert [layer["name"]["type"] for layer in read["layers"]] == ["sessionFlags", "project", "user", "user", "system"]
    assert [read["config"].get(key) for key in ("model", "review_model", "unheard_of")] == ["project", "flag", None]
    assert read["origins"]["service_tier"]["name"]["file"] == str(rig.home / "appserver" / "config.toml")
    compact = json.dumps(tomllib.loads(user), sort_keys=True, separators=(",", ":")).encode()
    origin = client.ask("config/read")["origins"]["model"]
    assert (origin["name"]["type"], origin["version"]) == ("user", "sha256:" + hashlib.sha256(compact).hexdigest())
    write(rig.home, {"config.toml": "\n[broken"})
    for code, message in (refusal(client, "config/read"), refusal(client, "config/value/write", **edit("a", 1))):
        assert code == -32603 and "config.toml" in message


def test_a_write_keeps_layout_endings_mode_and_link(rig, client):
    text = "\ufeff# Top.\nmodel   = 'a'  # Why.\n\n[tui]\n# Inner.\ntheme = 'x'\nold = 1\n".replace("\n", "\r\n")
    write(rig.root, {"dotfile": text})
    (rig.root / "dotfile").chmod(0o640)
    (rig.home / "config.toml").unlink()
    (rig.home / "config.toml").symlink_to(rig.root / "dotfile")
    client.ask("config/batchWrite", edits=[edit("model", "b"), edit("tui", {"old": None, "new": 2}, "upsert")])
    assert (rig.root / "dotfile").read_bytes() == text.replace("'a'", "'b'").replace("old = 1", "new = 2").encode()
    assert (rig.root / "dotfile").stat().st_mode & 0o777 == 0o640


def test_a_write_can_create_the_file_or_mend_it_but_not_spoil_it(rig, client):
    (path := rig.home / "config.toml").unlink()
    client.ask("config/value/write", **edit('projects."/a.b".trust_level', "trusted"))
    assert path.read_text() == '[projects."/a.b"]\ntrust_level = "trusted"\n' and path.stat().st_mode & 0o777 == 0o600
    path.write_text('sandbox_mode = "typo"\n')
    client.ask("config/value/write", **edit("sandbox_mode", "read-only"))
    for bad in (edit("a..b", 1), edit("sandbox_mode.x", 1), edit("profile", "p"), edit("a", [None]), edit("model", 1)):
        request = client.send("config/batchWrite", edits=[edit("fine", 1), bad])
        error = client.until(lambda message, wanted=request: message.get("id") == wanted)["error"]
        assert error["data"] == {"config_write_error_code": "configValidationError"}, bad
    assert path.read_text() == 'sandbox_mode = "read-only"\n'


def test_two_servers_that_write_at_once_lose_nothing(rig):
    clients = [rig.start(), rig.start()]
    sent = [(clients[n % 2], clients[n % 2].send("config/value/write", **edit(f"tui.k{n}", n))) for n in range(20)]
    assert {client.result(request)["status"] for client, request in sent} == {"ok"}
    assert sorted(clients[0].ask("config/read")["config"]["tui"].values()) == list(range(20))


def test_a_file_that_can_be_read_can_be_edited_whatever_ends_its_lines(rig, client):
    write(rig.home, {"config.toml": 'model = "a"\r[sandbox_workspace_write]\rnetwork_access = true\r'})
    client.ask("config/value/write", **edit("model", "b"))
    config = client.ask("config/read")["config"]
    unset = {"writable_roots": [], "exclude_slash_tmp": False, "exclude_tmpdir_env_var": False}
    assert (config["model"], config["sandbox_workspace_write"]) == ("b", {"network_access": True} | unset)


def test_a_server_without_a_command_is_not_written(client):
    edit = {"keyPath": "mcp_servers.x.enabled", "value": False, "mergeStrategy": "upsert"}
    assert "needs `command` or `url`" in refusal(client, "config/value/write", **edit)[1]
