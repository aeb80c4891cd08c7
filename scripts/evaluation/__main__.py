"""Gives a real model small jobs through appserver, and checks each one mechanically.

With no --provider, it installs Ollama and SmolLM3-3B into .cache/ (a 6 GB download) and uses those.
It exits with 1 if fewer than five sixths of the one-step jobs pass.
"""

import argparse
import contextlib
import os
import shutil
import signal
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import anyio

from appserver.client import TurnFailed, connect
from appserver.client.items import headline
from appserver.config.home import find_home
from scripts.evaluation import ollama
from scripts.evaluation.jobs import JOBS, Outcome

MAX_REQUESTS = 10
HOME_FILES = ("config.toml", "appserver/config.toml", "auth.json", ".env")
ROW = "{:17}{:8}{:>9}{:>11}{:>12}{:>9}"


@dataclass
class Score:
    """How a job went, and what it took."""

    passed: bool = False
    requests: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    seconds: float = 0
    trouble: str = ""


def parse_arguments():
    parser = argparse.ArgumentParser("scripts/eval", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"only these of: {', '.join(job.name for job in JOBS)}")
    parser.add_argument("--provider", help="a built-in provider, or one in your config.toml")
    parser.add_argument("--model", help="its model, if not the configured one")
    parser.add_argument("-c", dest="overrides", action="append", default=[], metavar="KEY=VALUE", help="a setting")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one job (default: 900)")
    parser.add_argument("-v", "--verbose", action="store_true", help="show what the model does")
    args = parser.parse_args()
    if unknown := set(args.jobs) - {job.name for job in JOBS}:
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    if args.model and not args.provider:
        parser.error("--model needs --provider")
    return args


def main():
    args = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that Ollama is stopped too.
    folder = tempfile.TemporaryDirectory(prefix="eval-", ignore_cleanup_errors=True)
    with folder as scratch, contextlib.ExitStack() as servers:
        # A scratch home keeps the jobs' threads out of the user's.
        home = Path(scratch, "home")
        (home / "appserver").mkdir(parents=True)
        env = os.environ | {"CODEX_HOME": str(home)}
        if args.provider:
            for name in HOME_FILES:
                with contextlib.suppress(FileNotFoundError):
                    shutil.copy(find_home() / name, home / name)
        else:
            env.pop("CODEX_OSS_BASE_URL", None)
            env["CODEX_OSS_PORT"] = str(servers.enter_context(ollama.serving()))
            (home / "appserver/config.toml").write_text(f'model_provider = "ollama"\nmodel = "{ollama.MODEL}"\n')
        # One path for every job keeps the start of the prompt in the server's cache.
        return anyio.run(evaluate, args, env, Path(scratch, "project"))


async def evaluate(args, env, workspace):
    chosen = {"model_provider": args.provider, "model": args.model, "max_turn_requests": MAX_REQUESTS}
    settings = [f"{key}={value!r}" for key, value in chosen.items() if value] + args.overrides
    command = [sys.executable, "-m", "appserver", "app-server", *(word for each in settings for word in ("-c", each))]
    scores = {True: [], False: []}
    print(ROW.format("job", "result", "requests", "tokens in", "tokens out", "seconds"))
    async with connect(command, env) as client:
        for job in JOBS:
            if job.name in args.jobs or not args.jobs:
                score = await attempt(client, job, workspace, args)
                scores[job.one_step].append(score)
                show(job.name, "pass" if score.passed else "FAIL", [score], score.trouble)
    print()
    for label, group in ("one step", scores[True]), ("several steps", scores[False]):
        if group:
            show(label, f"{sum(score.passed for score in group)}/{len(group)}", group)
    return int(sum(score.passed for score in scores[True]) * 6 < len(scores[True]) * 5)


async def attempt(client, job, workspace, args):
    shutil.rmtree(workspace, ignore_errors=True)
    workspace.mkdir()
    for name, text in job.files.items():
        (workspace / name).write_text(text)
    score, began = Score(trouble="out of time"), time.monotonic()

    def watch(event):
        if event.method == "thread/tokenUsage/updated":
            total = event.params["tokenUsage"]["total"]
            score.requests += 1
            score.tokens_in, score.tokens_out = total["inputTokens"], total["outputTokens"]
        elif args.verbose and event.method == "item/completed":
            item = event.params["item"]
            if item["type"] != "userMessage":
                print(f"    {item.get('text') or headline(item)!r}"[:300], flush=True)
        elif args.verbose and event.method == "warning":
            print(f"    warning: {event.params['message']}", flush=True)

    thread = await client.resume_or_start(cwd=str(workspace), sandbox="workspace-write", approvalPolicy="never")
    with anyio.move_on_after(args.timeout):
        try:
            answer = (await thread.run(job.prompt, on_event=watch)).text
        except TurnFailed as failure:
            score.trouble = str(failure)[:200]
        else:
            score.trouble = ""
            score.passed = job.check(Outcome(files_in(workspace), answer)) and await verified(client, job, workspace)
    score.seconds = time.monotonic() - began
    return score


def files_in(workspace):
    found = [path for path in workspace.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {str(path.relative_to(workspace)): path.read_text(errors="replace") for path in found}


async def verified(client, job, workspace):
    """It runs what the model wrote, so it is sandboxed too."""
    if not job.verify:
        return True
    command = {"command": ["sh", "-c", job.verify], "cwd": str(workspace), "sandboxPolicy": {"type": "readOnly"}}
    return (await client.request("command/exec", command))["exitCode"] == 0


def show(label, result, scores, note=""):
    totals = (
        sum(getattr(score, key) for score in scores) for key in ("requests", "tokens_in", "tokens_out", "seconds")
    )
    print(f"{ROW.format(label, result, *(f'{total:,.0f}' for total in totals))}  {note}".rstrip(), flush=True)


if __name__ == "__main__":
    sys.exit(main())
