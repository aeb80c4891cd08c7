"""`appserver [PROMPT]` and `appserver resume`: a conversation at the terminal."""

import argparse
import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from appserver.cli import config_flags
from appserver.cli.startup import chosen_by_flags, start_serving, with_key_variable, with_local_provider
from appserver.support.text import legible

if TYPE_CHECKING:
    from appserver.config.layers import Config, ConfigSource

KEYS = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "openrouter": "OPENROUTER_API_KEY"}
# Each local server's program, and the folder that it keeps in the home folder.
LOCAL_SERVERS = {"ollama": ("ollama", ".ollama"), "lmstudio": ("lms", ".lmstudio"), "llamacpp": ("llama-server", "")}


def add_chat_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="PROMPT", help="the first prompt")
    _add_shared_flags(parser)


def chat_command(args: argparse.Namespace) -> int:
    source = _start(args)
    config = source.load(os.getcwd())
    if advice := _without_a_model(config):
        from appserver.cli.terminal.screen import Screen

        Screen(sys.stderr).line(advice)
        return 1
    return converse(args, source, prompt=legible(" ".join([*args.words, *args.literal_words])).strip())


def add_resume_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FLAGS] [THREAD | --last] [PROMPT]"
    parser.add_argument("words", nargs="*", metavar="THREAD", help="an id or name; with none, you pick one")
    parser.add_argument("--last", action="store_true", help="the newest thread of this folder")
    parser.add_argument("--all", action="store_true", help="look among the threads of every folder")
    _add_shared_flags(parser)


def resume_command(args: argparse.Namespace) -> int:
    source = _start(args)
    words, thread_id = [*args.words, *args.literal_words], None
    if words and not args.last:
        from appserver.cli.find_thread import thread_id_of

        thread_id = thread_id_of(source, words.pop(0))
    prompt = legible(" ".join(words)).strip()
    return converse(args, source, resume=True, thread_id=thread_id, last=args.last, any_folder=args.all, prompt=prompt)


def converse(args: argparse.Namespace, source: "ConfigSource", **opening: Any) -> int:
    """`opening` is the rest of an `Opening`."""
    import anyio

    from appserver.cli.terminal.conversation import Conversation, Opening
    from appserver.cli.terminal.queued_output import QueuedOutput
    from appserver.fronts.signals import die_if_terminated

    begin = Opening(chosen_by_flags(args, source), _history_file(source), **opening)
    output = QueuedOutput()

    async def talk() -> int | None:
        return await Conversation(source, begin, output).run()

    with output.installed():
        received = anyio.run(talk)
    die_if_terminated(received)
    return 130 if received else 0


def need_terminal(args: argparse.Namespace) -> None:
    if not (os.isatty(0) and os.isatty(1)) or os.environ.get("TERM", "dumb") == "dumb":
        args.misuse("a conversation needs a terminal; `appserver run` and `appserver exec` take one prompt without")


def _add_shared_flags(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(misuse=parser.error)
    parser.add_argument("-C", "--cd", metavar="DIR", help="start as if in this folder")
    config_flags.add_settings(parser)
    config_flags.add_config_choices(parser.add_argument_group("config"))


def _start(args: argparse.Namespace) -> "ConfigSource":
    need_terminal(args)
    source = start_serving(args)
    config_flags.check_features(args)
    if args.cd:
        os.chdir(args.cd)
    return with_local_provider(args, with_key_variable(replace(source, profile=args.profile)))


def _history_file(source: "ConfigSource") -> Path | None:
    from appserver.config.layers import lookup, merged

    table = merged(layer.table for layer in source.load("/").active_layers)
    return None if lookup(table, ("history", "persistence")) == "none" else source.home / "appserver" / "history"


def _without_a_model(config: "Config") -> str | None:
    """What to tell someone whose provider cannot be used yet. It looks at variables and files, and at no address."""
    from appserver.threads.setup import open_provider

    provider = config.values.model_provider
    if not (problem := open_provider(config, provider).credential_problem()):
        return None
    found = list(_found(provider))
    lines = [f"No model is set up yet. {problem}", ""]
    for what, choice in found:
        lines += [f"Found {what}:", f"    appserver {choice}", ""]
    if not found:
        lines += [f"Found no key ({', '.join(KEYS.values())}),", "and no sign of Ollama, LM Studio or llama.cpp.", ""]
    return "\n".join(
        [
            *lines,
            f"To choose for good, write this in {config.home / 'appserver' / 'config.toml'}:",
            '    model_provider = "ollama"  # or anthropic, openrouter, lmstudio, llamacpp',
            '    model = "qwen3-coder"',
            "",
            "To look around with no model at all:",
            "    appserver demo --chat",
        ]
    )


def _found(unusable: str) -> Iterator[tuple[str, str]]:
    """Each sign of a provider, and the flags that choose it."""
    for provider, variable in KEYS.items():
        if provider != unusable and os.environ.get(variable, "").strip():
            yield f"a key in {variable}", f"-c model_provider={provider}"
    for provider, (program, folder) in LOCAL_SERVERS.items():
        own = Path.home() / folder
        if sign := (folder and os.path.isdir(own) and f"~/{folder}") or shutil.which(program):
            library = own / "models" / "manifests" / "registry.ollama.ai" / "library"
            models = sorted(f"{tag.parent.name}:{tag.name}" for tag in library.glob("*/*")) if folder else []
            listed = f", with {', '.join(models[:8])}" if models else ""
            yield f"{sign}{listed}", f"-c model_provider={provider} -m {models[0] if models else 'MODEL'}"
