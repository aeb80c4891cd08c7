"""What is offered, the small tools, and the client's own."""

from tests.harness.asking import PIXEL
from tests.harness.rig import call, response
from tests.harness.steps import answer, finished, function, offered, outputs, refusal, restart, told
from tests.harness.tools import perform, write

TOOL = {"name": "look", "description": "Looks.", "inputSchema": {"type": "object"}}
QUESTION = {"id": "q", "header": "H", "question": "Which?", "options": [{"label": "A", "description": "a"}]}


def test_each_switch_takes_its_tools_away(rig, client):
    switches = ("features.shell_tool", "features.view_image", "features.goals", "features.multi_agent")
    off = dict.fromkeys((*switches, "tools.experimental_request_user_input.enabled"), False)
    client.turn(client.thread(config=off), "go")
    assert [tool.get("name") for tool in rig.model.requests[-1]["tools"]] == ["edit_file", "write_file"]
    client.turn(client.thread(config={"web_search": "cached"}), "go")
    assert {"type": "web_search", "external_web_access": False} in rig.model.requests[-1]["tools"]


def test_a_call_that_cannot_be_served_tells_the_model_why(rig, client):
    write(rig.workspace, {"text.png": "words"})
    thread = client.thread(config={"tools.update_plan.enabled": True})
    for reply, cause in [
        (call("view_image", path="text.png"), "not a PNG"),
        (call("view_image", path="missing.png"), "no such file"),
        (call("view_image", path="a\0b"), "Cannot view"),
        (call("update_plan", plan=[{"step": "s", "status": "done"}]), "plan.0.status"),
        (call("request_user_input", questions=[QUESTION]), "only available in Plan mode"),
        (call("exec_command", cmd=5), "`cmd`"),
        (response(function("exec_command", "[]")), "not a valid JSON object"),
    ]:
        assert cause in perform(rig, client, thread, reply)
    planning = {"mode": "plan", "settings": {"model": "scripted"}}
    assert "Plan mode" in perform(rig, client, thread, call("update_plan", plan=[]), collaborationMode=planning)
    assert {event["item"]["type"] for event in client.events("item/started")} == {"userMessage", "agentMessage"}
    rig.model.will(call("request_user_input", questions=[QUESTION]))
    turn = client.begin(thread, "go")
    client.write({"id": client.expect("item/tool/requestUserInput")["id"], "error": {"code": 1, "message": "no"}})
    client.finish(turn["id"])
    assert told(rig) == '{"answers":{}}'


def test_a_faulty_dynamic_tool_is_refused_by_name(client):
    for tools, cause in [
        ([TOOL | {"name": "a b"}], "`a b` must match"),
        ([TOOL, TOOL], "duplicate"),
        ([TOOL | {"name": "mcp__a"}], "reserved"),
        ([TOOL | {"deferLoading": True}], "inside a namespace"),
    ]:
        code, message = refusal(client, "thread/start", dynamicTools=tools)
        assert code == -32600 and cause in message


def test_dynamic_tools_survive_a_restart_and_every_reply_reaches_the_model(rig, client):
    fields = {"title": {"const": "x", "title": "T"}, "list": {"type": "array"}, "n": {"type": "integer", "minimum": 1}}
    member = TOOL | {"type": "function", "deferLoading": True, "inputSchema": {"properties": fields}}
    thread = client.thread(dynamicTools=[{"type": "namespace", "name": "ide", "description": "d", "tools": [member]}])
    client.turn(thread, "first")
    client = restart(rig, client)
    client.ask("thread/resume", threadId=thread)
    word = {"type": "inputText", "text": "w"}
    urls = (f"data:image/png;base64,{PIXEL}", "data:image/png;base64,AA==", "file:///a.png")
    images = [{"type": "inputImage", "imageUrl": url} for url in urls]
    replies = [
        (True, [word, *images]),
        (False, [word]),
        (True, [word | {"text": "x" * 100_000}]),
        (True, [{"type": "?"}]),
    ]
    rig.model.will(*(response(function("look", {"n": "unchecked"}, namespace="ide")) for _ in range(5)))
    turn = client.begin(thread, "go")
    for success, content in replies:
        asked = answer(client, "item/tool/call", success=success, contentItems=content)["params"]
    client.expect("item/tool/call")
    client.ask("turn/interrupt", threadId=thread, turnId=turn["id"])
    client.finish(turn["id"])

    assert (asked["namespace"], asked["tool"], asked["arguments"]) == ("ide", "look", {"n": "unchecked"})
    assert offered(offered(rig.model.requests[-1])["ide"])["look"]["parameters"]["properties"] == {
        "title": {"type": "string", "enum": ["x"]},
        "list": {"type": "array", "items": {"type": "string"}},
        "n": {"type": "integer"},
    }
    both, failure, long, malformed = (item["output"] for item in outputs(rig.model.requests[-1]))
    assert [part["type"] for part in both] == [
        "input_text",
        "input_image",
        "input_text",
        "input_text",
    ] and failure == "w"
    assert 58_000 < len(long) < 59_500 and "no valid answer" in malformed
    statuses = [item["status"] for item in finished(client, "dynamicToolCall")]
    assert statuses == ["completed", "failed", "completed", "failed", "failed"]
    assert not client.events("serverRequest/resolved")
