"""Editing the user's `config.toml`, keeping its comments and layout."""

import codecs
import contextlib
import tomllib
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from appserver.config.layers import Config, ConfigError, ConfigSource, lookup, merged, read_table, split_key
from appserver.protocol.config import ConfigEdit
from appserver.protocol.errors import RpcError
from appserver.support.files import locked, read_text, replacing
from appserver.support.jsons import Json, digest

Style = Callable[[object], object]


def refusal(code: str, message: str) -> RpcError:
    return RpcError(message, data={"config_write_error_code": code})


def edit_config(source: ConfigSource, edits: Sequence[ConfigEdit], expected_version: str | None = None) -> str:
    """Apply all of the edits or none, and return the file's new version."""
    path = source.user_file
    with locked(source.home / "appserver" / "config.lock"):
        version = digest(read_table(path))
        if expected_version not in (None, version):
            raise refusal("configVersionConflict", f"{path} has changed since it was read; read it again")
        before = path.read_bytes() if path.exists() else b""
        text = read_text(path) if before else ""
        try:
            for edit in edits:
                text = _edited(text, edit)
            table = tomllib.loads(text)
            _check_servers(source.load(user=table), read_table(path), table)
        except ConfigError as error:
            raise refusal("configValidationError", f"Invalid configuration: {error.cause}") from None
        except ValueError as error:
            raise refusal("configValidationError", f"Invalid configuration: {error}") from None
        with replacing(path) as file:
            file.write(codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b"")
            file.write((text.replace("\n", "\r\n") if b"\r\n" in before else text).encode())
    return digest(table)


def _check_servers(config: Config, before: Json, after: Json) -> None:
    """We would only fail to start such a server, but the reference would refuse the whole file."""
    for name, server in config.values.mcp_servers.items():
        changed = lookup(after, ("mcp_servers", name)) != lookup(before, ("mcp_servers", name))
        if changed and not (server.command or server.url):
            raise ValueError(f"`mcp_servers.{name}` needs `command` or `url`")


def _edited(text: str, edit: ConfigEdit) -> str:
    """The result is checked: a table that tomlkit puts among dotted keys swallows the keys that follow it."""
    _apply(wanted := tomllib.loads(text), edit, _as_it_is)
    for style in (_as_it_is, _inline):
        with contextlib.suppress(TOMLKitError, ValueError):
            _apply(document := tomlkit.parse(text), edit, style)
            if digest(_pruned(tomllib.loads(result := tomlkit.dumps(document)))) == digest(_pruned(wanted)):
                return result
    raise ValueError(f"this value of `{edit.key_path}` cannot be written into the file; edit it by hand")


def _as_it_is(value: object) -> object:
    return value


def _inline(value: object) -> object:
    (holder := tomlkit.array()).append(value)
    return holder[0]


def _pruned(table: Json) -> Json:
    """Without empty tables: one that only its keys spelt out goes with the last of them."""
    members = {key: _pruned(value) if isinstance(value, dict) else value for key, value in table.items()}
    return {key: value for key, value in members.items() if value != {}}


def _apply(table: MutableMapping[str, Any], edit: ConfigEdit, style: Style) -> None:
    *parents, key = segments = split_key(edit.key_path)
    if not all(segments):
        raise ValueError(f"`{edit.key_path}` has an empty segment")
    for depth, parent in enumerate(parents):
        if parent not in table:
            nested = edit.value
            for segment in reversed(segments[depth + 1 :]):
                nested = {segment: nested}
            if edit.value is not None:
                _set(table, parent, nested, False, style)
            return
        table = table[parent]
        if not isinstance(table, MutableMapping):
            raise ValueError(f"`{parent}` in `{edit.key_path}` is not a table")
    _set(table, key, edit.value, edit.merge_strategy == "upsert", style)


def _set(table: MutableMapping[str, Any], key: str, value: object, upsert: bool, style: Style) -> None:
    if value is None:
        table.pop(key, None)
    elif isinstance(value, dict) and isinstance(table.get(key), Mapping):
        # Key by key, even to replace, so that the comments on the keys that stay are kept.
        dropped = {} if upsert else dict.fromkeys(table[key])
        for inner, item in (dropped | value).items():
            _set(table[key], inner, item, upsert, style)
    else:
        table[key] = style(merged([value]) if isinstance(value, dict) else value)
