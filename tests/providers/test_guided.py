"""Guided steps: what a small model is sent, and what becomes of its replies."""

import itertools
import json

import jsonschema
import pytest

from tests.harness.hooking import declare, trust
from tests.harness.steps import finished
from tests.harness.vendors import chat, ok, on


def step(action, **fields):
    return {"thought": f"I will {action}.", "action": action, **fields}


DONE = step("finish", answer='It is "done".\nBye é.')


def guided(rig, serve, *steps, model="tiny-3b", top=""):
    """The stand-in writes three characters at a time, and only what the request's grammar allows."""
    script = iter(steps)

    def answer(path, headers, body):
        if "response_format" not in body:
            return chat()
        reply = next(script, DONE)
        jsonschema.validate(reply, body["response_format"]["json_schema"]["schema"])
        text = json.dumps(reply)
        return chat(*({"content": text[at : at + 3]} for at in range(0, len(text), 3)))

    server = serve(answer)
    client, _ = on(rig, server, "chat", model, name="vllm", top=top)
    return server, client, client.thread(model=model, sandbox="workspace-write", approvalPolicy="never")


def actions(body):
    choices = body["response_format"]["json_schema"]["schema"]["anyOf"]
    return {choice["properties"]["action"]["enum"][0] for choice in choices}


def sent(server, request=0):
    return "\n".join(message["content"] for message in server.bodies[request]["messages"][1:])


def test_steps_become_ordinary_items_and_requests_only_grow(rig, serve):
    steps = step("write", path="a.sh", content="echo hi\n"), step("run", command="sh a.sh")
    server, client, thread = guided(rig, serve, *steps)
    ok(client.turn(thread, "Write a.sh."))
    assert finished(client, "fileChange") and finished(client, "commandExecution")[0]["aggregatedOutput"] == "hi\n"
    assert [item["content"] for item in finished(client, "reasoning")][:2] == [["I will write."], ["I will run."]]
    assert "".join(event["delta"] for event in client.events("item/agentMessage/delta")) == DONE["answer"]
    ok(client.turn(thread, "Thanks."))
    messages = [body["messages"] for body in server.bodies]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(messages))
    assert [json.loads(each["content"]) for each in messages[-1] if each["role"] == "assistant"] == [*steps, DONE]
    assert "Task: Write a.sh." in messages[1][-1]["content"] and not any("tools" in body for body in server.bodies)


@pytest.mark.parametrize(
    ("model", "top", "expected"),
    [
        ("tiny-3b", "", True),
        ("tiny-3b", 'tool_calling = "native"', False),
        ("qwen3-4b", "", False),
        ("big-70b", "", False),
        ("big-70b", 'tool_calling = "guided"', True),
    ],
)
def test_the_config_chooses_and_else_what_is_known_of_the_model(rig, serve, model, top, expected):
    server, client, thread = guided(rig, serve, model=model, top=top)
    ok(client.turn(thread, "Hello."))
    assert ("response_format" in server.bodies[0], "tools" in server.bodies[0]) == (expected, not expected)


def test_a_model_that_keeps_slipping_is_guided_from_then_on(rig, serve):
    broken = chat({"content": '<tool_call>{"name": "exec_command", "arguments": {"cmd": '})
    server = serve(lambda path, headers, body: broken if "tools" in body else chat({"content": json.dumps(DONE)}))
    client, thread = on(rig, server, "chat", "middling-8b", name="vllm")
    assert client.turn(thread, "Go.")["error"]
    assert client.turn(thread, "Again.")["items"][0]["text"] == DONE["answer"]
    assert ["tools" in body for body in server.bodies] == [True, True, False]


def test_it_cannot_claim_success_after_a_failing_check(rig, serve):
    check = step("run", command="sh -c 'test -e made'")
    giving_up = step("give_up", answer="No.")
    server, client, thread = guided(
        rig, serve, check, check, giving_up, check, step("run", command="touch made"), check
    )
    ok(client.turn(thread, "Get the test to work."))
    assert "failed when it was last run" in client.events("warning")[-1]["message"]
    ok(client.turn(thread, "Make it pass."))
    assert ["finish" in actions(body) for body in server.bodies] == [True, False, False, True, False, False, True]
    assert ["run" in actions(body) for body in server.bodies[:3]] == [True, True, False]  # It had repeated itself.


@pytest.mark.parametrize(("prompt", "may_finish"), [("Create test.sh.", True), ("Create a.sh and run it.", False)])
def test_a_change_must_be_run_only_if_the_task_asks_for_that(rig, serve, prompt, may_finish):
    server, client, thread = guided(rig, serve, step("write", path="a.sh", content=""), step("run", command="sh a.sh"))
    ok(client.turn(thread, prompt))
    assert ["finish" in actions(body) for body in server.bodies] == [True, may_finish, True]
    assert "give_up" not in actions(server.bodies[1])


def test_a_model_that_gets_nowhere_is_left_only_the_way_out(rig, serve):
    missing = step("edit", path="a.txt", old="x", new="y"), step("read", path="a.txt")
    server, client, thread = guided(rig, serve, *missing * 2)
    ok(client.turn(thread, "Change it."))
    assert actions(server.bodies[-1]) == {"finish"}


def test_a_change_that_breaks_the_syntax_or_loses_a_function_must_be_mended(rig, serve):
    (rig.workspace / "a.py").write_text(old := "def old():\n    pass\n")
    steps = (step("write", path="a.py", content=text) for text in ("def new(): ...", "def (", f"{old}def new(): ..."))
    server, client, thread = guided(rig, serve, *steps)
    ok(client.turn(thread, "Add a function to a.py."))
    assert ["finish" in actions(body) for body in server.bodies] == [True, False, False, True]
    assert "You removed old" in sent(server, 1)


@pytest.mark.parametrize("fields", [{"content": "def new(): ..."}, {"old": "def old(): ...", "new": "def new(): ..."}])
def test_a_function_that_is_to_be_added_does_not_take_the_place_of_another(rig, serve, fields):
    (rig.workspace / "a.py").write_text("def old(): ...\n")
    _, client, thread = guided(rig, serve, step("edit" if "old" in fields else "write", path="a.py", **fields))
    ok(client.turn(thread, "Add new() to a.py."))
    assert (rig.workspace / "a.py").read_text().strip() == "def old(): ...\n\ndef new(): ..."


def test_a_rename_that_is_half_done_is_shown_what_is_left(rig, serve):
    (rig.workspace / "a.py").write_text("def old(): ...\nold()\n")
    steps = step("edit", path="a.py", old="def old", new="def new"), step("edit", path="a.py", old="old()", new="new()")
    server, client, thread = guided(rig, serve, *steps)
    ok(client.turn(thread, "In a.py, rename old to new."))
    assert ["'s/old/new/g' a.py" in body["messages"][-1]["content"] for body in server.bodies] == [False, True, False]


def test_an_editor_or_a_blind_rewrite_reads_the_file_instead(rig, serve):
    for name in "one.txt", "two.txt":
        (rig.workspace / name).write_text(f"inside {name}\n")
    steps = step("run", command="nano one.txt"), step("write", path="./two.txt", content="guess")
    server, client, thread = guided(rig, serve, *steps, step("write", path="one.txt", content="new"))
    ok(client.turn(thread, "Tidy up."))
    assert "inside one.txt" in sent(server, 1) and "inside two.txt" in sent(server, 2)
    assert [(rig.workspace / name).read_text() for name in ("one.txt", "two.txt")] == ["new", "inside two.txt\n"]


def test_the_answer_is_asked_for_in_its_schema_after_the_work(rig, serve):
    schema = {"type": "object", "required": ["n"]}
    server, client, thread = guided(rig, serve, step("run", command="touch made"), DONE, {"n": 1})
    assert client.turn(thread, "Count.", outputSchema=schema)["items"][0]["text"] == '{"n": 1}'
    assert (rig.workspace / "made").exists() and server.bodies[2]["response_format"]["json_schema"]["schema"] == schema


def lay_out(rig):
    files = {
        "main.py": "import lib.helper  # MAIN",
        "lib/helper.py": "HELPER",
        "other.py": "OTHER",
        "uses.py": "old_name()  # USES",
        "long.py": "filler\n" * 900 + "old_name = 1  # LONG",
        "ruled.py": "old_name()  # RULED",
        "private.txt": "PRIVATE",
        ".env": "DOTTED",
        ".gitignore": "ignored.txt",
        "ignored.txt": "IGNORED",
        "../outside.txt": "OUTSIDE",
    }
    for name, text in files.items():
        (rig.workspace / name).parent.mkdir(exist_ok=True)
        (rig.workspace / name).write_text(text)
    (rig.workspace / "link.txt").symlink_to(rig.workspace / "../outside.txt")
    return "Rename old_name in main.py. See private.txt, .env, ignored.txt, link.txt and ../outside.txt."


def test_the_first_message_shows_what_the_prompt_points_to_and_the_sandbox_allows(rig, serve):
    prompt = lay_out(rig)
    (rig.home / "rules").mkdir()
    (rig.home / "rules/a.rules").write_text('prefix_rule(pattern=["cat", "ruled.py"], decision="forbidden")')
    server, client, _ = guided(rig, serve)
    profile = {"extends": ":workspace", "filesystem": {str(rig.workspace / "private.txt"): "deny"}}
    config = {"permissions": {"careful": profile}, "default_permissions": "careful"}
    ok(client.turn(client.thread(model="tiny-3b", config=config), prompt))
    assert [word for word in ("MAIN", "HELPER", "USES", "LONG", "other.py") if word not in sent(server)] == []
    assert not any(
        word in sent(server) for word in ("OTHER", "filler", "RULED", "PRIVATE", "DOTTED", "IGNORED", "OUTSIDE")
    )
    assert sent(server).endswith(prompt)


@pytest.mark.parametrize("params", [{"environments": []}, {"approvalPolicy": "untrusted"}, "a hook"], ids=str)
def test_no_file_is_shown_where_a_read_would_be_vetted_or_there_is_no_machine(rig, serve, params):
    prompt = lay_out(rig)
    if params == "a hook":
        declare(rig.home, PreToolUse=[{"hooks": [{"type": "command", "command": "exit 2"}]}])
    server, client, _ = guided(rig, serve)
    if params == "a hook":
        trust(client)
    ok(client.turn(client.thread(model="tiny-3b", **{} if params == "a hook" else params), prompt))
    assert "MAIN" not in sent(server) and "other.py" not in sent(server)


def test_a_change_is_run_at_once_and_an_edit_that_did_not_help_gives_way_to_a_rewrite(rig, serve):
    (rig.workspace / "a.sh").write_text("exit 1\n")
    check, edit = step("run", command="sh a.sh"), step("edit", path="a.sh", old="1", new="2")
    server, client, thread = guided(rig, serve, edit, check, step("write", path="a.sh", content="exit 0\n"), check)
    ok(client.turn(thread, "a.sh crashes. Fix it."))
    offered = [actions(body) & {"run", "edit", "write"} for body in server.bodies]
    assert offered[1:4] == [{"run"}, {"run", "write"}, {"run"}]


@pytest.mark.parametrize("fields", [{"content": "true\n"}, {"old": "false", "new": "true"}])
@pytest.mark.parametrize(("task", "after"), [("Make test_a.sh pass.", "false"), ("Update test_a.sh to pass.", "true")])
def test_the_test_that_must_pass_is_changed_only_if_the_task_says_so(rig, serve, fields, task, after):
    (rig.workspace / "test_a.sh").write_text("false\n")
    change = step("edit" if "old" in fields else "write", path="test_a.sh", **fields)
    _, client, thread = guided(rig, serve, change, step("run", command="sh -c :"))
    ok(client.turn(thread, task))
    assert (rig.workspace / "test_a.sh").read_text().strip() == after


def test_a_long_file_is_first_searched_for_what_the_task_names(rig, serve):
    (rig.workspace / "a.py").write_text("".join(f"N_{n} = {n}\n" for n in range(200)))
    server, client, thread = guided(rig, serve, *[step("read", path="a.py")] * 2)
    ok(client.turn(thread, "Halve N_150 in a.py."))
    results = [body["messages"][-1]["content"] for body in server.bodies[1:]]
    assert [("N_150 = 150" in each, "N_10 = 10" in each) for each in results] == [(True, False), (True, True)]
    assert "Nothing is changed yet" in results[0]


def test_it_is_told_which_files_hold_a_name(rig, serve):
    for name, text in {"a.py": "old_name = 1", "b.py": "print(old_name)", "c.py": "pass"}.items():
        (rig.workspace / name).write_text(text)
    server, client, thread = guided(rig, serve)
    ok(client.turn(thread, "Rename old_name everywhere."))
    assert "old_name is in 2 files: a.py b.py" in sent(server)


def test_reading_what_a_command_has_changed_is_no_wasted_step(rig, serve):
    (rig.workspace / "a.txt").write_text("old\n")
    server, client, thread = guided(
        rig, serve, step("run", command="sed -i s/old/new/ a.txt"), step("read", path="a.txt")
    )
    ok(client.turn(thread, "Change a.txt."))
    assert "The command succeeded." in sent(server, 1) and "did not help" not in sent(server, 2)


def test_a_question_is_not_taken_for_a_change(rig, serve):
    (rig.workspace / "a.txt").write_text("old\n")
    server, client, thread = guided(rig, serve, step("read", path="a.txt"))
    ok(client.turn(thread, "What is in a.txt?"))
    assert "change" not in server.bodies[1]["messages"][-1]["content"]
