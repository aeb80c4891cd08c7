"""Reading and writing configuration."""

import contextlib
import os
from collections.abc import Iterator, Sequence

import anyio.to_thread

from appserver.config.layers import Config, ConfigError, Layer, lookup, merged, split_key
from appserver.config.schema.values import KNOWN_KEYS
from appserver.config.secrets import shown
from appserver.methods.call import Call
from appserver.protocol.base import Empty, Params
from appserver.protocol.config import (
    BatchWriteParams,
    ConfigEdit,
    ConfigLayer,
    ConfigReadParams,
    ConfigReadResponse,
    ConfigWriteResponse,
    LayerMetadata,
    Overridden,
    RequirementsResponse,
    ValueWriteParams,
    WriteParams,
)
from appserver.protocol.errors import INTERNAL_ERROR, RpcError
from appserver.support.jsons import Json, digest


async def read(call: Call, params: ConfigReadParams) -> ConfigReadResponse:
    with _files_must_parse():
        config = call.config(params.cwd or "/")  # Without a cwd there is no project.
    table = merged(layer.table for layer in config.active_layers)
    values = config.values.model_dump() | {key: value for key, value in table.items() if key in KNOWN_KEYS}
    if workspace := config.values.sandbox_workspace_write:
        values["sandbox_workspace_write"] = workspace.model_dump()  # Clients expect all of its keys.
    if values["approval_policy"] == "on-failure":
        values["approval_policy"] = "on-request"
    described = [(layer, _describe(layer)) for layer in config.layers]
    layers: list[ConfigLayer] = [
        {**metadata, "config": shown(layer.table), "disabledReason": layer.disabled_reason}
        for layer, metadata in described
    ]
    return {
        "config": shown(values),
        "origins": {key: metadata for layer, metadata in described for key in _leaves(layer.table)},
        "layers": layers[::-1] if params.include_layers else None,
    }


async def write_value(call: Call, params: ValueWriteParams) -> ConfigWriteResponse:
    return await _write(call, params, [params])


async def write_batch(call: Call, params: BatchWriteParams) -> ConfigWriteResponse:
    response = await _write(call, params, params.edits)
    if params.reload_user_config:
        await reload(call, params)
    return response


async def reload(call: Call, params: Params) -> Empty:
    for thread in call.manager.loaded.values():
        try:
            thread.reload()
        except ConfigError as error:
            thread.warn(error.message)
    return {}


async def read_requirements(call: Call, params: Params) -> RequirementsResponse:
    """We enforce no managed requirements, so there are none to report."""
    return {"requirements": None}


async def _write(call: Call, params: WriteParams, edits: Sequence[ConfigEdit]) -> ConfigWriteResponse:
    from appserver.config.edits import edit_config, refusal

    source = call.manager.source
    if params.file_path and (
        "\0" in params.file_path or os.path.realpath(params.file_path) != os.path.realpath(source.user_file)
    ):
        raise refusal("configLayerReadonly", f"Only {source.user_file} can be written")
    with _files_must_parse():
        version = await anyio.to_thread.run_sync(edit_config, source, edits, params.expected_version)
        config = call.config("/")
    overridden = next(filter(None, (_overridden(config, edit) for edit in edits)), None)
    return {
        "status": "okOverridden" if overridden else "ok",
        "version": version,
        "filePath": str(source.user_file),
        "overriddenMetadata": overridden,
    }


def _overridden(config: Config, edit: ConfigEdit) -> Overridden | None:
    path = split_key(edit.key_path)
    layers = config.active_layers
    own = next(n for n, layer in enumerate(layers) if layer.kind == "user")
    written = lookup(merged(layer.table for layer in layers[: own + 1]), path)
    table = merged(layer.table for layer in layers)
    for layer in reversed(layers[own + 1 :]):
        if written != lookup(table, path) and lookup(layer.table, path) is not None:
            text = f"`{edit.key_path}` is overridden by {'a flag' if layer.kind == 'sessionFlags' else layer.path}"
            return {"message": text, "overridingLayer": _describe(layer), "effectiveValue": lookup(shown(table), path)}
    return None


def _describe(layer: Layer) -> LayerMetadata:
    places: Json = {"project": {"dotCodexFolder": str(layer.path.parent)}, "sessionFlags": {}}
    return {
        "name": {"type": layer.kind, **places.get(layer.kind, {"file": str(layer.path)})},
        "version": digest(layer.table),
    }


def _leaves(value: object, path: str = "") -> Iterator[str]:
    if not isinstance(value, dict | list):
        yield path[1:]
        return
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(member, f"{path}.{key}")


@contextlib.contextmanager
def _files_must_parse() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise RpcError(error.message, INTERNAL_ERROR) from None
