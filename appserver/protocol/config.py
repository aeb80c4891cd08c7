"""Reading and writing configuration, and what it brings: features, profiles, modes and skills."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from appserver.protocol.base import SNAKE_CASE, PageParams, Params, ThreadId
from appserver.support.jsons import Json


class LayerMetadata(TypedDict):
    """Which layer a value came from, and that layer's version."""

    name: Json
    version: str


class ConfigLayer(LayerMetadata):
    """One layer, with what it says."""

    config: Json
    disabledReason: str | None


class ConfigReadParams(Params):
    """`config/read`."""

    cwd: str | None = None
    include_layers: bool = False


class ConfigReadResponse(TypedDict):
    """The merged config, and where each key came from."""

    config: Json
    origins: dict[str, LayerMetadata]
    layers: list[ConfigLayer] | None


class ConfigEdit(Params):
    """One change to one dotted key."""

    key_path: str
    value: Any
    merge_strategy: Literal["replace", "upsert"]


class WriteParams(Params):
    """What both ways of writing take."""

    file_path: str | None = None
    expected_version: str | None = None


class ValueWriteParams(WriteParams, ConfigEdit):
    """`config/value/write`."""


class BatchWriteParams(WriteParams):
    """`config/batchWrite`."""

    edits: list[ConfigEdit]
    reload_user_config: bool = False


class Overridden(TypedDict):
    """The stronger layer that hides an edit."""

    message: str
    overridingLayer: LayerMetadata
    effectiveValue: Any


class ConfigWriteResponse(TypedDict):
    """The file that was written, and whether the edit takes effect."""

    status: Literal["ok", "okOverridden"]
    version: str
    filePath: str
    overriddenMetadata: Overridden | None


class RequirementsResponse(TypedDict):
    """The administrator's limits, if there are any."""

    requirements: Json | None


class Feature(TypedDict):
    """One switch of `[features]`."""

    name: str
    stage: Literal["stable"]
    enabled: bool
    defaultEnabled: bool


class FeatureListParams(PageParams):
    """`experimentalFeature/list`, for a loaded thread or else for the server."""

    thread_id: ThreadId | None = None


class FeatureListResponse(TypedDict):
    """A page of features."""

    data: list[Feature]
    nextCursor: str | None


class ProfileListParams(PageParams):
    """`permissionProfile/list`."""

    cwd: str | None = None


class Profile(TypedDict):
    """A permission profile that a client can offer."""

    id: str
    description: str | None
    allowed: bool


class ProfileListResponse(TypedDict):
    """A page of permission profiles."""

    data: list[Profile]
    nextCursor: str | None


@SNAKE_CASE
class ModePreset(TypedDict):
    """A collaboration mode that a client can offer."""

    name: str
    mode: Literal["plan", "default"]
    model: None
    reasoning_effort: str | None


class ModeListResponse(TypedDict):
    """All collaboration modes."""

    data: list[ModePreset]


class CwdsParams(Params):
    """The folders to list for. By default, the server's own."""

    cwds: list[str] | None = None


class FileError(TypedDict):
    """A file that cannot be used, and why."""

    path: str
    message: str


class Skill(TypedDict):
    """A skill, without its body."""

    name: str
    description: str
    path: str
    scope: Literal["repo", "user", "admin"]
    enabled: bool
    shortDescription: NotRequired[str]
    interface: NotRequired[dict[str, str]]
    dependencies: NotRequired[Json]
    explicitOnly: NotRequired[bool]  # The model is not told of it, and gets it only when a prompt names it.


class SkillsEntry(TypedDict):
    """The skills that one folder sees."""

    cwd: str
    skills: list[Skill]
    errors: list[FileError]


class SkillsListResponse(TypedDict):
    """One entry for each folder asked about."""

    data: list[SkillsEntry]


class ExtraRootsParams(Params):
    """More folders to find skills in, until the server exits or they are set again."""

    extra_roots: list[str]


class SkillSwitchParams(Params):
    """Turns the skill of this name, or at this path, on or off."""

    name: str | None = None
    path: str | None = None
    enabled: bool


class SkillSwitchResponse(TypedDict):
    """Whether the skill is now on."""

    effectiveEnabled: bool


class InstalledPluginsResponse(TypedDict):
    """Always empty."""

    marketplaces: list[None]
    marketplaceLoadErrors: list[None]


class InstalledAppsResponse(TypedDict):
    """Always empty."""

    apps: list[None]
