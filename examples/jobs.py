"""Work through a file of jobs, one a line. Kill it at any moment and run it again: no job is done twice.

python examples/jobs.py JOBS_FILE

It keeps no record of its progress. Each job is sent under an id, and for an id that the thread has had before, `run`
returns that turn's result. A job's id is its line's number, so add new jobs at the end.
"""

import asyncio
import itertools
import sys
from pathlib import Path

from appserver.client import Client, RpcError, Thread, TurnFailed, connect

GO_ON = "You were cut off during this job. Check what is already done, and do only the rest: {job}"


async def open_thread(client: Client, saved: Path) -> Thread:
    """Not `resume_or_start`: a fresh thread knows no ids, so it is right only if the saved one never got a job."""
    while saved.exists() and (thread_id := saved.read_text()):
        try:
            return await client.resume(thread_id)
        except RpcError as refusal:
            if "no rollout found" in refusal.message:
                break
            if "active writer" not in refusal.message:
                raise
            await asyncio.sleep(0.2)  # Another server has the thread, as that of a killed run does for a moment.
    thread = await client.start(sandbox="workspace-write", approval_policy="never")
    saved.write_text(thread.id)
    return thread


async def finish(thread: Thread, number: int, job: str) -> str:
    for attempt in itertools.count(1):
        prompt = job if attempt == 1 else GO_ON.format(job=job)
        result = await thread.run(prompt, client_user_message_id=f"job {number}, attempt {attempt}", max_requests=50)
        if result.status == "completed":
            break
    return result.text


async def main(jobs: Path) -> None:
    async with connect() as client:
        thread = await open_thread(client, jobs.with_name(f"{jobs.name}.thread"))
        for number, job in enumerate(jobs.read_text(encoding="utf-8-sig").splitlines(), 1):
            if not job.strip():
                continue
            try:
                print(f"{number}: {await finish(thread, number, job)}", flush=True)
            except TurnFailed as failure:
                print(f"{number} failed: {failure}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
