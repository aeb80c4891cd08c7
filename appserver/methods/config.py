"""Reading and writing configuration."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import anyio.to_thread

from appserver.config.layers import Config, ConfigError, Layer, lookup, merged, split_key
from appserver.config.schema.unknown_keys import known_keys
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
from appserver.support.text import camel, legible

REPORTED_REQUIREMENTS = (
    "allow_login_shell", "allow_managed_hooks_only", "allowed_approvals_reviewers", "allowed_login_methods",
    "allow_local", "allowed_model_providers",
    "allowed_permission_profiles", "allowed_web_search_modes", "default_permissions", "model_provider",
)  # fmt: skip


async def read(call: Call, params: ConfigReadParams) -> ConfigReadResponse:
    with _files_must_parse():
        config = call.config(params.cwd or "/")  # Without a cwd there is no project.
    table = merged(layer.table for layer in config.active_layers)
    values = config.values.model_dump() | {key: value for key, value in table.items() if key in known_keys()}
    values |= {key: getattr(config.values, key) for key in ("model", "review_model")}  # They may be another provider's.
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
    for thread in list(call.manager.loaded.values()):
        await thread.reload()
    return {}


async def read_requirements(call: Call, params: Params) -> RequirementsResponse:
    with _files_must_parse():
        requirements = call.config("/").requirements
    if not requirements:
        return {"requirements": None}
    reported = {camel(key): getattr(requirements, key) for key in REPORTED_REQUIREMENTS}
    reported["allowedApprovalPolicies"] = requirements.approval_policies or None
    reported["featureRequirements"] = requirements.features or None
    if modes := requirements.allowed_sandbox_modes:
        reported["allowedSandboxModes"] = [mode for mode in modes if mode != "external-sandbox"]
    return {"requirements": reported}


async def _write(call: Call, params: WriteParams, edits: Sequence[ConfigEdit]) -> ConfigWriteResponse:
    from appserver.config.edits import deciding_file, edit_config, refusal

    source = call.source
    writable = {os.path.realpath(path): path for path in (source.own_file, source.user_file)}
    named = None
    if params.file_path and (
        "\0" in params.file_path or not (named := writable.get(os.path.realpath(params.file_path)))
    ):
        raise refusal("configLayerReadonly", legible(f"Only {source.user_file} and {source.own_file} can be written"))
    with _files_must_parse():
        path, version = await anyio.to_thread.run_sync(edit_config, source, edits, params.expected_version, named)
        config = call.config("/")
    own_table = next((layer.table for layer in config.layers if layer.path == source.own_file), {})
    hidden = (_overridden(config, edit, named or deciding_file(source, own_table, edit)) for edit in edits)
    overridden = next(filter(None, hidden), None)
    return {
        "status": "okOverridden" if overridden else "ok",
        "version": version,
        "filePath": legible(path),
        "overriddenMetadata": overridden,
    }


def _overridden(config: Config, edit: ConfigEdit, file: Path) -> Overridden | None:
    path = split_key(edit.key_path)
    layers = config.active_layers
    own = max(
        n
        for n, layer in enumerate(layers)
        if layer.kind == "user" and layer.path in (file, config.home / "config.toml")
    )
    written = lookup(merged(layer.table for layer in layers[: own + 1]), path)
    table = merged(layer.table for layer in layers)
    for layer in reversed(layers[own + 1 :]):
        if written != lookup(table, path) and lookup(layer.table, path) is not None:
            text = f"`{edit.key_path}` is overridden by {'a flag' if layer.kind == 'sessionFlags' else layer.path}"
            return {
                "message": legible(text),
                "overridingLayer": _describe(layer),
                "effectiveValue": lookup(shown(table), path),
            }
    return None


def _describe(layer: Layer) -> LayerMetadata:
    places: Json = {"project": {"dotCodexFolder": legible(layer.path.parent)}, "sessionFlags": {}}
    return {
        "name": {"type": layer.kind, **places.get(layer.kind, {"file": legible(layer.path)})},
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
