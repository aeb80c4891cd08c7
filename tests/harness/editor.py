"""An editor that speaks the Agent Client Protocol, and holds what it is sent to the official package's models."""

import contextlib
import json

import pytest
from acp import schema
from pydantic import ValidationError

from tests.harness.rig import Client, RpcError, text
from tests.harness.steps import PATCHING_MODEL

PERMISSION = "session/request_permission"
CANCELLED = {"result": {"outcome": {"outcome": "cancelled"}}}
TERMINALS = {"_meta": {"terminal_output": True}}
# All that the agent may send to an editor, and the result of each method that it is asked.
SENT = {
    "session/update": schema.SessionNotification,
    PERMISSION: schema.RequestPermissionRequest,
    "elicitation/create": schema.CreateFormSessionElicitationRequest,
    "fs/read_text_file": schema.ReadTextFileRequest,
    "fs/write_text_file": schema.WriteTextFileRequest,
    "$/cancel_request": schema.CancelRequestNotification,
}
RESULTS = {
    "authenticate": schema.AuthenticateResponse,
    "initialize": schema.InitializeResponse,
    "session/new": schema.NewSessionResponse,
    "session/load": schema.LoadSessionResponse,
    "session/resume": schema.ResumeSessionResponse,
    "session/fork": schema.ForkSessionResponse,
    "session/list": schema.ListSessionsResponse,
    "session/close": schema.CloseSessionResponse,
    "session/delete": schema.DeleteSessionResponse,
    "session/prompt": schema.PromptResponse,
    "session/set_title": schema.SetSessionTitleResponse,
    "session/set_mode": schema.SetSessionModeResponse,
    "session/set_config_option": schema.SetSessionConfigOptionResponse,
}


def selected(option):
    return {"result": {"outcome": {"outcome": "selected", "optionId": option}}}


class Editor(Client):
    """One agent process. It is started outside the workspace, as editors may do."""

    def __init__(self, rig, capabilities, flags, env):
        super().__init__([rig.binary, "acp", *flags], rig.env | env, rig.home, rig.timeout)
        self.place = {"cwd": str(rig.workspace), "mcpServers": []}
        self.about = self.ask("initialize", protocolVersion=1, clientCapabilities=capabilities)

    def write(self, data):
        super().write(data if isinstance(data, bytes) else {"jsonrpc": "2.0", **data})

    def open(self, verb, **params):
        return self.ask(f"session/{verb}", **{**self.place, **params})

    def session(self, mode="agent-full-access", **params):
        session = self.open("new", **params)["sessionId"]
        self.ask("session/set_mode", sessionId=session, modeId=mode)
        return session

    def submit(self, session, prompt="go"):
        blocks = text(prompt) if isinstance(prompt, str) else prompt
        return self.send("session/prompt", sessionId=session, prompt=blocks)

    def prompt(self, session, prompt="go"):
        return self.result(self.submit(session, prompt))["stopReason"]

    def cancel(self, session):
        self.write({"method": "session/cancel", "params": {"sessionId": session}})

    def choose(self, request, kind):
        option = next(option for option in request["params"]["options"] if option["kind"] == kind)
        self.write({"id": request["id"], **selected(option["optionId"])})

    def update(self, kind):
        """Waits for the next update of this kind."""
        found = self.until(lambda m: m.get("params", {}).get("update", {}).get("sessionUpdate") == kind, kind)
        return found["params"]["update"]

    def updates(self, *kinds, session=None):
        sent = [event["update"] for event in self.events("session/update") if session in (None, event["sessionId"])]
        return [update for update in sent if update["sessionUpdate"] in kinds]

    def said(self, kind="agent_message_chunk", session=None):
        return "".join(update["content"].get("text", "") for update in self.updates(kind, session=session))

    def calls(self):
        """The tool calls as an editor would show them now. An update to one that was never announced is a KeyError."""
        shown = {}
        for update in self.updates("tool_call", "tool_call_update"):
            earlier = {} if update["sessionUpdate"] == "tool_call" else shown[update["toolCallId"]]
            shown[update["toolCallId"]] = {**earlier, **{k: v for k, v in update.items() if v is not None}}
        return list(shown.values())

    def violations(self):
        for sent in self.log:
            method = sent.get("method") or self.methods.get(sent.get("id"))
            if sent.get("jsonrpc") != "2.0":
                yield f"{method}: no jsonrpc member"
            if "error" in sent:
                model, value = schema.Error, sent["error"]
            elif "result" in sent:
                model, value = RESULTS[method], sent["result"]
            else:
                model, value = SENT[method], sent["params"]
            try:
                model.model_validate_json(json.dumps(value), strict=True, extra="forbid", by_alias=True, by_name=False)
            except ValidationError as error:
                yield f"{method}: {str(error)[:400]}"


@contextlib.contextmanager
def editors(rig):
    """A function that starts agents. Afterwards all that they sent is checked."""
    rig.configure(tables="[tools.update_plan]\nenabled = true")
    config = rig.home / "config.toml"
    config.write_text(config.read_text().replace('model = "scripted"', f'model = "{PATCHING_MODEL}"'))
    started = []

    def start(capabilities=None, *flags, **env):
        started.append(Editor(rig, capabilities or {}, flags, env))
        return started[-1]

    yield start
    for editor in started:
        editor.close()
    found = sorted({line for editor in started for line in editor.violations()})
    assert not found, "messages that break the ACP schema:\n" + "\n".join(found)
    stderr = (rig.root / "stderr.log").read_text() if started else ""
    assert "Traceback" not in stderr, stderr


def error_of(ask, *arguments, **params):
    with pytest.raises(RpcError) as raised:
        ask(*arguments, **params)
    return raised.value


def current(result):
    return {option["id"]: option["currentValue"] for option in result["configOptions"]}
