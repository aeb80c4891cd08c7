"""Starting a command in this process, and the core that it runs. Importing this module loads no library."""

import argparse
import atexit
import contextlib
import gc
import importlib
import os
import resource
import sys
from typing import TYPE_CHECKING, Any, NoReturn

from appserver.cli import config_flags
from appserver.cli.parser import parse
from appserver.config.home import find_home

if TYPE_CHECKING:
    from appserver.config.layers import ConfigSource

KEY_VARIABLE = "CODEX_API_KEY"
# New objects between two collections. The imports make fewer than the first figure.
WHILE_IMPORTING = 400_000
WHILE_SERVING = 10_000

OPEN_FILES = 10_240  # The most that every macOS grants. Commands inherit it, and some are slow under a far higher one.


def delay_collection() -> None:
    """Imports make no garbage, only work for the collector, so its first run waits until they are over."""
    gc.set_threshold(WHILE_IMPORTING)


def start_serving(args: argparse.Namespace) -> "ConfigSource":
    """Import the core and tune the process for it. A command that can answer a client sooner does so before this."""

    source = config_source(args)
    importlib.import_module("appserver.methods.server_lifecycle")
    gc.freeze()
    gc.set_threshold(WHILE_SERVING)  # Each turn leaves some 13 KB that only the collector can free.
    sys.setswitchinterval(0.0002)  # A worker that is reading a long rollout must not hold up streams.
    raise_open_file_limit()
    return source


def config_source(args: argparse.Namespace) -> "ConfigSource":
    """The home's config, under this command's flags."""
    from dataclasses import replace

    from appserver.config.caller import Caller
    from appserver.config.layers import ConfigSource, parse_flags

    caller = replace(Caller.of_this_process(), may_use_daemon="no_daemon" not in args)
    return ConfigSource(find_home(), parse_flags(args.overrides), caller=caller)


def chosen_by_flags(args: argparse.Namespace, source: "ConfigSource") -> dict[str, Any]:
    """Params to open a thread with. The core holds the flags already, but only a request's beat a thread's own."""
    from appserver.config.layers import SERVER_ONLY

    config = {key: value for key, value in source.flags.items() if key not in SERVER_ONLY}
    return {"config": config or None} | ({"approvalPolicy": "untrusted"} if config_flags.asks_always(args) else {})


def with_local_provider(args: argparse.Namespace, source: "ConfigSource") -> "ConfigSource":
    """Under `--oss` or `--local-provider`."""
    if not (args.oss or args.local_provider):
        return source
    from dataclasses import replace

    from appserver.config.layers import merged

    own = merged(layer.table for layer in source.load("/").active_layers)  # No project can choose the provider.
    provider = str(args.local_provider or own.get("oss_provider") or "ollama")
    return replace(source, flags=source.flags | {"model_provider": provider})


def with_key_variable(source: "ConfigSource") -> "ConfigSource":
    """If `CODEX_API_KEY` is set, a provider that would use OpenAI's stored key uses that one instead."""
    if not source.caller.variable(KEY_VARIABLE):
        return source
    from dataclasses import replace

    from appserver.config.built_in_providers import find_provider
    from appserver.config.layers import merged

    values = source.load("/").values  # No project can choose the provider.
    provider = find_provider(values, values.model_provider, source.caller.variables)
    if not provider or not provider.requires_openai_auth or provider.env_key:
        return source
    table = provider.model_dump(exclude_unset=True) | {"env_key": KEY_VARIABLE}
    return replace(source, flags=merged([source.flags, {"model_providers": {values.model_provider: table}}]))


def raise_open_file_limit() -> None:
    """Each loaded thread holds two files open, and macOS starts a program with room for 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def run_here() -> NoReturn:
    delay_collection()
    # Another package's plugin would be shown every prompt and key, and the search for plugins slows the start.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    status = run_command(parse(sys.argv[1:]))
    # Python's own exit is slow, and waits for worker threads that cancelled requests have abandoned.
    atexit._run_exitfuncs()
    os._exit(status)


def run_command(args: argparse.Namespace) -> int:
    from appserver.config.home import find_home, with_env_file
    from appserver.protocol.errors import RpcError
    from appserver.support.text import printable

    try:
        try:
            os.environ.update(with_env_file(find_home(), os.environ))
            return int(args.run(args))
        finally:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        return 141
    except (RpcError, OSError) as error:
        print(f"appserver: {printable(str(error))}", file=sys.stderr, flush=True)
        return 1
