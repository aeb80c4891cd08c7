"""`read_file`, which is offered beside `edit_file`."""

import json

import pytest

from tests.harness.hooking import RECORD, hook, install, payloads, specific
from tests.harness.rig import call
from tests.harness.steps import PATCHING_MODEL, finished, offered, told
from tests.harness.tools import perform, with_env, write

pytestmark = pytest.mark.beyond
MODULE = "".join(f"value_{n} = compute({n})\n" for n in range(1, 5001))


def read(path, **arguments):
    return call("read_file", path=path, **arguments)


def test_read_file_gives_a_range_and_says_where_to_go_on(rig, client):
    write(rig.workspace, {"big.py": MODULE})
    said = perform(rig, client, client.thread(), read("big.py", offset=3000, limit=50))
    assert "read_file" in offered(rig.model.requests[0])
    assert "value_3000 " in said and "value_3049 " in said and "value_2999 " not in said
    assert "value_3050 " not in said and "3050" in said
    [item] = finished(client, "commandExecution")
    assert item["commandActions"][0]["type"] == "read"
    assert item["commandActions"][0]["path"] == str(rig.workspace / "big.py") and item["status"] == "completed"


def test_a_whole_file_that_is_too_long_loses_its_end_and_not_its_middle(rig, client):
    write(rig.workspace, {"big.py": MODULE})
    said = perform(rig, client, client.thread(), read("big.py"))
    shown = [n for n in range(1, 5001) if f"value_{n} " in said]
    assert 1000 < len(shown) < 5000 and shown == list(range(1, len(shown) + 1))
    assert len(perform(rig, client, client.thread(config={"model_context_window": 12_000}), read("big.py"))) < 8200


def test_read_file_obeys_a_profile_and_asks_nothing_in_a_read_only_sandbox(rig):
    write(rig.workspace, {"open.txt": "OPEN-TEXT\n", "keys/a.txt": "CLOSED-TEXT\n"})
    (rig.workspace / "link").symlink_to("keys/a.txt")
    rig.configure(tables=f'[permissions.careful.filesystem]\n"{rig.workspace}/keys" = "deny"')
    client = rig.start()
    rig.model.will(read("open.txt"), read("keys/a.txt"), read("link"), read("/proc/self/status"))
    client.turn(client.thread(permissions="careful", approvalPolicy="on-request"), "Read them.")
    assert "OPEN-TEXT" in rig.model.saw() and "CLOSED-TEXT" not in rig.model.saw() and "Cannot read" in told(rig)


def test_each_kind_of_file_is_shown_or_named_for_what_it_is(rig, monkeypatch):
    key = "sk-made-up-for-this-test"
    with_env(rig, monkeypatch, RIG_KEY=key)
    rig.configure(tables='env_key = "RIG_KEY"')
    client = rig.start()
    thread = client.thread()
    for content, wanted in [
        ("\ufeffa\r\n\r\nb", "1\ta\n2\t\n3\tb"),
        ("\u00e9\r\n".encode("utf-16"), "1\t\u00e9"),
        (b"Men\xfc\n", "1\tMen\ufffd\n(It is not UTF-8"),
        (b"\x89PNG\0", "binary file of 5 bytes"),
        ("", "is empty"),
        ("word " * 20_000 + "\nnext", "(cut: the line has 100000 characters)\n2\tnext"),
        (f"KEY={key}", "1\tKEY=[redacted]"),
    ]:
        write(rig.workspace, {"-a b": content})
        assert wanted in perform(rig, client, thread, read("-a b"))
    assert "only 1 lines" in perform(rig, client, thread, read("-a b", offset=2))
    assert "no such file" in perform(rig, client, thread, read("missing"))
    assert "folder" in perform(rig, client, thread, read("."))
    assert key not in json.dumps(client.log)


def test_rules_approvals_and_hooks_take_a_read_for_cat(rig):
    write(rig.workspace, {"open": "OPEN\n", "guarded": "GUARDED\n", "banned": "BANNED\n"})
    write(rig.home, {"rules/default.rules": 'prefix_rule(pattern=["cat", "banned"], decision="forbidden")'})
    redirect = specific("PreToolUse", permissionDecision="allow", updatedInput={"path": "open"})
    guard = hook("grep -q 'cat guarded' && { echo no >&2; exit 2; }; true", "Bash")
    client = install(rig, PreToolUse=[hook(RECORD, "Read"), guard, hook(f"if grep -q alias; then {redirect}; fi")])
    thread = client.thread()
    assert "blocked" in perform(rig, client, thread, read("guarded"))
    assert "user's rules" in perform(rig, client, thread, read("banned"))
    assert "OPEN" in perform(rig, client, thread, read("alias"))
    assert payloads(rig)[0]["tool_input"]["path"] == "guarded"
    careful = client.thread(approvalPolicy="untrusted")
    assert "declined" in perform(rig, client, careful, read("open"), "decline")
    assert "OPEN" in perform(rig, client, careful, read("open"), "accept")
    assert [item["status"] for item in finished(client, "commandExecution")][-2:] == ["declined", "completed"]


def test_the_opening_request_stays_small_and_openais_models_keep_their_tools(rig, client):
    client.turn(client.thread(sandbox="read-only", approvalPolicy="on-request"), "Hello.")  # The defaults.
    assert "read_file" in offered(rig.model.requests[0])
    assert len(json.dumps(rig.model.requests[0], separators=(",", ":"))) < 9000
    client.turn(client.thread(model=PATCHING_MODEL), "Hello.")
    assert "read_file" not in offered(rig.model.requests[-1])
