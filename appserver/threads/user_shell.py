"""A command that the user typed. It runs unfenced and unasked, and the model is told what came of it."""

import contextlib
from functools import partial

from appserver.protocol.responses import message
from appserver.rollout.rollout import StorageError
from appserver.support.clock import new_id
from appserver.support.jsons import Json
from appserver.support.process import user_shell
from appserver.threads.inputs import Input
from appserver.threads.loop import converse
from appserver.threads.thread import Thread
from appserver.threads.turn import Turn
from appserver.tools.budget import output_budget
from appserver.tools.shell.environment import command_environment
from appserver.tools.shell.sandbox import launch
from appserver.tools.shell.session import Session, command_item
from appserver.tools.tool import ToolCall


async def run_for_user(thread: Thread, script: str, milliseconds: int) -> None:
    """Start it beside the running turn, or else as a turn of its own."""
    if (turn := thread.turn) and turn.accepting:
        thread.tasks.start_soon(_beside, turn, script, milliseconds)
    else:
        await thread.interrupt()
        await thread.begin(Turn(thread, partial(_alone, script=script, milliseconds=milliseconds)))


async def _alone(turn: Turn, script: str, milliseconds: int) -> None:
    turn.worked = True
    turn.remember(await _run(turn, script, milliseconds))
    if turn.inbox.waiting:  # A prompt has joined the turn meanwhile.
        await converse(turn)


async def _beside(turn: Turn, script: str, milliseconds: int) -> None:
    outcome = await _run(turn, script, milliseconds)
    with contextlib.suppress(StorageError):  # The thread's next write reports it.
        turn.thread.inject(Input([outcome]))


async def _run(turn: Turn, script: str, milliseconds: int) -> Json:
    argv = [user_shell(), "-lc" if turn.config.values.allow_login_shell else "-c", script]
    item = command_item(new_id(), argv, turn.settings.cwd)
    sessions = turn.tool_state.sessions
    item["source"] = "userShell"
    session = Session(turn, ToolCall(item["id"], None, "exec_command", {"cmd": script}), item, tty=False)
    env = command_environment(turn, item["id"])
    turn.stage.start(item)
    try:
        session.start(launch(argv, item["cwd"], env, None, merge=True), escalated=True)
        sessions[session.id] = session  # So that it can be ended as a background terminal.
        report = await session.collect(milliseconds, output_budget(turn))
    finally:
        if timed_out := not session.exited.is_set():
            await session.kill()
        session.release()
        sessions.pop(session.id, None)
    ending = "was ended, as its time was up" if timed_out else f"exited with code {item['exitCode']}"
    told = f"The user ran this, and it {ending}:\n{script}\nOutput:\n{report.result}"
    return message("user", f"<user_shell_command>\n{told}\n</user_shell_command>")
