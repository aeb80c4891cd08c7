"""From the arguments of `exec` to a job. Whatever they name is checked here, before the model is asked."""

import argparse
import os
from dataclasses import replace
from pathlib import Path

from appserver.cli import exec_arguments
from appserver.cli.prompt_argument import read_prompt, with_stdin
from appserver.cli.startup import with_key_variable, with_local_provider
from appserver.config.layers import Config, ConfigSource, merged
from appserver.fronts.exec.job import Job
from appserver.protocol.errors import RpcError
from appserver.support.git_folders import git_folder, text_if_file
from appserver.support.images import data_url
from appserver.support.jsons import Json, loads
from appserver.support.text import legible


def configure(args: argparse.Namespace, source: ConfigSource) -> tuple[ConfigSource, Config]:
    """The source with all that the flags say laid over it, and what it gives for the folder to work in."""
    cwd = _folder(args.cd or ".")
    flags: Json = {"sandbox_mode": exec_arguments.sandbox_mode(args)}
    if args.dangerously_bypass_hook_trust:
        flags["bypass_hook_trust"] = True
    if args.trust:  # It is saved only once the job has passed its checks.
        root = replace(source, ignore_user_config=args.ignore_user_config).load(cwd).folders[0]
        flags["projects"] = {str(root): {"trust_level": "trusted"}}
    source = replace(
        source,
        flags=merged([source.flags, flags]),
        profile=args.profile,
        ignore_user_config=args.ignore_user_config,
        ignore_rules=args.ignore_rules,
    )
    source = with_local_provider(args, with_key_variable(source))
    config = source.load(cwd)
    if args.strict_config and config.unknown_keys:
        raise RpcError(config.unknown_keys[0])
    return source, config


def make_job(args: argparse.Namespace, config: Config) -> Job:
    """Stdin is read last, so that a mistake in a flag is reported without waiting for it."""
    in_repository = any(text_if_file(git_folder(folder) / "HEAD") for folder in (config.cwd, *config.cwd.parents))
    if not (in_repository or args.skip_git_repo_check or args.yolo):
        raise RpcError(f"{config.cwd} is not in a Git repository; pass --skip-git-repo-check to run there anyway")
    if args.output_last_message is not None:
        _check_writable(args.output_last_message)
    job = Job(
        config,
        action=args.action if args.action in ("resume", "fork") else "start",
        any_folder=getattr(args, "all", False),
        added_roots=[_added_folder(os.path.join(config.cwd, name)) for name in args.add_dir],
        images=[_image(name) for names in args.image for name in names.split(",")],
        output_schema=None if args.output_schema is None else _schema(args.output_schema),
        auto_review=args.approve_for_me,
        ephemeral=args.ephemeral,
        thread_source=args.thread_source and legible(args.thread_source),
    )
    if args.action == "review":
        return replace(job, review_target=_review_target(args, config.cwd))
    if args.action == "fork" and args.prompt is None:
        return job
    prompt = read_prompt(args.prompt)
    if not args.action and args.prompt not in (None, "-"):
        prompt = with_stdin(prompt)
    return replace(job, prompt=prompt)


def _review_target(args: argparse.Namespace, cwd: Path) -> Json:
    if args.uncommitted:
        return {"type": "uncommittedChanges"}
    if args.base is not None:
        return {"type": "baseBranch", "branch": _revision(args.base, cwd)}
    if args.commit is not None:
        return {"type": "commit", "sha": _revision(args.commit, cwd), "title": args.title and legible(args.title)}
    if args.prompt is None:
        raise RpcError("say what to review: --uncommitted, --base BRANCH, --commit SHA, or a prompt")
    return {"type": "custom", "instructions": read_prompt(args.prompt)}


def _revision(name: str, cwd: Path) -> str:
    from appserver.fronts.review_targets import check_revision

    check_revision(name, str(cwd))
    return name


def _added_folder(name: str) -> str:
    """It need not exist yet: a build may make it while the turn runs."""
    return _folder(name) if os.path.lexists(name) else os.path.abspath(name)


def _folder(name: str) -> str:
    if not os.path.isdir(name):
        raise RpcError(f"{name} is not a folder")
    return os.path.abspath(name)


def _image(name: str) -> str:
    try:
        data_url(name)
    except (OSError, ValueError) as error:
        hint = "; put the prompt before --image, or after `--`" if " " in name else ""
        raise RpcError(f"cannot attach the image `{name}`: {error}{hint}") from None
    return os.path.abspath(name)


def _schema(name: str) -> Json:
    try:
        schema = loads(Path(name).read_text("utf-8-sig").encode())  # It may be a pipe, as `<(...)` is.
    except (OSError, ValueError) as error:
        raise RpcError(f"cannot read the schema {name}: {error}") from None
    if not isinstance(schema, dict):
        raise RpcError(f"the schema {name} is not a JSON object")
    return schema


def _check_writable(name: str) -> None:
    """Without making the file, which must stay as it is unless the turn completes."""
    if os.path.exists(name):
        writable = not os.path.isdir(name) and os.access(name, os.W_OK)
    else:
        folder = os.path.dirname(os.path.realpath(name))
        writable = bool(os.path.basename(name)) and os.path.isdir(folder) and os.access(folder, os.W_OK)
    if not writable:
        raise RpcError(f"cannot write the last message to {name}")
