"""What a small model is sent in place of the usual opening."""

import json

from tests.harness.vendors import chat, ok, on


def test_a_small_model_is_told_to_act_from_its_first_turn_and_a_larger_one_gets_the_whole_briefing(rig, serve):
    listed = {"/v1/models": {"data": [{"id": "m", "meta": {"n_params": 3 * 10**9}}, {"id": "large"}]}}
    server = serve(lambda *request: chat(), pages=listed)
    client, thread = on(rig, server, "chat")
    prompt = "<permissions> is a tag."
    ok(client.turn(thread, prompt))
    ok(client.turn(thread, "Go on.", model="large"))
    small, large = (json.dumps(body["messages"]) for body in server.bodies)
    assert server.bodies[0]["messages"][-1]["content"].endswith(f"as I write them.\n\n{prompt}")
    assert "</permissions>" not in small and str(rig.workspace) not in small
    assert "</permissions>" in large and str(rig.workspace) in large and "as I write them" not in large
