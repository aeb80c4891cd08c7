"""Reading and writing configuration, and what it brings: features, profiles, modes and skills."""

from typing import Any, Literal

from typing_extensions import TypedDict

from appserver.protocol.base import PageParams, Params
from appserver.support.jsons import Json


class LayerMetadata(TypedDict):
    name: Json
    version: str


class ConfigLayer(LayerMetadata):
    config: Json
    disabledReason: str | None


class ConfigReadParams(Params):
    cwd: str | None = None
    include_layers: bool = False


class ConfigReadResponse(TypedDict):
    config: Json
    origins: dict[str, LayerMetadata]
    layers: list[ConfigLayer] | None


class ConfigEdit(Params):
    key_path: str
    value: Any
    merge_strategy: Literal["replace", "upsert"]


class WriteParams(Params):
    file_path: str | None = None
    expected_version: str | None = None


class ValueWriteParams(WriteParams, ConfigEdit):
    pass


class BatchWriteParams(WriteParams):
    edits: list[ConfigEdit]
    reload_user_config: bool = False


class Overridden(TypedDict):
    message: str
    overridingLayer: LayerMetadata
    effectiveValue: Any


class ConfigWriteResponse(TypedDict):
    status: Literal["ok", "okOverridden"]
    version: str
    filePath: str
    overriddenMetadata: Overridden | None


class RequirementsResponse(TypedDict):
    requirements: None


class Feature(TypedDict):
    name: str
    stage: Literal["stable"]
    enabled: bool
    defaultEnabled: bool


class FeatureListResponse(TypedDict):
    data: list[Feature]
    nextCursor: str | None


class ProfileListParams(PageParams):
    cwd: str | None = None


class Profile(TypedDict):
    id: str
    description: str | None
    allowed: bool


class ProfileListResponse(TypedDict):
    data: list[Profile]
    nextCursor: str | None


class ModePreset(TypedDict):
    name: str
    mode: Literal["plan", "default"]
    model: None
    reasoning_effort: str | None


class ModeListResponse(TypedDict):
    data: list[ModePreset]


class CwdsParams(Params):
    cwds: list[str] | None = None


class FileError(TypedDict):
    path: str
    message: str


class Skill(TypedDict):
    name: str
    description: str
    path: str
    scope: Literal["repo", "user"]
    enabled: bool


class SkillsEntry(TypedDict):
    cwd: str
    skills: list[Skill]
    errors: list[FileError]


class SkillsListResponse(TypedDict):
    data: list[SkillsEntry]
