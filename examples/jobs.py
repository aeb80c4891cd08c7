"""Work through a file of jobs, one a line. Kill it at any moment and run it again: each job goes on where it was.

python examples/jobs.py JOBS_FILE    does the jobs side by side, and prints their results
python examples/jobs.py              asks about each approval that waits, whether or not the jobs are being run

It keeps no record. A job is a durable thread, labelled with its file and its line, so add new jobs at the end.
"""

import asyncio
import sys
from pathlib import Path

from appserver.client import Client, Thread, ThreadBusy, TurnFailed, connect


async def open_job(client: Client, labels: dict[str, str]) -> Thread:
    while found := await client.threads(labels=labels):
        try:
            return await client.resume(found[0].id)
        except ThreadBusy:  # The server of a killed run keeps its threads for a moment.
            await asyncio.sleep(0.2)
    return await client.start(durable=True, labels=labels, sandbox="workspace-write", approval_policy="on-request")


async def do(client: Client, jobs: Path, line: int, job: str) -> None:
    thread = await open_job(client, {"jobs": str(jobs), "line": str(line)})
    try:  # A thread takes a prompt's id only once, so a later run waits for the first one's turn.
        print(f"{line}: {(await thread.run(job, client_user_message_id='job', max_requests=50)).text}", flush=True)
    except TurnFailed as failure:
        print(f"{line} failed: {failure}", flush=True)


async def main(jobs: Path | None) -> None:
    async with connect() as client:
        if jobs:
            lines = enumerate(jobs.read_text(encoding="utf-8-sig").splitlines(), 1)
            await asyncio.gather(*(do(client, jobs, line, job) for line, job in lines if job.strip()))
            return
        for request in await client.requests():
            if request.approval:
                allowed = input(f"{request.approval.description!r}  Allow it? ") == "y"
                await client.answer(request, "accept" if allowed else "decline")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]).resolve() if sys.argv[1:] else None))
