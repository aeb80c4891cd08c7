"""A command that the user typed. It runs unsandboxed and unasked, and the model is told what came of it."""

import contextlib
from collections.abc import Callable
from functools import partial

import anyio

from appserver.protocol.responses import message
from appserver.rollout.format.records import response_item
from appserver.rollout.rollout import StorageError
from appserver.support.clock import new_id
from appserver.support.jsons import Json
from appserver.support.process import user_shell
from appserver.support.text import truncated
from appserver.threads.state.inputs import Input
from appserver.threads.thread import Thread
from appserver.threads.turn.loop import converse
from appserver.threads.turn.turn import Turn
from appserver.tools.budget import output_budget
from appserver.tools.shell.environment import command_environment
from appserver.tools.shell.sandbox import launch
from appserver.tools.shell.session import Session, command_item, shell_argv


async def run_for_user(thread: Thread, script: str, milliseconds: int) -> None:
    """Start it beside the running turn, or else as a turn of its own."""
    if (turn := thread.turn) and turn.accepting:
        thread.tasks.start_soon(_beside, turn, script, milliseconds)
    else:
        await thread.interrupt()
        await thread.begin(Turn(thread, partial(_alone, script=script, milliseconds=milliseconds)))


async def _alone(turn: Turn, script: str, milliseconds: int) -> None:
    turn.worked = True
    await _run(turn, script, milliseconds, turn.remember)
    if any(entry.given.item for entry in turn.inbox.waiting):  # A prompt has joined the turn meanwhile.
        await converse(turn)


async def _beside(turn: Turn, script: str, milliseconds: int) -> None:
    rollout = turn.thread.rollout

    def tell(outcome: Json) -> None:
        if turn.id in rollout.fold.history.reverted:
            return
        try:
            turn.thread.inject(Input([outcome]))
        except StorageError:
            rollout.append_or_owe(response_item(outcome))

    with contextlib.suppress(StorageError):  # The thread's next write reports it.
        await _run(turn, script, milliseconds, tell)


async def _run(turn: Turn, script: str, milliseconds: int, tell: Callable[[Json], None]) -> None:
    """`tell` gets the message for the model, however the command ends."""
    argv = shell_argv(turn.config, user_shell(), script)
    item = command_item(new_id(), argv, turn.settings.cwd)
    item["source"] = "userShell"
    session = Session(item, script, turn.stage, turn.tool_state.tasks, turn.provider)
    turn.stage.start(item)
    session.start(
        launch(
            argv,
            item["cwd"],
            command_environment(turn.config, turn.thread.id, turn.tool_state.session_id, item["id"]),
            None,
            merge=True,
        ),
        escalated=True,
    )
    turn.tool_state.sessions[session.id] = session  # So that it can be ended as a background terminal.
    try:
        with anyio.move_on_after(milliseconds / 1000):
            await session.exited.wait()
    finally:
        if cut_short := not session.exited.is_set():
            await session.kill()
        session.release()
        turn.tool_state.sessions.pop(session.id, None)
        ending = "was ended before it had finished" if cut_short else f"exited with code {item['exitCode']}"
        output = truncated(item["aggregatedOutput"] or "", output_budget(turn).size)
        told = f"The user ran this, and it {ending}:\n{script}\nOutput:\n{output}"
        tell(message("user", f"<user_shell_command>\n{told}\n</user_shell_command>"))
