"""Editing the user's `config.toml`, keeping its comments and layout."""

import codecs
import contextlib
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from appserver.config.layers import Config, ConfigSource
from appserver.config.schema.table import lookup
from appserver.config.shared_home import decides
from appserver.config.toml_tables import ConfigError, merged, read_table, split_key
from appserver.protocol.config import ConfigEdit
from appserver.protocol.errors import RpcError
from appserver.support.jsons import Json, digest
from appserver.support.private_files import locked, read_text, replacing

Style = Callable[[object], object]


def refusal(code: str, message: str) -> RpcError:
    return RpcError(message, data={"config_write_error_code": code})


def edit_config(
    source: ConfigSource, edits: Sequence[ConfigEdit], expected_version: str | None = None, file: Path | None = None
) -> tuple[Path, str]:
    """Apply all of the edits or none. Returns the file that was written, and its new version.

    Unless a file is named, a choice of model goes to the file that decides it. If both are written, the shared one is
    reported.
    """
    with locked(source.home / "appserver" / "config.lock"):
        tables = {path: read_table(path) for path in (source.user_file, source.own_file)}
        targets = [file or deciding_file(source, tables[source.own_file], edit) for edit in edits]
        written = [path for path in tables if path in targets] or [file or source.user_file]
        if expected_version not in (None, *(digest(tables[path]) for path in (file or source.user_file, *written))):
            raise refusal("configVersionConflict", f"{written[0]} has changed since it was read; read it again")
        texts = {path: read_text(path) if path.exists() else "" for path in written}
        with _refused_if_invalid():
            for path, edit in zip(targets, edits, strict=True):
                texts[path] = _edited(texts[path], edit)
        drafts = _save(source, texts)
    return written[0], digest(drafts[written[0]])


def save_trust(source: ConfigSource, project: Path, level: str) -> Path:
    """Returns the file that was written."""
    value = {str(project): {"trust_level": level}}
    # An entry in our own file would hide one in the shared file.
    in_own = lookup(read_table(source.own_file), ("projects", str(project))) is not None
    edit = ConfigEdit.parse({"keyPath": "projects", "value": value, "mergeStrategy": "upsert"})
    return edit_config(source, [edit], file=source.own_file if in_own else source.user_file)[0]


def switch_skill(source: ConfigSource, selector: dict[str, str], enabled: bool) -> None:
    """Replace the `[[skills.config]]` entries for this `name` or `path`. It goes last, as the last entry decides."""
    with locked(source.home / "appserver" / "config.lock"):
        # A list in our own file hides the shared file's.
        in_own = lookup(read_table(source.own_file), ("skills", "config")) is not None
        path = source.own_file if in_own else source.user_file
        listed = lookup(read_table(path), ("skills", "config"))
        entries = [entry for entry in listed if not _names(entry, selector)] if isinstance(listed, list) else []
        # On is the default, so it needs an entry only if another one may switch the same skill off.
        if not enabled or any(lookup(entry, ["enabled"]) is False and not selector.keys() & entry for entry in entries):
            entries.append({**selector, "enabled": enabled})
        if entries == (listed or []):
            return
        edit = ConfigEdit.parse({"keyPath": "skills.config", "value": entries or None, "mergeStrategy": "replace"})
        with _refused_if_invalid():
            text = _edited(read_text(path) if path.exists() else "", edit)
        _save(source, {path: text})


def _names(entry: object, selector: dict[str, str]) -> bool:
    if "name" in selector:
        return lookup(entry, ["name"]) == selector["name"]
    written = lookup(entry, ["path"])
    if not isinstance(written, str) or "\0" in written:
        return False
    spellings = [
        os.path.realpath(path).removesuffix("/SKILL.md") for path in (os.path.expanduser(written), selector["path"])
    ]
    return spellings[0] == spellings[1]


def deciding_file(source: ConfigSource, own_table: Json, edit: ConfigEdit) -> Path:
    return source.own_file if decides(own_table, edit.key_path) else source.user_file


def _save(source: ConfigSource, texts: dict[Path, str]) -> dict[Path, Json]:
    """Check the new texts together, and write them in the encoding and line endings that their files had."""
    with _refused_if_invalid():
        drafts = {path: tomllib.loads(text) for path, text in texts.items()}
        config = source.load("/", drafts=drafts)
        for path, table in drafts.items():
            _check_servers(config, read_table(path), table)
    with contextlib.ExitStack() as files:
        for path, text in texts.items():
            before = path.read_bytes() if path.exists() else b""
            file = files.enter_context(replacing(path))
            file.write(codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b"")
            file.write((text.replace("\n", "\r\n") if b"\r\n" in before else text).encode())
            file.flush()  # A full disk must show before either file is replaced.
    return drafts


@contextlib.contextmanager
def _refused_if_invalid() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise refusal("configValidationError", f"Invalid configuration: {error.cause}") from None
    except ValueError as error:
        raise refusal("configValidationError", f"Invalid configuration: {error}") from None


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
            dumped = tomlkit.dumps(document)
            for result in (_with_table_comments(text, dumped), dumped):
                if digest(_pruned(tomllib.loads(result))) == digest(_pruned(wanted)):
                    return result
    raise ValueError(f"this value of `{edit.key_path}` cannot be written into the file; edit it by hand")


def _with_table_comments(before: str, after: str) -> str:
    """tomlkit takes the comment above a header to end the table before, so an edit there would drop or strand it."""
    before, after = f"\n{before}\n", f"\n{after}\n"
    for comment, header in re.findall(r"(?m)^((?:[ \t]*#.*\n)+)([ \t]*\[.*\n)", before):
        if after.count(f"\n{header}") == 1 and comment + header not in after:
            if before.count(f"\n{comment}") == 1:
                after = after.replace(f"\n{comment}", "\n", 1)
            after = after.replace(f"\n{header}", f"\n{comment}{header}")
    return after[1:-1]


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
