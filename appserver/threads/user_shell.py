"""A command that the user typed. It runs outside the sandbox and unasked, and the model is told what came of it."""

import contextlib
from collections.abc import Callable

import anyio

from appserver.protocol.errors import RpcError
from appserver.protocol.responses_api import message
from appserver.rollout.format.records import response_item
from appserver.rollout.rollout import StorageError
from appserver.support.clock import new_id
from appserver.support.jsons import Json
from appserver.threads.state.user_input import Input
from appserver.threads.thread import LoadedThread
from appserver.threads.turn.loop import RegularTurn
from appserver.threads.turn.turn import Parts, Progress, Turn
from appserver.tools.output_truncation import output_budget
from appserver.tools.shell.invocation import launch_script, shell_argv
from appserver.tools.shell.session import Session, command_item


async def run_for_user(thread: LoadedThread, script: str, milliseconds: int) -> None:
    """Start it beside the running turn, or else as a turn of its own."""
    if not thread.state.settings.has_environment:
        raise RpcError("this thread has no environment, so no command can run in it")
    if (turn := thread.turn) and turn.accepting:
        thread.state.tasks.start_soon(_beside, thread, turn, script, milliseconds)
    else:
        await thread.begin(ShellTurn(thread.parts, script, milliseconds))


class ShellTurn(RegularTurn):
    """A turn that is the user's command, and goes on to the model only if a prompt joins it meanwhile."""

    resumable = False

    def __init__(self, parts: Parts, script: str, milliseconds: int) -> None:
        super().__init__(parts, progress=Progress(worked=True))
        self._script = script
        self._milliseconds = milliseconds

    async def work(self) -> None:
        await _run(self, self._script, self._milliseconds, self.remember)
        if any(entry.given.item for entry in self.inbox.waiting):
            await super().work()


async def _beside(thread: LoadedThread, turn: Turn, script: str, milliseconds: int) -> None:
    def tell(outcome: Json) -> None:
        if turn.id in thread.rollout.fold.history.reverted:
            return
        try:
            thread.tell(Input([outcome]))
        except StorageError:
            thread.rollout.append_or_keep(response_item(outcome))

    with thread.until_reverted(turn.id), contextlib.suppress(StorageError):  # The thread's next write reports that.
        await _run(turn, script, milliseconds, tell)


async def _run(turn: Turn, script: str, milliseconds: int, tell: Callable[[Json], None]) -> None:
    """`tell` gets the message for the model, however the command ends."""
    tool_state = turn.state.tool_state
    environment = turn.state.environment_for(turn.settings)
    argv = shell_argv(turn.config, environment.shell, script)
    item = command_item(new_id(), argv, turn.settings.cwd)
    item["source"] = "userShell"
    session = Session(item, script, turn.publisher, tool_state, environment, turn.provider)
    turn.publisher.start(item)
    launching = launch_script(
        turn,
        environment,
        argv,
        item["cwd"],
        publisher=turn.publisher,
        session_id=tool_state.session_id,
        call_id=item["id"],
    )
    session.start(launching, escalated=True)
    tool_state.sessions[session.id] = session  # So that it can be ended as a background terminal.
    try:
        with anyio.move_on_after(milliseconds / 1000):
            await session.exited.wait()
    finally:
        if cut_short := not session.exited.is_set():
            await session.kill()
        session.release()
        tool_state.sessions.pop(session.id, None)
        ending = "was ended before it had finished" if cut_short else f"exited with code {item['exitCode']}"
        output = await session.read(output_budget(turn))  # A cancellation does not cut that short.
        told = f"The user ran this, and it {ending}:\n{script}\nOutput:\n{output}"
        tell(message("user", f"<user_shell_command>\n{told}\n</user_shell_command>"))
