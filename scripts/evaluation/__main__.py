"""Gives a real model small jobs through appserver, and checks each one mechanically.

With no --provider, it installs Ollama and SmolLM3-3B into .cache/ (a 6 GB download) and runs in a private network.
It exits with 1 if under five sixths of the one-step jobs pass, or under two thirds of the others.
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
from scripts.evaluation.jobs import GROUPS, Outcome

MAX_REQUESTS = 8
HOME_FILES = ("config.toml", "appserver/config.toml", "auth.json", ".env")
PRIVATE_NETWORK = ("bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent")
ROW = "{:21}{:8}{:>9}{:>11}{:>12}{:>9}"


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
    names = [*GROUPS, *(job.name for jobs in GROUPS.values() for job in jobs)]
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"only these groups or jobs: {', '.join(names)}")
    parser.add_argument("--provider", help="a built-in provider, or one in your config.toml")
    parser.add_argument("--model", help="its model, if not the configured one")
    parser.add_argument("-c", dest="overrides", action="append", default=[], metavar="KEY=VALUE", help="a setting")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for one job (default: 900)")
    parser.add_argument(
        "--threads", type=int, default=0, help="for Ollama; use 1 on a busy machine (default: all cores)"
    )
    parser.add_argument(
        "--check-jobs", action="store_true", help="use no model: each job must fail untouched and pass solved"
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show what the model does, except in kept-out jobs"
    )
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(names):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    if args.model and not args.provider:
        parser.error("--model needs --provider")
    return args


def main():
    args = parse_arguments()
    if not (args.provider or args.isolated):
        if not args.check_jobs:
            ollama.install()  # While there is still a network.
        os.execvp("bwrap", [*PRIVATE_NETWORK, sys.executable, "-m", "scripts.evaluation", "--isolated", *sys.argv[1:]])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts with it ignored.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # So that Ollama is stopped too.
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
            Path(scratch, "user").mkdir()
            env = {"PATH": env["PATH"], "LANG": "C.UTF-8", "HOME": f"{scratch}/user", "CODEX_HOME": str(home)}
            if not args.check_jobs:
                env["CODEX_OSS_PORT"] = str(servers.enter_context(ollama.serving(args.threads)))
            (home / "appserver/config.toml").write_text(f'model_provider = "ollama"\nmodel = "{ollama.MODEL}"\n')
        # One path for every job keeps the start of the prompt in the server's cache.
        return anyio.run(evaluate, args, env, Path(scratch, "project"))


async def evaluate(args, env, workspace):
    chosen = {"model_provider": args.provider, "model": args.model, "max_turn_requests": MAX_REQUESTS}
    settings = [f"{key}={value!r}" for key, value in chosen.items() if value] + args.overrides
    command = [sys.executable, "-m", "appserver", "app-server", *(word for each in settings for word in ("-c", each))]
    scores = {group: [] for group in GROUPS}
    print(ROW.format("job", "result", "requests", "tokens in", "tokens out", "seconds"))
    async with connect(command, env) as client:
        for group, jobs in GROUPS.items():
            for job in jobs:
                if args.jobs and not {group, job.name} & set(args.jobs):
                    continue
                lay_out(job, workspace)
                if args.check_jobs:
                    score = await check_job(client, job, workspace)
                else:
                    score = await attempt(client, job, workspace, args.timeout, args.verbose and group != "kept-out")
                scores[group].append(score)
                show(job.name, "pass" if score.passed else "FAIL", [score], score.trouble)
    print()
    for group, found in scores.items():
        if found:
            show(group, f"{passes(found)}/{len(found)}", found)
    short, long = scores["one-step"], scores["several-steps"] + scores["kept-out"]
    if args.check_jobs:
        return int(passes(short + long) < len(short + long))
    return int(passes(short) * 6 < len(short) * 5 or passes(long) * 3 < len(long) * 2)


def passes(scores):
    return sum(score.passed for score in scores)


def lay_out(job, workspace):
    shutil.rmtree(workspace, ignore_errors=True)
    workspace.mkdir()
    for name, text in job.files.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text(text)


async def check_job(client, job, workspace):
    if await is_done(client, job, workspace, job.prompt):
        return Score(trouble="it passes with nothing done")
    lay_out(job, workspace)
    solved = await run(client, job.solution, workspace)
    return Score(await is_done(client, job, workspace, solved["stdout"]), trouble=solved["stderr"].strip())


async def attempt(client, job, workspace, timeout, verbose):
    score, began = Score(trouble="out of time"), time.monotonic()

    def watch(event):
        if event.method == "thread/tokenUsage/updated":
            total = event.params["tokenUsage"]["total"]
            score.requests += 1
            score.tokens_in, score.tokens_out = total["inputTokens"], total["outputTokens"]
        elif verbose and event.method == "item/completed":
            item = event.params["item"]
            if item["type"] != "userMessage":
                print(f"    {told(item)!r}"[:600], flush=True)
        elif verbose and event.method == "warning":
            print(f"    warning: {event.params['message']}", flush=True)

    thread = await client.resume_or_start(cwd=str(workspace), sandbox="workspace-write", approvalPolicy="never")
    with anyio.move_on_after(timeout):
        try:
            answer = (await thread.run(job.prompt, on_event=watch)).text
        except TurnFailed as failure:
            score.trouble = str(failure)[:200]
        else:
            score.trouble = ""
            score.passed = await is_done(client, job, workspace, answer)
    score.seconds = time.monotonic() - began
    return score


def files_in(workspace):
    found = [path for path in workspace.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {str(path.relative_to(workspace)): path.read_text(errors="replace") for path in found}


async def is_done(client, job, workspace, answer):
    files = files_in(workspace)
    if any(files.get(name) != job.files[name] for name in job.protected) or not job.check(Outcome(files, answer)):
        return False
    return not job.verify or (await run(client, job.verify, workspace))["exitCode"] == 0


async def run(client, script, workspace):
    """It may run what the model wrote, so it is sandboxed too."""
    sandbox = {"type": "workspaceWrite", "writableRoots": [str(workspace)]}
    command = {"command": ["sh", "-c", script], "cwd": str(workspace), "sandboxPolicy": sandbox, "timeoutMs": 60_000}
    return await client.request("command/exec", command)


def told(item):
    match item["type"]:
        case "reasoning":
            return "".join(item["content"] or item["summary"])
        case "commandExecution":
            return f"{headline(item)} -> {item['exitCode']}: {item['aggregatedOutput']}"
        case "fileChange":
            return " ".join([headline(item), *(change["diff"] for change in item["changes"])])
    return item.get("text") or headline(item)


def show(label, result, scores, note=""):
    totals = (
        sum(getattr(score, key) for score in scores) for key in ("requests", "tokens_in", "tokens_out", "seconds")
    )
    print(f"{ROW.format(label, result, *(f'{total:,.0f}' for total in totals))}  {note}".rstrip(), flush=True)


if __name__ == "__main__":
    sys.exit(main())
