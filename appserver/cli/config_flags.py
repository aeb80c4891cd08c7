"""The flags that override config.toml. They may stand before a subcommand or after it."""

import argparse
import re

# argparse replaces a list that an outer parser filled, so each depth of subcommand has a list of its own.
DEPTHS = ("before", "after", "innermost")
SETTINGS = ("model", "sandbox_mode", "approval_policy", "web_search")  # Config keys that have a flag of their own.


class FeatureSwitch(str):
    """An override that `--enable` or `--disable` stands for."""

    @classmethod
    def on(cls, feature: str) -> "FeatureSwitch":
        return cls(f"features.{feature}=true")

    @classmethod
    def off(cls, feature: str) -> "FeatureSwitch":
        return cls(f"features.{feature}=false")


def add_overrides(parser: argparse.ArgumentParser, depth: str) -> None:
    for names, metavar, read, summary in (
        (["-c", "--config"], "KEY=VALUE", str, "override a key of config.toml"),
        (["--enable"], "FEATURE", FeatureSwitch.on, "turn a feature on"),
        (["--disable"], "FEATURE", FeatureSwitch.off, "turn a feature off"),
    ):
        parser.add_argument(*names, dest=depth, action="append", default=[], type=read, metavar=metavar, help=summary)
    parser.add_argument(
        "--no-daemon", action="store_true", default=argparse.SUPPRESS, help="do not use a running daemon"
    )


def add_settings(parser: argparse.ArgumentParser) -> None:
    """They have no defaults, which would replace what was given before the subcommand."""
    group = parser.add_argument_group("settings", argument_default=argparse.SUPPRESS)
    group.add_argument("-m", "--model", help="the model to use")
    group.add_argument(
        "-s",
        "--sandbox",
        dest="sandbox_mode",
        choices=["read-only", "workspace-write", "danger-full-access"],
        help="what commands may change",
    )
    group.add_argument(
        "-a",
        "--ask-for-approval",
        dest="approval_policy",
        choices=["untrusted", "on-request", "on-failure", "never"],
        help="when to ask before acting",
    )
    group.add_argument(
        "--search", dest="web_search", action="store_const", const="live", help="let the model search the web"
    )


def add_config_choices(group: "argparse._ArgumentGroup") -> None:
    add = group.add_argument
    add("-p", "--profile", metavar="NAME", help="lay NAME.config.toml of the home over config.toml")
    add("--oss", action="store_true", help="use a local model server")
    add("--local-provider", choices=["ollama", "lmstudio", "llamacpp"], help="which one (default: ollama)")


def overrides(args: argparse.Namespace) -> list[str]:
    """Weakest first, so that `-m` beats `-c model=...` wherever each stands."""
    given = [override for depth in DEPTHS for override in getattr(args, depth, ())]
    if "sandbox_mode" in args:  # In one layer of the config, a named profile would beat the mode.
        given = [override for override in given if override.partition("=")[0].strip() != "default_permissions"]
    keys = [
        key for key in SETTINGS if getattr(args, key, None) and not (key == "approval_policy" and asks_always(args))
    ]
    return given + [f"{key}={_toml_string(getattr(args, key))}" for key in keys]


def asks_always(args: argparse.Namespace) -> bool:
    """A config cannot say `untrusted`, so a command that takes it passes it as a param of the thread."""
    return getattr(args, "approval_policy", None) == "untrusted"


def check_features(args: argparse.Namespace) -> None:
    """Raises RpcError if a feature's name is unknown. After a slip in `--disable`, the turn would run with it on."""
    if not (switches := [override for override in args.overrides if isinstance(override, FeatureSwitch)]):
        return
    from appserver.config.schema.unknown_keys import known_keys, nearest
    from appserver.protocol.errors import RpcError

    known = known_keys()["features"]
    for switch in switches:
        feature = switch.removeprefix("features.").rpartition("=")[0]
        if feature.partition(".")[0] not in known:
            raise RpcError(f"unknown feature `{feature}`{nearest(feature, known)}")


def _toml_string(text: str) -> str:
    """Quoted, so that a model named `4` is not read as a number."""
    escaped = re.sub(r'["\\\x00-\x1f\x7f]', lambda found: f"\\u{ord(found[0]):04x}", text)
    return f'"{escaped}"'
