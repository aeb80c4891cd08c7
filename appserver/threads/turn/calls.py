"""The tool calls of one response. Each starts as it arrives, and each gets an output, in the order of the calls."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from appserver.protocol.responses import message, output_for, text_of
from appserver.rollout.rollout import StorageError
from appserver.rpc.messages import too_deep
from appserver.support.jsons import Json, loads
from appserver.support.log import log
from appserver.tools.call import Output, Report, ToolCall, ToolError
from appserver.tools.tool import Action

if TYPE_CHECKING:
    from appserver.threads.turn.turn import Turn

ABORTED = "aborted: the turn ended before this call did"
WITHHELD = "This call ran, but the turn ended before a hook had checked its output, which is withheld."


@dataclass
class Running:
    item: Json
    exclusive: bool = False
    output: Output = ABORTED
    context: list[str] = field(default_factory=list)  # From hooks.
    done: anyio.Event = field(default_factory=anyio.Event)


class Calls:
    def __init__(self, turn: "Turn", tasks: TaskGroup) -> None:
        self.made: list[Running] = []
        self._turn = turn
        self._tasks = tasks
        self._answered = 0
        self._released = anyio.Event()
        if not turn.thread.hooks.awaited_at("PostModelRequest"):  # Such a hook comes before the tools.
            self._released.set()

    def start(self, item: Json) -> None:
        running = Running(item | {"call_id": self._turn.stage.claim(item["call_id"])})
        try:
            arguments = _decode(running.item)
            call = self._turn.toolbox.find(item.get("namespace"), item["name"]).call(running.item["call_id"], arguments)
            action = self._prepare(call)
        except ToolError as error:
            running.output = str(error)
            running.done.set()
        self._turn.remember(running.item)
        if not running.done.is_set():
            running.exclusive = action.exclusive
            ahead = [earlier for earlier in self.made if running.exclusive or earlier.exclusive]
            self._tasks.start_soon(self._run, running, call, action, ahead)
        self.made.append(running)

    async def finish(self) -> None:
        self._released.set()
        for position, running in enumerate(self.made, 1):
            await running.done.wait()
            self.answer(position)

    def answer(self, upto: int | None = None) -> None:
        """Store the outputs, as they stand, of the first so many calls."""
        for running in self.made[self._answered : upto]:
            self._answered += 1
            notes = (message("developer", text) for text in running.context)
            self._turn.remember(*notes, output_for(running.item, running.output))

    def _prepare(self, call: ToolCall) -> Action:
        return self._turn.toolbox.find(call.namespace, call.name).prepare(call.arguments)

    async def _run(self, running: Running, call: ToolCall, action: Action, ahead: list[Running]) -> None:
        try:
            for event in (self._released, *(earlier.done for earlier in ahead)):
                await event.wait()
            await self._perform(running, call, action)
        except ToolError as error:
            running.output = str(error)
        except StorageError:
            raise
        except Exception as error:  # A fault in one tool must not cost the turn.
            log("error", "a tool failed", tool=call.name, exc_info=True)
            running.output = f"{call.name} failed: {error}"
        running.done.set()

    async def _perform(self, running: Running, call: ToolCall, action: Action) -> None:
        turn = self._turn
        if turn.toolbox.find(call.namespace, call.name).hooked:
            fields = call.hook_fields()
            before = await turn.hook("PreToolUse", call.id, **fields, tool_use_id=call.id)
            running.context += before.context
            if before.blocked:
                subject = fields["tool_input"].get("command") or fields["tool_name"]
                raise ToolError(f"A PreToolUse hook blocked this: {before.reasons[0]['text']}\nBlocked: {subject}")
            if before.updated_input is not None:
                arguments = call.view.rewritten(call.arguments, before.updated_input)
                action = self._prepare(call := call._replace(arguments=arguments))

        result = await action.run(turn.host, call)
        report = result if isinstance(result, Report) else Report(result, call, text_of(result))
        if report.finished and turn.thread.hooks.any_for("PostToolUse"):
            running.output = WITHHELD
            finished = report.finished
            fields = finished.hook_fields() | {"tool_use_id": finished.id}
            after = await turn.hook("PostToolUse", finished.id, **fields, tool_response=report.result)
            running.context += after.context
            if after.reasons:
                report = report._replace(output="\n\n".join(reason["text"] for reason in after.reasons))
        running.output = report.output


def _decode(item: Json) -> Json:
    """Arguments that are no JSON object are replaced in the item, since providers refuse to be sent them."""
    if item["type"] == "custom_tool_call":
        return {"input": item["input"]}
    if item["type"] != "function_call":
        raise ToolError(f"A {item['type']} is not supported. Use the tools that you were offered.")
    try:
        arguments = loads(item["arguments"].encode())
        if not isinstance(arguments, dict) or too_deep(arguments):
            raise ValueError("expected one object")
    except ValueError as error:
        given = item["arguments"]
        item["arguments"] = "{}"
        raise ToolError(f"The arguments are not a valid JSON object ({error}). They began: {given[:200]}") from None
    return arguments
