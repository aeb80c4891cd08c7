"""The command line of `exec` and `review`. Flags may stand anywhere among the words, as they do in scripts."""

import argparse
from typing import NoReturn

from appserver import VERSION_LINE
from appserver.cli import config_flags

USAGE = """\
%(prog)s [FLAGS] [PROMPT]
       %(prog)s [FLAGS] resume (THREAD | --last [--all]) [PROMPT]
       %(prog)s [FLAGS] fork THREAD [PROMPT]
       %(prog)s [FLAGS] review (--uncommitted | --base BRANCH | --commit SHA | PROMPT)"""
ACTIONS = ("resume", "fork", "review")
NOT_OFFERED = ("worktree", "cyber_access_program", "cloud", "env", "remote", "remote_auth_token_env")
# The flags that one action alone takes.
OWNERS = {"last": "resume", "all": "resume", **dict.fromkeys(("uncommitted", "base", "commit", "title"), "review")}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.allow_abbrev = False
    parser.set_defaults(misuse=parser.error, print_help=parser.print_help)
    parser.add_argument("-V", "--version", action="version", version=VERSION_LINE)
    parser.add_argument("words", nargs="*", metavar="PROMPT", help="what to ask; with `-` or none, stdin is read")
    config_flags.add_settings(parser)

    add = parser.add_argument_group("input and output").add_argument
    add("--json", "--experimental-json", action="store_true", help="print events on stdout, one JSON object a line")
    add("-o", "--output-last-message", metavar="FILE", help="write the last message to this file too")
    add("--output-schema", metavar="FILE", help="a JSON Schema for the last message")
    add("-i", "--image", nargs="+", action="extend", default=[], metavar="FILE", help="attach images to the prompt")
    add("--color", choices=["always", "never", "auto"], default="auto", help="colour on stderr")
    add("--ephemeral", action="store_true", help="store nothing")
    add("--thread-source", metavar="SOURCE", help="a label to store with a new thread")

    add = parser.add_argument_group("where it works").add_argument
    add("-C", "--cd", metavar="DIR", help="work in this folder")
    add("--add-dir", action="append", default=[], metavar="DIR", help="one more folder that may be written")
    add("--skip-git-repo-check", action="store_true", help="run even outside a Git repository")
    add("--trust", action="store_true", help="save the project as trusted, and then run")
    add("--approve-for-me", action="store_true", help="write in the workspace, and let a model judge the rest")
    add("--dangerously-bypass-approvals-and-sandbox", "--yolo", dest="yolo", action="store_true", help="no sandbox")
    add("--full-auto", action="store_true", help=argparse.SUPPRESS)  # An older spelling of `-s workspace-write`.
    for flag in NOT_OFFERED:
        takes = "store_true" if flag in ("worktree", "cloud") else "store"
        add(f"--{flag.replace('_', '-')}", action=takes, help=argparse.SUPPRESS)

    config_flags.add_config_choices(config := parser.add_argument_group("config"))
    add = config.add_argument
    add("--ignore-user-config", action="store_true", help="skip the home's config.toml")
    add("--ignore-rules", action="store_true", help="skip the user's and the project's rule files")
    add("--strict-config", action="store_true", help="refuse to run if the config has an unknown key")
    add("--dangerously-bypass-hook-trust", action="store_true", help="run hooks that are not trusted")

    review = parser.add_argument_group("what to review")
    add = review.add_mutually_exclusive_group().add_argument
    add("--uncommitted", action="store_true", help="staged, unstaged and untracked changes")
    add("--base", metavar="BRANCH", help="what would be merged into this branch")
    add("--commit", metavar="SHA", help="one commit")
    review.add_argument("--title", help="that commit's title")


def add_resume_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what to resume").add_argument
    add("--last", action="store_true", help="the newest thread of this folder")
    add("--all", action="store_true", help="with --last, of any folder")


def settle(args: argparse.Namespace, action: str | None = None) -> None:
    """Sort the words into `args.action`, `args.thread` and `args.prompt`. Exits with 2 if arguments conflict."""
    words = list(args.words)
    if not action and words[:1] == ["help"] and set(words[1:]) <= set(ACTIONS):
        args.print_help()
        raise SystemExit(0)
    if not action and words and words[0] in ACTIONS:
        action = words.pop(0)
    words += args.literal_words
    args.action = action
    args.thread = None
    for flag, owner in OWNERS.items():
        if getattr(args, flag, None) and action != owner:
            _misuse(args, f"--{flag} goes with `{owner}`")
    if action == "fork" or (action == "resume" and not args.last):
        if not words:
            _misuse(args, f"`{action}` needs a thread's id or name" + (", or --last" if action == "resume" else ""))
        args.thread = words.pop(0)
    if len(words) > 1:
        _misuse(args, f"unexpected argument `{words[1]}`; a prompt of several words needs quotes")
    args.prompt = words[0] if words else None
    _check_flags(args)


def sandbox_mode(args: argparse.Namespace) -> str | None:
    """The mode that a flag other than `-s` implies."""
    if args.yolo:
        return "danger-full-access"
    if args.approve_for_me or (args.full_auto and "sandbox_mode" not in args):
        return "workspace-write"
    return None


def _check_flags(args: argparse.Namespace) -> None:
    for flag in NOT_OFFERED:
        if getattr(args, flag) not in (None, False):
            _misuse(args, f"--{flag.replace('_', '-')} is not offered")
    if args.yolo and (args.approve_for_me or args.full_auto):
        _misuse(args, "--yolo cannot be combined with --approve-for-me or --full-auto")
    implied = sandbox_mode(args)
    if implied and getattr(args, "sandbox_mode", implied) != implied:
        _misuse(args, f"--sandbox {args.sandbox_mode} contradicts {'--yolo' if args.yolo else '--approve-for-me'}")
    if args.title is not None and args.commit is None:
        _misuse(args, "--title goes with --commit")
    if args.action == "review":
        if args.prompt is not None and (args.uncommitted or args.base is not None or args.commit is not None):
            _misuse(args, "a review takes a prompt, or one of --uncommitted, --base and --commit, but not both")
        if args.image or args.output_schema:
            _misuse(args, "a review takes no --image or --output-schema")
    if args.action == "fork" and args.prompt is None and (args.image or args.output_schema or args.output_last_message):
        _misuse(args, "a fork with no prompt runs no turn, so it takes no --image, --output-schema or -o")


def _misuse(args: argparse.Namespace, message: str) -> NoReturn:
    from appserver.support.text import printable

    raise SystemExit(args.misuse(printable(message)))
