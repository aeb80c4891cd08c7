"""The tool calls of one response. Each starts as it arrives, and each gets an output, in the order of the calls."""

import contextlib
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup
from anyio.lowlevel import checkpoint_if_cancelled

from appserver.protocol.items import ThreadItem
from appserver.protocol.responses_api import OUTPUT_OF, message, output_for, text_of
from appserver.rollout.fold.unfinished import BEGAN, began_record
from appserver.rollout.rollout import StorageError
from appserver.support.clock import time_of
from appserver.support.jsons import Json
from appserver.support.log import log
from appserver.support.tasks import task_group
from appserver.support.text import cut_middle, legible
from appserver.threads.turn.approvals import approve
from appserver.threads.turn.standing_instructions import brief_on_subfolders
from appserver.threads.turn.tracing import tool_span
from appserver.threads.turn.turn import Turn
from appserver.tools.builtin.exec_command import ExecCommand
from appserver.tools.call import Output, Plan, Refused, Report, ToolCall, ToolError, Writes
from appserver.tools.names_in_prompts import RUNNING
from appserver.tools.tool import Action, Offer, read_arguments

ABORTED = "aborted: the turn ended before this call did"
INTERRUPTED = "the call was interrupted"
SHOWN_REASON = 400  # Bytes.
WITHHELD = "This call ran, but the turn ended before a hook had checked its output, which is withheld."


@dataclass
class Running:
    """One call, and its output so far."""

    item: Json
    exclusive: bool = False
    began: bool = False
    command: Json | None = None  # Which an earlier server started for it.
    output: Output = ABORTED
    context: list[str] = field(default_factory=list)  # From hooks.
    done: anyio.Event = field(default_factory=anyio.Event)


class Calls:
    """Runs the calls of one response, with the hooks around each."""

    def __init__(self, turn: Turn, tasks: TaskGroup) -> None:
        self.made: list[Running] = []
        self._turn = turn
        self._tasks = tasks
        self._answered = 0
        self._items: list[ThreadItem] = []
        self._released = anyio.Event()
        turns = turn.state.rollout.fold.history.turns
        turn.state.tool_state.seen.begin_response(time_of(turns[0].id if turns else turn.id))
        if not turn.state.hooks.awaited_at("PostModelRequest"):  # Such a hook comes before the tools.
            self._released.set()

    def start(self, item: Json, stored: bool = False, command: Json | None = None) -> None:
        running = Running(item | {"call_id": self._turn.publisher.claim(item["call_id"])}, command=command)
        try:
            arguments = read_arguments(running.item)
            offer = self._turn.toolbox.find(item.get("namespace"), item["name"])
            action = offer.prepare(arguments)
        except ToolError as error:
            self._reject(running, error)
            self._finish(running, polls=False)
        if not stored:
            self._turn.remember(running.item)
        if not running.done.is_set():
            running.exclusive = action.exclusive
            ahead = [earlier for earlier in self.made if running.exclusive or earlier.exclusive]
            call = offer.call(running.item["call_id"], arguments)
            self._tasks.start_soon(self._run, running, offer, call, action, ahead)
        self.made.append(running)

    async def finish(self) -> None:
        self._released.set()
        for position, running in enumerate(self.made, 1):
            await running.done.wait()
            self.answer(position)
        await brief_on_subfolders(self._turn, self._items)

    def answer(self, upto: int | None = None) -> None:
        """Store the outputs, as they stand, of the first so many calls."""
        for running in self.made[self._answered : upto]:
            self._answered += 1
            if self._turn.will_go_on and not running.done.is_set():
                if not running.began or running.item["call_id"] in self._turn.publisher.withheld:
                    continue
                running.output = BEGAN if running.output == ABORTED else running.output
            notes = (message("developer", text) for text in running.context)
            self._turn.remember(*notes, output_for(running.item, running.output))

    async def _run(self, running: Running, offer: Offer, call: ToolCall, action: Action, ahead: list[Running]) -> None:
        self._turn.unfinished_calls += 1
        try:
            for event in (self._released, *(earlier.done for earlier in ahead)):
                await event.wait()
            with tool_span(self._turn, call) as traced:
                await self._between_hooks(running, offer, call, action)
                traced.output = running.output
        except ToolError as error:
            self._reject(running, error)
        except StorageError as error:
            if self._turn.is_durable:  # The other calls must know that they will be planned again.
                self._turn.interrupt(error)
            raise
        except Exception as error:  # A fault in one tool must not cost the turn.
            log("error", "a tool failed", tool=call.name, exc_info=True)
            running.output = legible(f"{call.name} failed: {error}")
        finally:
            self._turn.unfinished_calls -= 1
            self._turn.acting_calls -= running.began
        self._finish(running, offer.polls)

    async def _between_hooks(self, running: Running, offer: Offer, call: ToolCall, action: Action) -> None:
        turn = self._turn
        if offer.hooked and not running.command and turn.state.hooks.any_for("PreToolUse"):
            fields = call.hook_fields()
            before = await turn.hook("PreToolUse", call.id, **fields, tool_use_id=call.id)
            running.context += before.context
            if before.blocked:
                subject = fields["tool_input"].get("command") or fields["tool_name"]
                running.output = f"A PreToolUse hook blocked this: {before.reasons[0]['text']}\nBlocked: {subject}"
                return
            if before.updated_input is not None:
                call = call._replace(arguments=call.view.rewritten(call.arguments, before.updated_input))
                action = offer.prepare(call.arguments)
        result: Output | Report | Plan
        if running.command:
            result = ExecCommand.adoption(turn.host, call.id, running.command, waits=True)
        else:
            result = await action.make_plan(turn.host, call)
        while isinstance(result, Plan):
            result = await self._carry_out(running, result)
        report = result if isinstance(result, Report) else Report(result, call, text_of(result))
        if (finished := report.finished) and turn.state.hooks.any_for("PostToolUse"):
            running.output = WITHHELD
            fields = finished.hook_fields() | {"tool_use_id": finished.id}
            async with turn.changes.acting(Writes()):  # What a formatter makes of the call's changes is part of them.
                after = await turn.hook("PostToolUse", finished.id, **fields, tool_response=report.result)
            running.context += after.context
            if after.reasons:
                report = report._replace(output="\n\n".join(reason["text"] for reason in after.reasons))
        running.output = report.output
        script = call.arguments.get("cmd", "") if call.name == RUNNING else ""  # The model knows what that writes.
        turn.state.tool_state.seen.note(f"{script}\n{text_of(report.output)}")

    async def _carry_out(self, running: Running, plan: Plan) -> Output | Report | Plan:
        """The one place where a call passes from having done nothing to having acted."""
        turn = self._turn
        if plan.item:
            turn.publisher.start(plan.item)
            self._items.append(plan.item)
        async with contextlib.AsyncExitStack() as stack:
            try:
                if plan.approval:
                    await approve(turn, plan.approval)
                await stack.enter_async_context(turn.changes.acting(plan.writes))
                await self._note_beginning(running, plan)
            except Refused as refusal:
                if instead := plan.drop(refusal):
                    return instead
                raise
            except BaseException:
                plan.drop(Refused(INTERRUPTED))
                raise
            try:
                return await plan.perform()
            except anyio.get_cancelled_exc_class():
                if plan.so_far and not turn.state.hooks.any_for("PostToolUse"):  # Such a hook must see output first.
                    with anyio.CancelScope(shield=True):
                        if printed := await plan.so_far():
                            running.output = f"{ABORTED}. Its output so far:\n{printed}"
                raise

    async def _note_beginning(self, running: Running, plan: Plan) -> None:
        """Whoever takes over the thread must know that the call may have had an effect, so as never to repeat it."""
        turn, rollout = self._turn, self._turn.state.rollout
        if plan.only_waits and turn.is_durable:
            return
        await checkpoint_if_cancelled()
        turn.acting_calls += not running.began
        running.began = True
        rollout.append(began_record(running.item["call_id"], plan.command if turn.is_durable else None))
        await (rollout.commit() if turn.is_durable else rollout.confirm())
        await checkpoint_if_cancelled()

    def _reject(self, running: Running, error: ToolError) -> None:
        """Where no item shows the call, the user would otherwise see only a turn that goes on."""
        running.output = legible(error)
        if running.item["call_id"] not in self._turn.publisher.started:
            name = str(running.item.get("name") or running.item["type"])[:80]
            text = f"The model's call of {name} failed: {cut_middle(running.output, SHOWN_REASON, '…')}"
            self._turn.state.warn_once(text)

    def _finish(self, running: Running, polls: bool) -> None:
        if not polls:
            running.output = self._turn.repeats.noted(running.item, running.output)
        running.done.set()


async def finish_unanswered(turn: Turn) -> None:
    """Run the stored calls of a continued turn that had not begun, and adopt the commands that outlived its server."""
    if not (left := turn.context.fold.unfinished.turn):
        return
    for call_id in [call_id for call_id in left.commands if call_id not in left.calls]:  # Those in the background.
        with contextlib.suppress(ToolError):  # The thread has lost its environment.
            turn.publisher.claim(call_id)
            plan = ExecCommand.adoption(turn.host, call_id, left.commands[call_id], waits=False)
            async with turn.changes.acting(plan.writes):
                if plan.item:
                    turn.publisher.start(plan.item)
                await plan.perform()
    if not (due := left.to_carry_on & left.calls.keys()):
        return
    items = (item.decode() for item in await turn.context.context(turn.settings.provider))
    # A model may have used the same id in an earlier turn.
    newest = {item["call_id"]: item for item in items if item["type"] in OUTPUT_OF and item["call_id"] in due}
    tasks = anyio.create_task_group()
    calls = Calls(turn, tasks)
    try:
        async with task_group(tasks):
            for call_id in [call_id for call_id in left.calls if call_id in newest]:
                calls.start(newest[call_id], stored=True, command=left.commands.get(call_id))
            await calls.finish()
    finally:
        calls.answer()
    await turn.changes.after_tools()
