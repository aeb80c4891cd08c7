"""Config layers, instruction files, providers and the Responses stream."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.harness.rig import Rig, message, output, response, say, sse
from tests.harness.steps import finished


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)


@pytest.fixture
def endpoint():
    """A model on loopback that keeps each request's path and headers, which the rig's does not."""

    class Handler(BaseHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            http.seen.append((self.path, self.headers))
            body = b"".join(map(sse, say("ok")))
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.seen = []
        http.flags = ["-c", f'model_providers.scripted.base_url="http://127.0.0.1:{http.server_port}/v1"']
        threading.Thread(target=http.serve_forever, args=(0.05,), daemon=True).start()
        yield http
        http.shutdown()


def test_each_config_layer_overrides_the_one_below(rig):
    def model(client, **params):
        return client.ask("thread/start", **params)["model"]

    write(rig.workspace / ".codex/config.toml", 'model = "project"')
    assert model(rig.start()) == "scripted", "the config of a project not yet trusted was read"
    rig.configure(tables=f'[projects."{rig.workspace}"]\ntrust_level = "trusted"')
    assert model(rig.start()) == "project"
    flagged = rig.start("-c", "model=flag")
    assert model(flagged) == "flag"
    assert model(flagged, config={"model": "thread"}) == "thread"
    assert model(flagged, config={"model": "thread"}, model="param") == "param"


def test_agents_files_are_read_from_home_then_repository_root_down_to_cwd(rig):
    write(rig.workspace / ".git/HEAD", "ref: refs/heads/main\n")
    used = [rig.home / "AGENTS.md", rig.workspace / "AGENTS.md", rig.workspace / "sub/AGENTS.override.md"]
    unused = [rig.root / "AGENTS.md", rig.workspace / "sub/AGENTS.md", rig.workspace / "sub/deeper/AGENTS.md"]
    for path in used + unused:
        write(path, f"rules of {path}.")
    client = rig.start()
    started = client.ask("thread/start", cwd=str(rig.workspace / "sub"))
    client.turn(started["thread"]["id"], "hi")
    assert started["instructionSources"] == [str(path) for path in used]
    places = [rig.model.saw().index(f"rules of {path}.") for path in used]
    assert places == sorted(places) and rig.model.saw().count(f"rules of {rig.root}") == 3


def test_a_skill_is_advertised_and_its_body_is_sent_only_when_named(rig):
    path = rig.workspace / ".agents/skills/brew/SKILL.md"
    write(path, "---\nname: brew\ndescription: Makes oolong.\n---\nSteep for three minutes.\n")
    client = rig.start()
    [listing] = client.ask("skills/list", cwds=[str(rig.workspace)])["data"]
    assert [(s["scope"], s["path"]) for s in listing["skills"] if s["name"] == "brew"] == [("repo", str(path))]
    thread = client.thread()
    client.turn(thread, "hi")
    assert "Makes oolong." in rig.model.saw() and "Steep for" not in rig.model.saw()
    client.turn(thread, "please $brew")
    assert "Steep for three minutes." in rig.model.saw()


def test_provider_key_headers_and_query_go_out_with_the_request(rig, endpoint, monkeypatch):
    monkeypatch.setattr(Rig, "env", {**rig.env, "RIG_KEY": "made-up", "RIG_TEAM": "blue"})
    rig.configure(
        tables='env_key = "RIG_KEY"\nquery_params = { api-version = "7" }\nhttp_headers = { X-Fixed = "yes" }\n'
        'env_http_headers = { X-Team = "RIG_TEAM", X-Absent = "RIG_UNSET" }'
    )
    client = rig.start(*endpoint.flags)
    client.turn(client.thread(), "hi")
    [(path, headers)] = endpoint.seen
    assert (path, headers["authorization"]) == ("/v1/responses?api-version=7", "Bearer made-up")
    assert (headers["x-fixed"], headers["x-team"], headers["x-absent"]) == ("yes", "blue", None)


def test_the_stored_api_key_goes_only_to_a_provider_that_asks_for_it(rig, endpoint):
    write(rig.home / "auth.json", json.dumps({"OPENAI_API_KEY": "made-up"}))
    for wanted in ("false", "true"):
        client = rig.start(*endpoint.flags, "-c", f"model_providers.scripted.requires_openai_auth={wanted}")
        client.turn(client.thread(), "hi")
    assert [headers["authorization"] for _, headers in endpoint.seen] == [None, "Bearer made-up"]


def test_a_stream_cut_short_is_retried_but_a_spent_quota_is_not(rig):
    rig.configure(retries=2)
    client = rig.start()
    rig.model.will(say("lost")[:1], say("second try"))
    assert client.turn(client.thread(), "hi")["status"] == "completed"
    assert [event["willRetry"] for event in client.events("error")] == [True]
    rig.model.will([{"type": "response.failed", "response": {"error": {"code": "insufficient_quota"}}}])
    turn = client.turn(client.thread(), "hi")
    assert (turn["status"], turn["error"]["codexErrorInfo"]) == ("failed", "usageLimitExceeded")
    assert len(rig.model.requests) == 3


def test_reasoning_is_shown_and_sent_back_and_unknown_events_are_skipped(rig, client):
    summary = [{"type": "summary_text", "text": "thinking"}]
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "opaque"}
    rig.model.will(response(b": comment\n\n", {"type": "response.novelty"}, output(reasoning), *message("done")))
    thread = client.thread()
    client.turn(thread, "hi", effort="high")
    client.turn(thread, "more")
    assert finished(client, "reasoning")[0]["summary"] == ["thinking"]
    request = rig.model.requests[1]
    assert (request["stream"], request["store"], request["reasoning"]["effort"]) == (True, False, "high")
    assert "reasoning.encrypted_content" in request["include"]
    assert [item["encrypted_content"] for item in request["input"] if item["type"] == "reasoning"] == ["opaque"]
