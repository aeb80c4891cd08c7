"""`appserver exec` and `review`: one turn for a script, as `codex exec` runs it."""

import argparse
from pathlib import Path

from appserver.cli import config_flags, exec_arguments
from appserver.cli.startup import start_serving


def add_exec_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = exec_arguments.USAGE
    exec_arguments.add_flags(parser)
    exec_arguments.add_resume_flags(parser)


def exec_command(args: argparse.Namespace, action: str | None = None) -> int:
    exec_arguments.settle(args, action)
    try:
        return _execute(args)
    except KeyboardInterrupt:
        return 1


def _execute(args: argparse.Namespace) -> int:
    source = start_serving(args)
    config_flags.check_features(args)

    from dataclasses import replace

    import anyio

    from appserver.cli.commands.exec_job import configure, make_job
    from appserver.cli.commands.exec_output import JsonOutput, PlainOutput
    from appserver.cli.terminal.queued_output import QueuedOutput
    from appserver.fronts.exec.runner import JobResult, JobRunner
    from appserver.fronts.in_process_server import InProcess
    from appserver.fronts.signals import WindDown, die_if_terminated
    from appserver.support.tasks import task_group

    source, config = configure(args, source)
    thread_id = None
    if args.thread is not None:
        from appserver.cli.find_thread import thread_id_of

        thread_id = thread_id_of(source, args.thread)
    job = replace(make_job(args, config), thread_id=thread_id)
    if args.trust:
        from appserver.config.edits import save_trust

        save_trust(source, config.folders[0], "trusted")
    queue = QueuedOutput()

    async def work() -> tuple[JobResult, int | None]:
        core = InProcess(source, origin="exec", room=queue.room, one_shot=True)
        wind_down = WindDown(core, queue.hurry)
        output = JsonOutput(job) if args.json else PlainOutput(job, args.color)
        async with task_group() as tasks:
            tasks.start_soon(queue.watch)
            if isinstance(output, PlainOutput):
                tasks.start_soon(output.view.animate)
            result = await JobRunner(job, output, core, wind_down).run()
            tasks.cancel_scope.cancel()
        return result, wind_down.received

    with queue.installed():
        result, received = anyio.run(work)
        if args.output_last_message is not None and not result.error:
            Path(args.output_last_message).write_bytes((result.last_message or "").encode())
    die_if_terminated(received)
    return 1 if result.error else 0


def add_review_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] (--uncommitted | --base BRANCH | --commit SHA | PROMPT)"
    exec_arguments.add_flags(parser)


def review_command(args: argparse.Namespace) -> int:
    return exec_command(args, "review")
