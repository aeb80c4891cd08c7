"""Editing the user's `config.toml`, keeping its comments and layout."""

import codecs
import tomllib
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import tomlkit

from appserver.config.layers import ConfigError, ConfigSource, merged, read_table, split_key
from appserver.protocol.config import ConfigEdit
from appserver.protocol.errors import RpcError
from appserver.support.files import locked, replacing
from appserver.support.jsons import digest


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
        document = tomlkit.parse(before.decode("utf-8-sig").replace("\r\n", "\n"))
        try:
            for edit in edits:
                _apply(document, edit)
            text = tomlkit.dumps(document)
            table = tomllib.loads(text)
            source.load(user=table)
        except (ConfigError, ValueError, TypeError) as error:
            raise refusal("configValidationError", f"Invalid configuration: {error}") from None
        with replacing(path) as file:
            file.write(codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b"")
            file.write((text.replace("\n", "\r\n") if b"\r\n" in before else text).encode())
    return digest(table)


def _apply(table: MutableMapping[str, Any], edit: ConfigEdit) -> None:
    *parents, key = segments = split_key(edit.key_path)
    if not all(segments):
        raise ValueError(f"`{edit.key_path}` has an empty segment")
    for depth, parent in enumerate(parents):
        if parent not in table:
            nested = edit.value
            for segment in reversed(segments[depth + 1 :]):
                nested = {segment: nested}
            if edit.value is not None:
                _set(table, parent, nested, upsert=False)
            return
        table = table[parent]
        if not isinstance(table, MutableMapping):
            raise ValueError(f"`{parent}` in `{edit.key_path}` is not a table")
    _set(table, key, edit.value, edit.merge_strategy == "upsert")


def _set(table: MutableMapping[str, Any], key: str, value: object, upsert: bool) -> None:
    if value is None:
        table.pop(key, None)
    elif isinstance(value, dict) and isinstance(table.get(key), Mapping):
        # Key by key, even to replace, so that the comments on the keys that stay are kept.
        dropped = {} if upsert else dict.fromkeys(table[key])
        for inner, item in (dropped | value).items():
            _set(table[key], inner, item, upsert)
    else:
        table[key] = merged([value]) if isinstance(value, dict) else value
