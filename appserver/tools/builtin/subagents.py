"""The tools by which a model hands work to sub-agents."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, cast

import anyio
from pydantic import Field

from appserver.config.roles import find_roles
from appserver.environment.path_access import readable
from appserver.protocol.errors import RpcError
from appserver.protocol.items import CollabAgentToolCall, UserInput, agent_status, is_final, prompt_text
from appserver.support.jsons import Json, to_text
from appserver.tools.call import HookView, ToolCall, ToolError
from appserver.tools.host import Agents, Host
from appserver.tools.tool import Arguments, Offer, Tool
from appserver.tools.tools_for_model import is_openai, is_short

NAMESPACE = ("multi_agent_v1", "Sub-agents, which work beside you in the same files with contexts of their own.")


class Part(Arguments):
    """One part of a prompt."""

    type: Literal["text", "image", "local_image", "skill", "mention"]
    text: str = ""
    image_url: str = ""
    path: str = ""
    name: str = ""

    def to_input(self) -> UserInput:
        match self.type:
            case "text":
                return {"type": "text", "text": self.text}
            case "image":
                return {"type": "image", "url": self.image_url}
            case "local_image":
                return {"type": "localImage", "path": self.path}
        return {"type": self.type, "name": self.name, "path": self.path}


class AgentTool(Tool):
    """A tool for working with sub-agents."""

    namespace: ClassVar[tuple[str, str] | None] = NAMESPACE

    @classmethod
    def available(cls, host: Host) -> bool:
        return bool(host.agents and host.agents.may_spawn)

    @classmethod
    def suits(cls, host: Host) -> bool:
        return not is_short(host)


class Prompted(AgentTool):
    """A tool that gives a sub-agent a prompt."""

    message: str | None = Field(default=None, description="The task, with all that is needed to do it.")
    items: list[Part] | None = Field(default=None, description="In place of `message`, to include images or skills.")

    @classmethod
    def left_out(cls, host: Host) -> tuple[str, ...]:
        """A path in the message does as well, in far fewer tokens."""
        return () if is_openai(host) else ("items",)

    def prompt(self, host: Host) -> list[UserInput]:
        if bool(self.message) == bool(self.items):
            raise ToolError("Give either `message` or `items`.")
        for part in self.items or ():
            part.path = part.path if part.type == "mention" else os.path.join(host.settings.cwd, part.path)
            if part.type in ("local_image", "skill") and not _may_read(host, part.path):
                raise ToolError(f"This thread may not read {part.path}.")
        return [part.to_input() for part in self.items or [Part(type="text", text=self.message or "")]]


class SpawnAgent(Prompted):
    """Start a sub-agent on a task that can run apart from yours, and get its id at once. Use sub-agents when the user
    or the project's instructions ask for them. Give no two the same files to edit."""

    name: ClassVar[str] = "spawn_agent"
    view: ClassVar[HookView | None] = HookView(name, ("Agent",))

    fork_context: bool = Field(
        default=False, description="Give it this conversation too. Otherwise it has only the task."
    )
    agent_type: str | None = Field(default=None, description="One of the roles, if any are listed.")
    model: str | None = Field(default=None, description="Yours by default.")
    reasoning_effort: str | None = None

    @classmethod
    def offer(cls, host: Host) -> Offer | None:
        if (offer := super().offer(host)) and (roles := find_roles(host.config)):
            listing = "".join(f"\n- {name}: {role.description}" for name, role in roles.items())
            return offer.noting(f"Roles:{listing}")
        return offer

    async def run(self, host: Host, call: ToolCall) -> str:
        model = self.model
        effort = self.reasoning_effort
        prompt = self.prompt(host)
        shown = {"model": model or host.settings.model, "reasoningEffort": effort or host.settings.effort}
        with _shown(host, call, "spawnAgent", [], prompt=prompt_text(prompt), **shown) as (agents, item):
            child = await agents.spawn(prompt, self.fork_context, self.agent_type, model, effort)
            item["receiverThreadIds"] = [child.id]
        return to_text({"agent_id": child.id, "nickname": child.nickname})


class SendInput(Prompted):
    """Send a sub-agent more to do. It joins the work under way, or starts new work if the agent is idle."""

    name: ClassVar[str] = "send_input"

    target: str = Field(description="The agent's id.")
    interrupt: bool = Field(default=False, description="Stop what it is doing first.")

    async def run(self, host: Host, call: ToolCall) -> str:
        prompt = self.prompt(host)
        with _shown(host, call, "sendInput", [self.target], prompt=prompt_text(prompt)) as (agents, _):
            return to_text({"submission_id": await agents.send(self.target, prompt, self.interrupt)})


class WaitAgent(AgentTool):
    """Wait until one of these sub-agents has finished, and get its last message. Do your own work first."""

    name: ClassVar[str] = "wait_agent"
    only_waits: ClassVar[bool] = True
    polls: ClassVar[bool] = True

    targets: list[str] = Field(min_length=1, description="Agent ids.")
    timeout_ms: float = Field(default=30_000, description="From 10000 to 3600000.")

    async def run(self, host: Host, call: ToolCall) -> str:
        with _shown(host, call, "wait", self.targets) as (agents, _):
            with anyio.move_on_after(max(10_000, min(self.timeout_ms, 3_600_000)) / 1000):
                await agents.wait(self.targets)
            states = {target: agents.state(target) for target in self.targets}
        final = {target: agent_status(state) for target, state in states.items() if is_final(state)}
        return to_text({"status": final, "timed_out": not final})


class CloseAgent(AgentTool):
    """Stop a sub-agent and its own sub-agents. One that has finished counts against the limit until it is closed."""

    name: ClassVar[str] = "close_agent"

    target: str = Field(description="The agent's id.")

    async def run(self, host: Host, call: ToolCall) -> str:
        with _shown(host, call, "closeAgent", [self.target]) as (agents, item):
            state = item["agentsStates"][self.target] = agents.state(self.target)
            await agents.close(self.target)
        return to_text({"previous_status": agent_status(state)})


class ResumeAgent(AgentTool):
    """Reopen a sub-agent that was closed, or that is no longer found, so that you can send it more."""

    name: ClassVar[str] = "resume_agent"

    id: str

    async def run(self, host: Host, call: ToolCall) -> str:
        with _shown(host, call, "resumeAgent", [self.id]) as (agents, _):
            await agents.resume(self.id)
            return to_text({"status": agent_status(agents.state(self.id))})


def _may_read(host: Host, path: str) -> bool:
    return (
        host.settings.has_environment
        and not host.settings.remote  # It is the server that would read it.
        and "\0" not in path
        and readable(host.settings.permissions, host.settings.cwd, path)
    )


@contextlib.contextmanager
def _shown(
    host: Host, call: ToolCall, tool: str, targets: list[str], **fields: Any
) -> Iterator[tuple[Agents, CollabAgentToolCall]]:
    """The call's item, which completes with the state of each agent that it touched."""
    agents = host.agents
    assert agents
    shown: Json = {
        "type": "collabAgentToolCall",
        "id": call.id,
        "tool": tool,
        "status": "inProgress",
        "senderThreadId": host.publisher.ids["threadId"],
        "receiverThreadIds": targets,
        "prompt": None,
        "model": None,
        "reasoningEffort": None,
        "agentsStates": {},
    }
    item = cast(CollabAgentToolCall, shown | fields)
    host.publisher.start(item)
    item["status"] = "failed"
    try:
        yield agents, item
        item["status"] = "completed"
    except RpcError as error:
        raise ToolError(error.message) from None
    finally:
        states = item["agentsStates"] = {t: agents.state(t) for t in item["receiverThreadIds"]} | item["agentsStates"]
        if tool == "wait" and any(state["status"] in ("errored", "notFound") for state in states.values()):
            item["status"] = "failed"
        host.publisher.complete(item)
