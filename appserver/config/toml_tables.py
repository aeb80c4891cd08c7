"""Config tables: reading, merging and checking them, and saying where in its file a key stands."""

import contextlib
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import ValidationError

from appserver.config.schema.keys_and_defaults import ConfigValues
from appserver.config.schema.table import lookup
from appserver.config.schema.unknown_keys import HARMLESS, REFUSED
from appserver.config.text_files import read_utf8
from appserver.protocol.base import error_path, explain
from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json
from appserver.support.private_files import read_text
from appserver.support.text import legible

MAX_SEGMENTS = 64


class ConfigError(RpcError):
    """A config that cannot be used. Its cause names the file."""

    def __init__(self, cause: str) -> None:
        cause = legible(cause)
        super().__init__(f"failed to load configuration: {cause}")
        self.cause = cause


class Layer(NamedTuple):
    """One config file, or the overrides."""

    kind: Literal["system", "user", "project", "sessionFlags"]
    path: Path
    table: Json
    disabled_reason: str | None = None


def parse_flags(flags: Iterable[str]) -> Json:
    """`-c KEY=VALUE` flags as one table. A value is TOML if it parses, and otherwise a string."""
    pairs = []
    for flag in flags:
        key, equals, text = flag.partition("=")
        if not equals or not key.strip():
            raise ConfigError("an override must have the form KEY=VALUE")
        if legible(flag) != flag:
            raise ConfigError(f"the override of `{key.strip()}` is not UTF-8")
        try:
            pairs.append((key.strip(), tomllib.loads(f"value = {text}")["value"]))
        except (ValueError, RecursionError):
            pairs.append((key.strip(), text.strip()))
    return expand(pairs)


def split_key(key: str) -> list[str]:
    """The segments of a dotted key. A quoted segment may hold dots."""
    segments = re.findall(r'(?:^|\.)(?:"((?:[^"\\]|\\.)*)"(?=\.|$)|([^.]*))', key)
    return [re.sub(r"\\(.)", r"\1", quoted) or bare for quoted, bare in segments]


def expand(pairs: Iterable[tuple[str, object]]) -> Json:
    tables = []
    for key, value in pairs:
        if len(segments := split_key(key)) > MAX_SEGMENTS:
            raise ConfigError(f"an override's key may have at most {MAX_SEGMENTS} parts")
        for segment in reversed(segments):
            value = {segment: value}
        assert isinstance(value, dict)
        tables.append(value)
    return merged(tables)


def merged(tables: Iterable[Json]) -> Json:
    """Later tables win, key by key. Null, which only JSON can say, sets nothing.

    A table that says `inherit = false` replaces the earlier ones of its name.
    """
    result: Json = {}
    for table in tables:
        for key, value in table.items():
            if isinstance(value, dict):
                inherits = isinstance(result.get(key), dict) and value.get("inherit") is not False
                result[key] = merged([result[key], value] if inherits else [value])
            elif value is not None:
                result[key] = value
    return result


def read_table(path: Path) -> Json:
    try:
        return tomllib.loads(read_utf8(path))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}") from None


def validate(layers: list[Layer]) -> ConfigValues:
    table = merged(layer.table for layer in layers)
    for key, remedy in REFUSED.items():
        value = lookup(table, keys := key.split("."))
        if (value.get("enabled") if isinstance(value, dict) else value) and value != HARMLESS.get(key):
            raise ConfigError(f"{culprit(layers, keys)}: `{key}` cannot be enforced: {remedy}")
    try:
        return ConfigValues.model_validate(table)
    except ValidationError as error:
        keys = [step for step in error_path(error, table) if isinstance(step, str)]
        raise ConfigError(f"{culprit(layers, keys)}: {explain(error, table)}") from None


def culprit(layers: list[Layer], keys: list[str]) -> str:
    return place(next((one for one in reversed(layers) if lookup(one.table, keys) is not None), layers[-1]), keys)


def place(layer: Layer, keys: list[str]) -> str:
    """File and line of a key. tomllib keeps no positions, so this is the last mention before which it is unset."""
    if layer.kind == "sessionFlags":
        return "in an override"
    if lookup(layer.table, keys) is None or not keys or not layer.path.exists():
        return str(layer.path)
    lines = read_text(layer.path).split("\n")
    mentions = [index for index, line in enumerate(lines) if keys[-1] in line and not line.lstrip().startswith("#")]
    for index in reversed(mentions):
        with contextlib.suppress(tomllib.TOMLDecodeError):
            if lookup(tomllib.loads("\n".join(lines[:index])), keys) is None:
                return f"{layer.path}:{index + 1}"
    return str(layer.path)
